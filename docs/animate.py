"""Writes one of the README's animations from a trained run: python docs/animate.py RUN OUTPUT_PATH MODE..."""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import lightning_rl
from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds

EPISODE_COUNT, STEPS_PER_EPISODE = 2, 90  # the first test episodes, from their first agent step
PANEL_SIZE, CAPTION_HEIGHT = 210, 22


def make_panel(frame: np.ndarray, caption: str) -> Image.Image:
    """Return `frame` (uint8 [H, W, 3]), resized to `PANEL_SIZE`, above `caption`."""
    panel = Image.new("RGB", (PANEL_SIZE, PANEL_SIZE + CAPTION_HEIGHT), "white")
    panel.paste(Image.fromarray(frame).resize((PANEL_SIZE, PANEL_SIZE), Image.Resampling.BICUBIC))
    ImageDraw.Draw(panel).text((4, PANEL_SIZE + 3), caption, "black", font_size=14)
    return panel


def write_animation(run: str, output_path: Path, modes: list[str]) -> None:
    """Write an animated image of the policy of `run`, with one column for each of `modes`."""
    trained = lightning_rl.load(run)
    settings, columns = trained.config.run, []
    seeds = make_episode_seeds(settings.seed, SeedPurpose.TEST, EPISODE_COUNT, settings.uint32_seeds)
    for mode in modes:
        caption = "trained here" if mode == "train" else mode
        evaluator = Evaluator(settings.make_env_config(mode))
        episodes = (islice(evaluator.record_frames(trained.policy, seed), STEPS_PER_EPISODE) for seed in seeds)
        columns.append([make_panel(frame, caption) for episode in episodes for frame in episode])
    first_image, *other_images = (Image.fromarray(np.hstack(panels)) for panels in zip(*columns, strict=True))
    first_image.save(output_path, save_all=True, append_images=other_images, duration=50, loop=0, quality=55)


if __name__ == "__main__":
    write_animation(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
