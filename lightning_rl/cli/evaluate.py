"""Evaluate a run's policy on test episodes, in any mode of its environment."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from lightning_rl.cli.arguments import add_json_argument, add_overrides_argument, add_run_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `eval` to `parser`."""
    add_run_argument(parser)
    add_overrides_argument(parser, "modes=[train,color_hard,video_hard] episodes=100 videos=DIR")
    parser.add_argument("--video-directory", type=Path, metavar="DIR", help="write one video for each mode to DIR")
    add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Evaluate the run `arguments.run` and print its scores."""
    from lightning_rl.cli.output import compute_and_print_result

    compute_and_print_result(lambda console: _evaluate_run(arguments), arguments.json)


def _evaluate_run(arguments: argparse.Namespace) -> dict[str, Any]:
    from lightning_rl.runtime.imports import import_torchmetrics
    from lightning_rl.storage.run_directory import find_run_directory

    find_run_directory(arguments.run)  # reject an unknown run before the slow torch import
    import_torchmetrics()

    from lightning_rl.config import parse_overrides
    from lightning_rl.export.trained_policy import TrainedPolicy

    trained = TrainedPolicy(arguments.run)
    scores = trained.evaluate(parse_overrides(arguments.overrides), arguments.video_directory)
    return dataclasses.asdict(trained.checkpoint.summary) | {"scores": scores}
