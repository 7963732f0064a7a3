"""Train every combination of the given settings. Repeat the command to resume an interrupted sweep."""

import argparse

from lightning_rl.cli.arguments import add_overrides_argument
from lightning_rl.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweep` to `parser`."""
    parser.usage = "%(prog)s [STUDY.yaml] [key=value ...] [--workers N] [--slurm] [--dry-run]"
    add_overrides_argument(parser, "algo=[dqn,ddqn] seed=[1,2,3] name=NAME; they override the study file")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="concurrent runs (default: limited by cores, memory and GPUs)"
    )
    parser.add_argument("--slurm", action="store_true", help="submit the runs as a SLURM job array")
    parser.add_argument("--dry-run", action="store_true", help="validate the study and list its runs")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the sweep that `arguments` specifies. Return the exit status 1 if any run failed, else 0."""
    study_files = [argument for argument in arguments.overrides if "=" not in argument]
    overrides = [argument for argument in arguments.overrides if "=" in argument]
    if len(study_files) > 1:
        raise UsageError(
            f"Expected one study file and key=value overrides, got '{study_files[0]}' and '{study_files[1]}'."
        )
    if not arguments.overrides:
        raise UsageError("Pass a study file, or settings such as algo=[dqn,ddqn] seed=[1,2,3] name=NAME.")
    if arguments.workers is not None and arguments.workers < 1:
        raise UsageError(f"--workers must be at least 1, got {arguments.workers}.")

    from lightning_rl.sweeps.worker_pool import start_fork_server

    if not (arguments.slurm or arguments.dry_run):
        start_fork_server()  # its imports run in parallel with the following ones

    from lightning_rl.cli.output import make_console
    from lightning_rl.sweeps.runner import run_sweep
    from lightning_rl.sweeps.spec import read_study

    study = read_study(study_files[0] if study_files else None, overrides)
    failure_count = run_sweep(study, make_console(), arguments.workers, arguments.slurm, arguments.dry_run)
    return 1 if failure_count else 0
