"""Markdown tables of the rows in docs/results/*.csv. docs/results/README.md describes the markers."""

import math
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from lightning_rl.reports.published import BENCHMARK_TITLES, compute_best_returns, load_sources
from lightning_rl.reports.statistics import compute_mean_and_std

RESULTS_DIRECTORY = Path(__file__).parent / "results"
_TABLE_PATTERN = re.compile(r"^(<!-- table\n(.*?)^-->\n).*?^(<!-- end -->)", re.DOTALL | re.MULTILINE)
_CODE_COLUMNS = ("algo", "env", "method", "mode")  # their values are shown as code
_NAMED_COLUMNS: dict[str, dict[str, Any]] = {
    "Seeds": {"value": "seed", "count": True},
    "Frames": {"value": "setting/frames", "scale": 1e-3, "format": "{:.0f}k", "std": False},
    "Minutes": {"value": "train_seconds", "scale": 1 / 60, "std": False},
}


@dataclass(frozen=True)
class Column:
    """A column of statistics over seeds. docs/results/README.md describes the attributes."""

    title: str
    value: str = "return"
    where: Mapping[str, Any] = field(default_factory=dict)
    scale: float = 1
    format: str | None = None
    std: bool = True
    count: bool = False
    published: str | None = None
    minus: Mapping[str, Any] | None = None

    def format_number(self, number: float) -> str:
        """Return `number` in the column's format. By default, a success rate is a percentage. NaN is empty."""
        if math.isnan(number):
            return ""
        if self.format:
            return self.format.format(number)
        return format(number, ("+.0" if self.minus else ".0") + ("%" if self.value.startswith("success") else "f"))


def read_rows(file_names: str | list[str], results_directory: Path = RESULTS_DIRECTORY) -> pd.DataFrame:
    """Return the rows of the CSV files `file_names` in `results_directory`, with every value as a string."""
    frames = [pd.read_csv(results_directory / name, dtype=str, na_filter=False) for name in _as_list(file_names)]
    return pd.concat(frames, ignore_index=True).fillna("")


def select_rows(rows: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """Return the `rows` that have one of the listed values in each column of `where`, sorted as they are listed."""
    for name, values in reversed(list(where.items())):
        order = {str(value): index for index, value in enumerate(_as_list(values))}
        rows = rows[rows[name].isin(order)].sort_values(name, key=lambda column, o=order: column.map(o), kind="stable")
    return rows


def format_markdown_table(header: list[str], lines: list[list[str]]) -> str:
    """Return a Markdown table with the titles in `header` and the cells in `lines`."""
    header_line, *body = ("| " + " | ".join(cells) + " |\n" for cells in [header, *lines])
    return header_line + "|---" * len(header) + "|\n" + "".join(body)


def format_table(
    rows: pd.DataFrame,
    group: Mapping[str, str],
    columns: list[str | dict[str, Any]] | None = None,
    value: str = "return",
    labels: Mapping[str, str] | None = None,
    mean: bool = False,
) -> str:
    """Return a table with one line for each group of `rows`.

    Args:
        rows: The selected CSV rows.
        group: The CSV column that each leading title shows.
        columns: The other columns: a mode, a key of `_NAMED_COLUMNS`, or the attributes of a `Column`.
        value: The CSV column that `columns` summarize by default.
        labels: Replacements for values of the `group` columns.
        mean: Whether to end with the mean over the groups.

    Raises:
        ValueError: A cell would pool several values of one seed, or a mode's rows have several sources.
    """
    if rows.empty:
        return "Not measured.\n"
    parsed_columns = [_parse_column(column, value) for column in columns or []]
    lines, means_by_line = [], []
    for _, group_rows in rows.groupby(list(group.values()), sort=False):
        cells = [_compute_cell(group_rows, column) for column in parsed_columns]
        keys = [_format_key(name, group_rows[name].iloc[0], labels or {}) for name in group.values()]
        lines.append(keys + [text for _, text in cells])
        means_by_line.append([number for number, _ in cells])
    if mean:
        means = zip(parsed_columns, pd.DataFrame(means_by_line).mean(skipna=False), strict=True)
        cells = [column.format_number(number) for column, number in means]
        lines.append(["Mean", *[""] * (len(group) - 1), *cells])
    return format_markdown_table([*group, *(column.title for column in parsed_columns)], lines)


def update_tables(text: str, results_directory: Path = RESULTS_DIRECTORY) -> str:
    """Return the page `text` with the table after each marker rebuilt from the files in `results_directory`."""

    def rebuild_table(match: re.Match[str]) -> str:
        options = yaml.safe_load(match[2])
        if "data" in options:
            options["rows"] = select_rows(read_rows(options.pop("data"), results_directory), options.pop("where", {}))
        formatter = pkgutil.resolve_name(options.pop("function")) if "function" in options else format_table
        return f"{match[1]}\n{formatter(**options)}\n{match[3]}"

    return _TABLE_PATTERN.sub(rebuild_table, text)


def _as_list(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _parse_column(column: str | dict[str, Any], default_value: str) -> Column:
    if isinstance(column, str):
        attributes = _NAMED_COLUMNS.get(column, {"title": f"`{column}`", "where": {"mode": column}})
        column = {"title": column} | attributes
    return Column(**{"value": default_value} | column)


def _format_key(name: str, value: str, labels: Mapping[str, str]) -> str:
    return labels.get(value, f"`{value}`" if name in _CODE_COLUMNS else value)


def _compute_cell(group_rows: pd.DataFrame, column: Column) -> tuple[float, str]:
    """Return a cell's mean and text. An empty cell's mean is NaN."""
    if column.minus:
        minuend = replace(column, minus=None)
        number = _compute_cell(group_rows, minuend)[0] - _compute_cell(group_rows, replace(minuend, **column.minus))[0]
        return number, column.format_number(number)
    if column.published:
        number = _find_published_score({**group_rows.iloc[0], **column.where}, column)
        return number, column.format_number(number)
    rows = select_rows(group_rows, column.where)
    rows = rows[rows[column.value] != ""] if column.value in rows else rows[:0]
    if rows.empty:
        return math.nan, ""
    if column.count:
        return math.nan, str(rows[column.value].nunique())
    # A value of the run, such as its training time, is repeated in the row of each mode.
    seed_rows = rows.drop_duplicates(["seed", column.value])
    if seed_rows.seed.duplicated().any():
        raise ValueError(f"The column '{column.title}' has several values for one seed. Extend `where` or `group`.")
    if "mode" in column.where and "source" in rows and rows.source.nunique() > 1:
        raise ValueError(f"The column '{column.title}' has several sources: {sorted(set(rows.source))}.")
    mean, std = compute_mean_and_std(seed_rows[column.value].astype(float) * column.scale)
    text = column.format_number(mean)
    if column.std and not math.isnan(std):
        text += f" ± {column.format_number(std)}"
    if len(seed_rows) < group_rows.seed.nunique():
        text += f" (n={len(seed_rows)})"
    return mean, text


def _find_published_score(row: Mapping[str, str], column: Column) -> float:
    if column.published in BENCHMARK_TITLES:
        return compute_best_returns(column.published).get((row["mode"], row["env"]), math.nan)
    sources = [source for source in load_sources() if source.name == column.published]
    if not sources:
        raise ValueError(f"published.yaml has no source or benchmark named '{column.published}'.")
    key = (column.value, row["mode"], row["env"], row["algo"])
    score = next((float(source.scores[key].split()[0]) for source in sources if key in source.scores), math.nan)
    return score / 100 if column.value.startswith("success") else score
