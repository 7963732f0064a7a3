"""`make bench`: the table in docs/speed.md. Both sides of each ratio run on this machine, so keep it idle."""

import argparse
import importlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.sizes import WORKLOADS_BY_SIZE
from benchmarks.table import PAGE_PATH, RESULTS_PATH, format_markdown, format_page
from benchmarks.timing import describe_hardware, use_temporary_directory

SCALABLE_GROUPS = ("dqn", "sac", "evaluation", "solving", "issa_plus")
FIXED_GROUPS = ("update", "training", "rendering", "overhead", "interfaces", "studies", "workers", "gpu")
DEFAULT_GROUPS = {
    "full": tuple(group for group in SCALABLE_GROUPS + FIXED_GROUPS if group not in ("solving", "gpu")),
    "quick": ("dqn", "sac", "evaluation", "solving"),
    "tiny": SCALABLE_GROUPS,
}


def parse_arguments() -> argparse.Namespace:
    """Return the command line's arguments, or exit with status 2 if they are invalid."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(SCALABLE_GROUPS + FIXED_GROUPS))
    parser.add_argument(
        "--size", choices=WORKLOADS_BY_SIZE, default="full", help=f"the workloads of {', '.join(SCALABLE_GROUPS)}"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--out", type=Path, help="a CSV file, which is replaced")
    output.add_argument("--publish", action="store_true", help="replace the manual's table and its CSV file")
    arguments = parser.parse_args()
    if unknown_groups := set(arguments.groups) - {*SCALABLE_GROUPS, *FIXED_GROUPS}:
        choices = ", ".join(SCALABLE_GROUPS + FIXED_GROUPS)
        parser.error(f"Unknown group: {', '.join(sorted(unknown_groups))}. Choose from: {choices}.")
    if arguments.publish and arguments.size == "tiny":
        parser.error("--publish requires --size full or quick, because --size tiny only checks that benchmarks run.")
    if arguments.out and not arguments.out.parent.is_dir():
        parser.error(f"--out {arguments.out}: the directory {arguments.out.parent} does not exist.")
    return arguments


def measure_rows(groups: Sequence[str], size_name: str) -> Iterator[dict[str, Any]]:
    """Yield the CSV rows of `groups` at the size `size_name`. A group is a module with a `run_benchmarks` function."""
    hardware = describe_hardware()
    for group in groups:
        module = importlib.import_module(f"benchmarks.{group}")
        arguments = [WORKLOADS_BY_SIZE[size_name]] if group in SCALABLE_GROUPS else []
        with use_temporary_directory():
            for comparison in module.run_benchmarks(*arguments):
                print(f"{comparison.workload}, against {comparison.baseline}: {comparison.ratio:.2f}", file=sys.stderr)
                yield comparison._asdict() | {"group": group, "hardware": hardware}


def main() -> None:
    """Run the benchmarks. The files are written after each row, so an interrupted run keeps its finished rows."""
    arguments, rows = parse_arguments(), []
    output_path = RESULTS_PATH if arguments.publish else arguments.out and arguments.out.resolve()
    for row in measure_rows(arguments.groups or DEFAULT_GROUPS[arguments.size], arguments.size):
        rows.append(row)
        if output_path:
            pd.DataFrame(rows).to_csv(output_path, index=False, float_format="%.4g")
        if arguments.publish:
            PAGE_PATH.write_text(format_page(), "utf-8")
    print(format_markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
