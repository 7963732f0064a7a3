"""Build a study's tables as plain-text cells. The templates add the markup."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lightning_rl.envs.dmcgb2_protocol import DMCGB2_MODES
from lightning_rl.reports import published
from lightning_rl.reports.normalization import DMC_MAX_RETURN, InterquartileMeans, NormalizedScores, normalize_scores
from lightning_rl.reports.results import Budget, StudyResults, group_by, select_one_run_per_seed
from lightning_rl.reports.statistics import Estimate, compute_mean_and_std, estimate_improvement_probability

MISSING_VALUE = "n/a"
# The number of pairs is quadratic, and a hyperparameter search can produce hundreds of methods.
MAX_COMPARED_METHODS = 12
_COUNT_METRICS = ("episodes", "clips")
_TITLE_BY_BASE_METRIC = {
    "return": "return",
    "true_return": "true return",
    "success": "success",
    "success_loose": "success (loose)",
}
_TITLE_BY_METRIC_SUFFIX = {"": "", "_last": " of the last policy", "_unadapted": " without adaptation"}
TITLE_BY_METRIC = {
    metric + suffix: title + suffix_title
    for metric, title in _TITLE_BY_BASE_METRIC.items()
    for suffix, suffix_title in _TITLE_BY_METRIC_SUFFIX.items()
}
_UNEQUAL_BUDGETS_NOTE = (
    "Methods whose frames, policy selection or stored runs differ on a task are not ranked against each other."
)

CellStyle = Literal["plain", "best", "second", "published"]


@dataclass(frozen=True)
class Cell:
    """Unescaped text, and the style in which the templates render it."""

    text: str
    style: CellStyle = "plain"


@dataclass
class Table:
    """A table of a report.

    Attributes:
        name: The file name, without a suffix.
        title: The heading.
        header: The column titles.
        rows: The cells. A report omits a table that has no rows.
        notes: Paragraphs below the table.
        text_column_count: The number of leading, left-aligned columns. The others are numeric.
    """

    name: str
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    text_column_count: int = 1


def make_score_tables(results: StudyResults) -> list[Table]:
    """Return a table for each score metric. Returns are sorted by mode, and success rates by task."""
    metrics = {metric for run in results.runs for score in run.scores for metric in score.values}
    mean_metrics = [metric for metric in metrics.difference(_COUNT_METRICS) if "std" not in metric.split("_")]
    return [_make_score_table(results, metric) for metric in sorted(mean_metrics)]


def make_benchmark_table(results: StudyResults, benchmark_name: str = "dmcgb") -> Table:
    """Return the highest returns published on `benchmark_name` for the tasks and modes of `results`.

    The table has none of the study's scores.
    """
    best_returns, entries = (
        published.compute_best_returns(benchmark_name),
        published.load_benchmark_entries(benchmark_name),
    )
    evaluated_keys = {(score.mode, run.env) for run in results.runs for score in run.scores} & best_returns.keys()
    if benchmark_name == "dmcgb2" and not any(mode in DMCGB2_MODES for mode, _ in evaluated_keys):
        evaluated_keys.clear()  # the color modes alone are DMControl-GB's
    envs = sorted({env for _, env in evaluated_keys})
    rows: list[list[Cell]] = []
    source_notes: dict[str, str] = {}

    def append_row(mode: str, method: str, extra_information: str, returns: dict[tuple[str, str], int]) -> None:
        values = (str(returns.get((mode, env), MISSING_VALUE)) for env in envs)
        rows.append(_make_cells(mode, method, extra_information, *values, style="published"))

    for mode in sorted({mode for mode, _ in evaluated_keys}):
        for entry in entries:
            if any((mode, env) in entry.returns for env in envs):
                method = entry.name if entry.is_comparable else f"{entry.name} (not comparable)"
                append_row(mode, method, entry.extra_information, entry.returns)
                source_notes[entry.name] = f"{entry.name}: {entry.note}"
        if len(entries) > 1:
            append_row(mode, "Best of each cell", "varies", best_returns)
    notes = [
        "Published, not measured here. Training budgets and evaluation protocols may differ from this study's. "
        "Extra information is what a method uses in training besides images, actions and rewards.",
        published.get_benchmark_note(benchmark_name),
        *source_notes.values(),
    ]
    header = ["Mode", "Method", "Extra information", *envs]
    name = "published_benchmark" if benchmark_name == "dmcgb" else f"published_{benchmark_name}"
    title = f"Published {published.BENCHMARK_TITLES[benchmark_name]} returns"
    return Table(name, title, header, rows, notes, text_column_count=3)


def make_interquartile_mean_table(results: StudyResults, means: InterquartileMeans) -> Table:
    """Return `means` with a row for each mode and a column for each method of `results`."""
    rows = [
        _make_cells(label, *(_format_estimate(estimates.get(method)) for method in results.methods))
        for label, estimates in means.items()
    ]
    note = (
        "Over all tasks and seeds, with a 95% stratified bootstrap confidence interval. Scores are normalized to "
        f"[0, 1]: dm_control returns are divided by {DMC_MAX_RETURN}, robot tasks use the success rate, and other "
        f"returns are min-max scaled over the study's runs on that task. {MISSING_VALUE}: the method is missing a task."
    )
    notes = [note, _UNEQUAL_BUDGETS_NOTE] if _find_envs_with_unequal_budgets(results.budgets) else [note]
    return Table("interquartile_mean", "Interquartile mean", ["Mode", *results.methods], rows, notes)


def make_improvement_table(results: StudyResults) -> Table:
    """Return the probability of improvement for each pair of the top `MAX_COMPARED_METHODS` methods."""
    normalized_scores, rows = normalize_scores(results), []
    methods = _select_top_methods(normalized_scores)
    for label, scores_by_method in normalized_scores.items():
        estimates = _compare_method_pairs(
            {name: scores_by_method[name] for name in methods if name in scores_by_method}, results.budgets
        )
        for method in sorted({method for method, _ in estimates}):
            texts = ("" if other == method else _format_estimate(estimates.get((method, other))) for other in methods)
            rows.append(_make_cells(label, method, *texts))
    notes = [
        "The probability that a run of the row's method scores higher than a run of the column's, averaged over their "
        "common tasks, with a 95% stratified bootstrap confidence interval. If the interval contains 0.5, the "
        "difference is not significant."
    ]
    if _find_envs_with_unequal_budgets(results.budgets):
        notes.append(_UNEQUAL_BUDGETS_NOTE)
    if len(methods) < len(results.methods):
        notes.append(f"Only the {len(methods)} methods with the highest mean normalized score are compared.")
    header = ["Mode", "Method", *methods]
    return Table("improvement", "Probability of improvement", header, rows, notes, text_column_count=2)


def make_excluded_runs_table(results: StudyResults) -> Table:
    """Return a row for each of `results.excluded_runs`."""
    rows = [_make_cells(*excluded_run) for excluded_run in results.excluded_runs]
    notes = ["No other table or figure includes these runs."]
    return Table("gaps", "Excluded runs", ["Run", "State", "Detail"], rows, notes, text_column_count=3)


def make_protocol_table(results: StudyResults) -> Table:
    """Return the seeds, the budget and the training time of each task and method."""
    rows, notes = [], []
    runs_by_row = group_by(select_one_run_per_seed(results.runs), lambda run: (run.env, run.method))
    for (env, method), runs in runs_by_row.items():
        seeds = ", ".join(str(run.seed) for run in runs)
        settings = [runs[0].settings.get(name, "") for name in ("preset", "frames", "action_repeat", "episodes")]
        seconds = _format_mean_and_std([run.train_seconds for run in runs])
        rows.append(_make_cells(env, method, seeds, *settings, seconds))
    for method, runs in sorted(group_by(results.runs, lambda run: run.method).items()):
        varied_names = {name for name in runs[0].settings if len({run.settings.get(name) for run in runs}) > 1}
        if varied_names := varied_names - {"env"}:
            notes.append(f"Settings of {method} that differ between tasks: {', '.join(sorted(varied_names))}.")
    header = ["Task", "Method", "Seeds", "Preset", "Frames", "Action repeat", "Episodes", "Seconds"]
    return Table("protocol", "Experimental setup", header, rows, notes, text_column_count=4)


def _make_score_table(results: StudyResults, metric: str) -> Table:
    is_percentage = metric.startswith("success")
    entries = [(run, score) for run in results.runs for score in run.scores if metric in score.values]
    algo_by_method = dict(sorted({run.method: run.algo for run, _ in entries}.items()))
    entries_by_row = group_by(entries, lambda entry: (entry[0].env, entry[1].label))
    row_keys = sorted(entries_by_row, key=lambda key: (key[1] != "train", key[1], key[0]))
    if is_percentage:
        row_keys.sort(key=lambda key: key[0])

    sources, budgets = published.load_sources(), results.budgets
    rows: list[list[Cell]] = []
    source_notes: set[str] = set()
    for env, label in row_keys:
        columns: dict[str, list[float]] = {method: [] for method in algo_by_method}
        for run, score in entries_by_row[env, label]:
            columns[run.method].append(score.values[metric] * (100 if is_percentage else 1))
        has_equal_budgets = len({budgets[env, method] for method, values in columns.items() if values}) == 1
        rows.append([*_make_cells(env, label), *_make_score_cells(list(columns.values()), has_equal_budgets)])
        _, score = entries_by_row[env, label][0]
        if score.source:
            source_notes.add(f"Our {score.mode}: {score.source}.")
        for source in sources:
            texts = [source.scores.get((metric, score.mode, env, algo), "") for algo in algo_by_method.values()]
            if any(texts):
                rows.append(_make_cells("", f"published: {source.name}", *texts, style="published"))
                source_notes.add(f"Published, not measured here ({source.name}). {source.note}")

    title = f"Final {TITLE_BY_METRIC.get(metric, metric)}{', in %' if is_percentage else ''}"
    note = (
        "Mean ± sample standard deviation over seeds (number of seeds). "
        "The study's highest mean is bold, and its second highest is underlined."
    )
    header, notes = ["Task", "Mode", *algo_by_method], [note]
    table_budgets = {(run.env, run.method): budgets[run.env, run.method] for run, _ in entries}
    unequal_envs = _find_envs_with_unequal_budgets(table_budgets)
    for env in unequal_envs:
        texts = [str(table_budgets.get((env, method), MISSING_VALUE)) for method in algo_by_method]
        rows.append(_make_cells(env, "budget", *texts))
    if common_budgets := {env: budget for (env, _), budget in table_budgets.items() if env not in unequal_envs}:
        notes.append(f"Budgets: {'; '.join(f'{env}: {budget}' for env, budget in common_budgets.items())}.")
    if unequal_envs:
        notes.append(_UNEQUAL_BUDGETS_NOTE)
    return Table(metric, title, header, rows, [*notes, *sorted(source_notes)], text_column_count=2)


def _find_envs_with_unequal_budgets(budgets: Mapping[tuple[str, str], Budget]) -> list[str]:
    keys_by_env = group_by(budgets, lambda key: key[0])
    return sorted(env for env, keys in keys_by_env.items() if len({budgets[key] for key in keys}) > 1)


def _make_score_cells(columns: Sequence[list[float]], is_ranked: bool) -> list[Cell]:
    """Format each column's scores. A ranking marks the highest mean and, given three or more columns, the second."""
    means = [round(float(np.mean(values)), 9) if values else None for values in columns]
    available_means = [mean for mean in means if mean is not None]
    style_by_mean: dict[float | None, CellStyle] = {}
    if is_ranked and len(set(available_means)) > 1:
        best, second, *_ = sorted(set(available_means), reverse=True)
        style_by_mean = {best: "best", second: "second"} if len(available_means) > 2 else {best: "best"}
    texts = [f"{_format_mean_and_std(values)} ({len(values)})" if values else MISSING_VALUE for values in columns]
    return [Cell(text, style_by_mean.get(mean, "plain")) for text, mean in zip(texts, means, strict=True)]


def _select_top_methods(normalized_scores: NormalizedScores) -> list[str]:
    pooled_scores: dict[str, list[float]] = {}
    for scores_by_method in normalized_scores.values():
        for method, scores_by_env in scores_by_method.items():
            pooled_scores.setdefault(method, []).extend(itertools.chain(*scores_by_env.values()))
    return sorted(sorted(pooled_scores, key=lambda method: -np.mean(pooled_scores[method]))[:MAX_COMPARED_METHODS])


def _compare_method_pairs(
    scores: dict[str, dict[str, list[float]]], budgets: Mapping[tuple[str, str], Budget]
) -> dict[tuple[str, str], Estimate]:
    """Estimate the probability of improvement for each ordered pair of methods with equal budgets on common tasks."""
    estimates = {}
    for method, baseline in itertools.combinations(scores, 2):
        envs = sorted(scores[method].keys() & scores[baseline].keys())
        if envs and all(budgets[env, method] == budgets[env, baseline] for env in envs):
            estimate = estimate_improvement_probability(
                [scores[method][env] for env in envs], [scores[baseline][env] for env in envs]
            )
            estimates[method, baseline] = estimate
            estimates[baseline, method] = Estimate(1 - estimate.value, 1 - estimate.high, 1 - estimate.low)
    return estimates


def _format_mean_and_std(values: list[float]) -> str:
    mean, std = compute_mean_and_std(values)
    precision = 2 if max(map(abs, values)) < 10 else 1
    return f"{mean:.{precision}f}" + ("" if math.isnan(std) else f" ± {std:.{precision}f}")


def _format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return MISSING_VALUE
    value, low, high = estimate
    return f"{value:.2f}" + ("" if math.isnan(low) else f" [{low:.2f}, {high:.2f}]")


def _make_cells(*texts: str, style: CellStyle = "plain") -> list[Cell]:
    return [Cell(text, style) for text in texts]
