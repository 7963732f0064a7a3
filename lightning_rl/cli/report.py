"""Write a study's report: an HTML page, tables, figures and a CSV file."""

import argparse
from pathlib import Path

from lightning_rl.runtime.paths import expand_user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `report` to `parser`."""
    parser.add_argument("name", metavar="NAME", help="the study's name, which is its MLflow experiment")
    parser.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")


def run_command(arguments: argparse.Namespace) -> None:
    """Write the report of the study `arguments.name` to the directory `arguments.out`."""
    from lightning_rl.reports.loading import read_results
    from lightning_rl.reports.writer import write_report

    results = read_results(arguments.name)
    page_path = write_report(results, expand_user_path(arguments.out))
    excluded_count = len(results.excluded_runs)
    print(f"Wrote {page_path}: {len(results.runs)} finished runs, {excluded_count} failed, missing or excluded.")
