"""Formats benchmark results, and writes them to the manual."""

import re

import pandas as pd

from benchmarks.timing import REPOSITORY_ROOT

PAGE_PATH, RESULTS_PATH = REPOSITORY_ROOT / "docs/speed.md", REPOSITORY_ROOT / "docs/results/speed.csv"
_TABLE_PATTERN = re.compile(
    r"(?<=<!-- Written by `make bench ARGS=--publish`\. -->\n).*?(?=\n<!-- End\. -->)", re.DOTALL
)


def format_markdown(table: pd.DataFrame) -> str:
    """Return `table`, which has the fields of `Comparison` and a `hardware` column, as a Markdown table."""
    lines = ["", "| Workload | Baseline | Ours | Theirs | Ratio | Target |", "|---|---|---|---|---|---|"]
    for row in table.fillna("").itertuples():
        value, baseline_value = (f"{float(f'{number:.3g}'):g} {row.unit}" for number in (row.value, row.baseline_value))
        target = f"{row.target}, **missed**" if _is_missed(row.ratio, row.target) else row.target
        lines.append(f"| {row.workload} | {row.baseline} | {value} | {baseline_value} | {row.ratio:.2f} | {target} |")
    return "\n".join([*lines, "", f"Measured with {'; and with '.join(table['hardware'].unique())}.", ""])


def format_page() -> str:
    """Return the content of `PAGE_PATH`, with the rows of `RESULTS_PATH` as its table."""
    markdown = format_markdown(pd.read_csv(RESULTS_PATH, dtype={"target": str}))
    page, count = _TABLE_PATTERN.subn(lambda _: markdown, PAGE_PATH.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{PAGE_PATH} must have one pair of table markers, found {count}.")
    return page


def _is_missed(ratio: float, target: str) -> bool:
    """`target` is empty, a minimum such as "2.5", or a maximum such as "under 1.1"."""
    if target.startswith("under "):
        return ratio >= float(target.removeprefix("under "))
    return bool(target) and ratio < float(target)
