"""Render HTML, Markdown and LaTeX templates and write CSV files, escaping all user-supplied text."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import escape as escape_html

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after `\\`, LaTeX would parse them as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "±": r"$\pm$",
}
_MARKDOWN_ESCAPES = {
    **{character: f"\\{character}" for character in "\\`*_[]|#~$"},
    **{"&": "&amp;", "<": "&lt;", ">": "&gt;"},
}
_NUMBER_PATTERN = re.compile(r"[-+]?\d+\.?\d*(e[-+]?\d+)?")


def escape_latex(text: object) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped."""
    return _collapse_whitespace(text).translate(str.maketrans(_LATEX_ESCAPES))


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown's and HTML's special characters escaped."""
    return _collapse_whitespace(text).translate(str.maketrans(_MARKDOWN_ESCAPES))


def escape_csv_formula(value: object) -> object:
    """Prefix `value` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    has_formula_prefix = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if has_formula_prefix and not _NUMBER_PATTERN.fullmatch(str(value)) else value


def render_template(template_name: str, output_path: Path, **variables: Any) -> None:
    """Render a template to a file.

    Args:
        template_name: A file name in `templates/`.
        output_path: The file to write. Its suffix (.html, .md or .tex) selects how expressions are escaped.
        **variables: The template's variables.
    """
    escapers: dict[str, Callable[[Any], str]] = {".html": escape_html, ".md": escape_markdown, ".tex": escape_latex}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        # With `pass_context`, Jinja finalizes expressions only, and not the template's literal markup.
        finalize=jinja2.pass_context(lambda context, value: escapers[output_path.suffix](value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    output_path.write_text(environment.get_template(template_name).render(variables), encoding="utf-8")


def write_csv(output_path: Path, rows: Sequence[Mapping[str, object]], leading_columns: Sequence[str]) -> None:
    """Write `rows` to `output_path`, with `leading_columns` first and the other columns sorted by name."""
    columns = [*leading_columns, *sorted({key for row in rows for key in row}.difference(leading_columns))]
    lines: list[Sequence[object]] = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    with output_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([escape_csv_formula(value) for value in line] for line in lines)


def _collapse_whitespace(text: object) -> str:
    return " ".join(str(text).split())
