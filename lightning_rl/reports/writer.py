"""Write a study's report: an HTML page, Markdown, LaTeX tables, figures and a CSV file."""

import base64
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import matplotlib
from matplotlib.figure import Figure

from lightning_rl.errors import UsageError
from lightning_rl.reports import tables
from lightning_rl.reports.figures import FigureName, make_figures
from lightning_rl.reports.formats import render_template, write_csv
from lightning_rl.reports.normalization import compute_interquartile_means
from lightning_rl.reports.plotting import RC_PARAMS
from lightning_rl.reports.results import StudyResults

HTML_FILE_NAME = "index.html"
CSV_VERSION = 1
_LEADING_CSV_COLUMNS = ("study", "run", "method", "algo", "env", "seed", "mode", "source", "return", "episodes")


def write_report(results: StudyResults, output_directory: Path) -> Path:
    """Write `index.html`, `report.md`, `runs.csv`, `tables/` and `figures/`.

    Args:
        results: The study's runs, from `loading.read_results`.
        output_directory: Created if it does not exist. The files of an earlier report are replaced or deleted.

    Returns:
        The path of the HTML page, which embeds its images.

    Raises:
        UsageError: `output_directory` is not writable.
    """
    figure_directory, table_directory = output_directory / "figures", output_directory / "tables"
    try:
        for directory in (figure_directory, table_directory):
            directory.mkdir(parents=True, exist_ok=True)
        write_csv(output_directory / "runs.csv", _make_csv_rows(results), _LEADING_CSV_COLUMNS)
    except OSError as error:
        raise UsageError(f"Cannot write to the output directory {output_directory}: {error.strerror}.") from error

    interquartile_means = compute_interquartile_means(results)
    all_tables = [
        tables.make_excluded_runs_table(results),
        *tables.make_score_tables(results),
        tables.make_benchmark_table(results),
        tables.make_benchmark_table(results, "dmcgb2"),
        tables.make_interquartile_mean_table(results, interquartile_means),
        tables.make_improvement_table(results),
        tables.make_protocol_table(results),
    ]
    # An earlier report may have files that this one lacks. Files with other names are the user's.
    _delete_files(table_directory, [*tables.TITLE_BY_METRIC, *(table.name for table in all_tables)], [".tex"])
    _delete_files(figure_directory, get_args(FigureName), [".png", ".pdf"])
    for table in all_tables:
        if table.rows:
            render_template("table.tex.jinja", table_directory / f"{table.name}.tex", name=results.name, table=table)
    with matplotlib.rc_context(RC_PARAMS):
        figures = list(make_figures(results, interquartile_means))
        encoded_images = {item.name: _save_figure(item.figure, figure_directory / item.name) for item in figures}

    variables = {
        "name": results.name,
        "summary": _format_summary(results),
        "tables": [table for table in all_tables if table.rows],
        "figures": figures,
    }
    html_path = output_directory / HTML_FILE_NAME
    render_template("report.md.jinja", output_directory / "report.md", **variables)
    render_template("report.html.jinja", html_path, encoded_images=encoded_images, **variables)
    return html_path


def _delete_files(directory: Path, names: Iterable[str], suffixes: Iterable[str]) -> None:
    for name, suffix in itertools.product(names, suffixes):
        (directory / f"{name}{suffix}").unlink(missing_ok=True)


def _save_figure(figure: Figure, base_path: Path) -> str:
    """Write `base_path` with the suffixes .png and .pdf, and return the PNG in Base64."""
    png_path = base_path.with_suffix(".png")
    figure.savefig(png_path, dpi=150)
    figure.set_layout_engine("none")  # a second layout pass would take as long as the rendering
    figure.savefig(base_path.with_suffix(".pdf"), metadata={"CreationDate": None})
    return base64.b64encode(png_path.read_bytes()).decode()


def _format_summary(results: StudyResults) -> str:
    task_count = len({run.env for run in results.runs})
    return (
        f"Finished runs: {len(results.runs)}. Methods: {len(results.methods)}. Tasks: {task_count}. "
        f"Excluded runs: {len(results.excluded_runs)}."
    )


def _make_csv_rows(results: StudyResults) -> list[dict[str, object]]:
    """Return a row for each run and mode."""
    return [
        {
            "study": results.name,
            "run": run.id,
            "method": run.method,
            "algo": run.algo,
            "env": run.env,
            "seed": run.seed,
            "mode": score.mode,
            "source": score.source,
            **score.values,
            "train_seconds": run.train_seconds,
            "version": CSV_VERSION,
            **{f"measure/{name}": value for name, value in run.final_metrics.items()},
            **{f"setting/{name}": value for name, value in run.settings.items()},
        }
        for run in results.runs
        for score in run.scores
    ]
