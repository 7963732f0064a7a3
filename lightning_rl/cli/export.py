"""Export a run's policy to a file that runs without this package."""

import argparse
from pathlib import Path

from lightning_rl.cli.arguments import add_overrides_argument, add_run_argument
from lightning_rl.runtime.paths import expand_user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `export` to `parser`."""
    add_run_argument(parser)
    add_overrides_argument(
        parser, "env=module:function wrappers=[module:Class], for a run that stored only their names"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="policy.pt2 (torch.export) or policy.onnx"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Export the policy of `arguments.run` to `arguments.out`, and print the verification error."""
    from lightning_rl.storage.run_directory import find_run_directory

    find_run_directory(arguments.run)  # reject an unknown run before the slow torch import

    from lightning_rl.config import parse_overrides
    from lightning_rl.export.exporter import METADATA_FILE_NAME, export_policy
    from lightning_rl.export.trained_policy import TrainedPolicy
    from lightning_rl.export.verification import OBSERVATION_COUNT

    output_path = expand_user_path(arguments.out)
    max_error = export_policy(TrainedPolicy(arguments.run), output_path, parse_overrides(arguments.overrides))
    print(f"Wrote {output_path} and {output_path.with_name(METADATA_FILE_NAME)}.")
    print(f"The maximum absolute action error on {OBSERVATION_COUNT} environment observations is {max_error:.2g}.")
