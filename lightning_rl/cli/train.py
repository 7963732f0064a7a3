"""Train a method, then evaluate it."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from lightning_rl.cli.arguments import add_json_argument, add_overrides_argument
from lightning_rl.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `train` to `parser`."""
    add_overrides_argument(parser, "algo=issa env=walker_walk seed=1 frames=300000 preset=debug")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML file of settings; key=value overrides it")
    parser.add_argument("--devices", metavar="N", help="ranks on each node")
    parser.add_argument("--num-nodes", metavar="M", help="number of nodes")
    parser.add_argument("--accelerator", metavar="TYPE", help="cpu or cuda")
    add_json_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Train the run that `arguments` configures and print its scores."""
    from rich.console import Console

    from lightning_rl.cli.output import compute_and_print_result

    def compute_result(console: Console) -> dict[str, Any] | None:
        from lightning_rl.config import parse_overrides, resolve_config, resolve_config_file

        overrides = parse_overrides(arguments.overrides)
        for name in ("devices", "num_nodes", "accelerator"):
            if (value := getattr(arguments, name)) is not None and overrides.setdefault(name, value) != value:
                raise UsageError(f"--{name.replace('_', '-')} {value} contradicts {name}={overrides[name]}.")
        config = resolve_config_file(arguments.config, overrides) if arguments.config else resolve_config(overrides)

        from lightning_rl.training.runner import train_run

        result = train_run(config, console)
        return None if result is None else dataclasses.asdict(result)

    compute_and_print_result(compute_result, arguments.json)
