"""The manual's commands run, and its generated tables and links are up to date."""

import re

import pytest
from PIL import Image

from docs.generate import DOCS_DIRECTORY, PAGES, update_page
from lightning_rl.config import find_ineffective_settings, parse_overrides, resolve_config
from lightning_rl.envs.registry import get_env_family
from lightning_rl.sweeps.spec import read_study

# The tutorial and the examples with `preset=debug` are covered by other tests.
TRAIN_ARGUMENTS = [
    arguments.strip()
    for page in PAGES
    for arguments in re.findall(r"^(?:make|lightning-rl) train ([^#\n]*)", page.read_text("utf-8"), re.MULTILINE)
    if "preset=debug" not in arguments and page.name != "tutorial.md"
]
DEBUG_OVERRIDES = {
    "preset": "debug",
    "frames": 192,
    "warmup_frames": 16,
    "episode_frames": 16,
    "action_repeat": 4,
    "update_every": 8,
    "validations": 0,
    "episodes": 1,
    "modes": "train",
    "save_video": False,
    "log_model": False,
}


def list_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(DOCS_DIRECTORY.parent)))
def test_generated_tables_match_the_schemas_and_the_data(page):
    text = page.read_text("utf-8")
    assert text == update_page(text), "Run `python docs/generate.py`."


@pytest.mark.slow
def test_command_line_example_exits_with_status_zero(cli):
    (example,) = re.findall(r"```sh\n(.*?)```", (DOCS_DIRECTORY / "command-line.md").read_text("utf-8"), re.DOTALL)
    assert [cli(*line.split()[1:])[0] for line in example.splitlines()] == [0, 0, 0]


@pytest.mark.parametrize("arguments", dict.fromkeys(TRAIN_ARGUMENTS))
def test_train_command_has_valid_settings(arguments, workdir):
    (workdir / "PLACES365").mkdir()
    settings = parse_overrides(arguments.split())
    assert resolve_config(settings).run.algo == settings.get("algo", "issa")


@pytest.mark.parametrize("arguments", dict.fromkeys(TRAIN_ARGUMENTS))
@pytest.mark.slow
def test_train_command_runs_at_debug_size(arguments, cli, workdir):
    (workdir / "PLACES365").mkdir()
    Image.new("RGB", (128, 128), "teal").save(workdir / "PLACES365/teal.png")
    settings = parse_overrides(arguments.split())
    if get_env_family(resolve_config(settings).run.env) != "gym":
        settings["image_size"] = 40
    settings |= DEBUG_OVERRIDES
    if find_ineffective_settings(resolve_config(settings), ["update_every"]):
        del settings["update_every"]
    exit_status, _, stderr = cli("train", *(f"{key}={value}" for key, value in settings.items()))
    assert exit_status == 0, stderr


def test_relative_links_resolve_to_files_and_headings():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to the missing file {link}"
            assert not anchor or anchor in list_heading_anchors(target), (
                f"{page.name} links to the missing heading {link}"
            )


def test_readme_links_to_every_page():
    links = set(re.findall(r"\]\(docs/([^)#]+)", (DOCS_DIRECTORY.parent / "README.md").read_text("utf-8")))
    pages = [*DOCS_DIRECTORY.glob("*.md"), *DOCS_DIRECTORY.glob("methods/*.md")]
    assert {str(page.relative_to(DOCS_DIRECTORY)) for page in pages} <= links


def test_code_links_name_definitions_in_their_files():
    for page in PAGES:
        for name, path in re.findall(r"\[`(?:\w+\.)?(\w+_\w+|[A-Z]\w+)`\]\(([^)]+\.py)\)", page.read_text("utf-8")):
            source = (page.parent / path).read_text("utf-8")
            assert re.search(rf"(def|class) {name}\b", source), f"{page.name} links to {name}, which {path} lacks"


def test_equal_budget_study_has_the_default_budget_of_issa():
    for run in read_study("laptop/issa_equal_budget").runs:
        default = resolve_config({"algo": "issa", "env": run.config.run.env}).run
        assert (run.config.run.frames, run.config.run.action_repeat) == (default.frames, default.action_repeat)
