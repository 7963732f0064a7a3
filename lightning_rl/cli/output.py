"""Console and JSON output that several commands use."""

import contextlib
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def make_console() -> Console:
    """Return a console on standard output that prints text verbatim."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def compute_and_print_result(compute_result: Callable[[Console], Mapping[str, Any] | None], as_json: bool) -> None:
    """Call `compute_result` and print a table of the result's `scores`.

    Args:
        compute_result: Receives the console for progress output. Returns None on ranks other than 0.
        as_json: Print the result as JSON on standard output, and redirect all other output, including `print` calls
            in a user's code, to standard error.
    """
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        console = make_console()
        result = compute_result(console)
        if result is None:
            return
        console.print(_make_score_table(result["scores"]))
    if as_json:
        print(json.dumps(result))


def _make_score_table(scores: Mapping[str, Mapping[str, Any]]) -> Table:
    columns = dict.fromkeys(
        name for score in scores.values() for name in score if not name.startswith(("clip", "episode_returns"))
    )
    table = Table("mode", *columns, box=box.SIMPLE_HEAD)
    for mode, score in scores.items():
        table.add_row(mode, *(_format_cell(column, score.get(column, "")) for column in columns))
    return table


def _format_cell(column: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0%}" if column.startswith("success") else f"{value:.1f}"
    return str(value)
