"""Writes the generated parts of the manual: the tables of settings and of results, and the images of the modes."""

import argparse
import dataclasses
import tempfile
import typing
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from docs.result_tables import update_tables
from lightning_rl.config import RunSettings, get_method_class, list_algos
from lightning_rl.envs import EnvConfig, make_action_repeat_env
from lightning_rl.envs.backgrounds import SyntheticBackgrounds
from lightning_rl.envs.dmcgb2_protocol import CAMERA_MODES, DMCGB2_MODES, SCREEN_MODES
from lightning_rl.envs.registry import MODES
from lightning_rl.evaluation.video import write_video
from lightning_rl.settings import MethodSettings, Scope

DOCS_DIRECTORY = Path(__file__).parent
PAGES = [DOCS_DIRECTORY.parent / name for name in ("README.md", "CHANGELOG.md")] + sorted(DOCS_DIRECTORY.rglob("*.md"))
GENERATED_MARKER = "<!-- The rest is written by docs/generate.py. -->\n"
MODE_ROWS = [
    ("walker_walk", [mode for mode in MODES["dmc"] if mode not in DMCGB2_MODES]),
    ("drawer_open", MODES["drawer"]),
]
DMCGB2_ROWS = [("walker_walk", CAMERA_MODES), ("walker_walk", ("color_easy", "color_hard", *SCREEN_MODES))]
_LIMIT_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_SCOPE_COMMANDS = {Scope.RESUME: "`resume`", Scope.EVALUATION: "`eval`"}
_TYPE_LABELS = {bool: ("true", "false"), str: ("text",), tuple[str, ...]: ("a list",), Path | None: ("a path",)}


def format_setting_rows(schema: type) -> list[str]:
    """Return one Markdown table row for each field of the dataclass `schema`."""
    rows, hints = [], typing.get_type_hints(schema)
    for field in dataclasses.fields(schema):
        hint = hints[field.name]
        choices = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else _TYPE_LABELS.get(hint, ())
        limits = [
            f"{symbol} {field.metadata[key]:g}" for key, symbol in _LIMIT_SYMBOLS.items() if key in field.metadata
        ]
        description = field.metadata["description"]
        if condition := field.metadata["requires"]:
            description += f" Requires {condition.description}."
        if commands := [command for scope, command in _SCOPE_COMMANDS.items() if scope in field.metadata["scope"]]:
            description += f" {' and '.join(commands)} can change it."
        rows.append(f"| `{field.name}` | {', '.join([*choices, *limits])} | {description} |")
    return rows


def format_settings_tables() -> str:
    """Return the Markdown tables of all settings, grouped by the methods that have them."""
    common_rows = format_setting_rows(MethodSettings)
    sections = {"Every run": format_setting_rows(RunSettings), "Every method": common_rows}
    algos_by_row: dict[str, list[str]] = {}
    for algo in list_algos():
        for row in format_setting_rows(get_method_class(algo).Settings):
            algos_by_row.setdefault(row, []).append(f"`{algo}`")
    for row, algos in algos_by_row.items():
        if row not in common_rows:
            sections.setdefault(", ".join(algos), []).append(row)
    header = "| Setting | Values | Meaning |\n|---|---|---|\n"
    return "".join(f"\n## {title}\n\n{header}" + "\n".join(rows) + "\n" for title, rows in sections.items())


def write_synthetic_clips(video_root: Path) -> None:
    """Write one generated clip for each video mode to `video_root`."""
    for seed, mode in enumerate(("video_easy", "video_hard")):
        (video_root / mode).mkdir()
        frame = next(SyntheticBackgrounds(84).iterate_frames(np.random.default_rng(seed), 0))
        write_video(video_root / mode / "synthetic.mp4", [frame])


def render_modes_image(rows: list[tuple[str, Sequence[str]]], video_root: Path, episode_index: int = 0) -> Image.Image:
    """Return a grid with a row for each (environment, modes) in `rows`, with the clips in `video_root`."""
    image_size, caption_height = 126, 18
    column_count = max(len(modes) for _, modes in rows)
    grid = Image.new("RGB", (column_count * image_size, len(rows) * (image_size + caption_height)), "white")
    for row, (env_name, modes) in enumerate(rows):
        for column, mode in enumerate(modes):
            env = make_action_repeat_env(EnvConfig(env_name, mode, image_size=image_size, videos=video_root))
            env.reset(3, episode_index)
            left, top = column * image_size, row * (image_size + caption_height)
            grid.paste(Image.fromarray(env.observe(["pixels"])["pixels"].transpose(1, 2, 0)), (left, top))
            ImageDraw.Draw(grid).text((left + 3, top + image_size + 2), mode, "black", font_size=12)
    return grid


def update_page(text: str) -> str:
    """Return the page `text` with its generated tables rebuilt."""
    introduction, marker, _ = text.partition(GENERATED_MARKER)
    return update_tables(introduction) + marker + (format_settings_tables() if marker else "")


def write_mode_images() -> None:
    """Write the grids of the test modes to docs/images."""
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_clips(Path(directory))
        render_modes_image(MODE_ROWS, Path(directory)).save(DOCS_DIRECTORY / "images/modes.png")
        render_modes_image(DMCGB2_ROWS, Path(directory), 1).save(DOCS_DIRECTORY / "images/dmcgb2-modes.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", action="store_true", help="also render the images, which needs OpenGL")
    arguments = parser.parse_args()
    for page in PAGES:
        page.write_text(update_page(page.read_text("utf-8")), "utf-8")
    if arguments.images:
        write_mode_images()
