"""Resume a stopped run, or extend a finished one."""

import argparse
import dataclasses
from typing import Any

from lightning_rl.cli.arguments import add_json_argument, add_overrides_argument, add_run_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `resume` to `parser`."""
    add_run_argument(parser)
    add_overrides_argument(parser, "frames=600000")
    add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Resume the run `arguments.run` and print its scores."""
    from rich.console import Console

    from lightning_rl.cli.output import compute_and_print_result
    from lightning_rl.storage.run_directory import find_run_directory

    def compute_result(console: Console) -> dict[str, Any] | None:
        directory = find_run_directory(arguments.run)  # rejects an unknown run before the slow torch import

        from lightning_rl.config import parse_overrides
        from lightning_rl.training.runner import resume_run

        result = resume_run(directory, parse_overrides(arguments.overrides), console)
        return None if result is None else dataclasses.asdict(result)

    compute_and_print_result(compute_result, arguments.json)
