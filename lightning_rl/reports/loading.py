"""Read a study's runs from MLflow."""

from collections.abc import Iterator, Mapping

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun

from lightning_rl.config import RunSettings
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.reports import exclusions
from lightning_rl.reports.labels import assign_method_labels, assign_score_labels
from lightning_rl.reports.results import Curve, Run, Score, StudyResults, group_by
from lightning_rl.settings import Scope, get_setting_names
from lightning_rl.storage.migration.settings import migrate_mlflow_params
from lightning_rl.storage.sweep_manifest import read_entries
from lightning_rl.tracking.mlflow_client import connect_read_only_client, redact_mlflow_errors
from lightning_rl.tracking.result_tags import (
    INITIAL_WEIGHTS_TAG,
    OVERLAY_TAG,
    RESUMED_TAG_PREFIX,
    TrackedResult,
    parse_result_tags,
    select_by_prefix,
)

_CURVE_METRICS = ("eval/return", "eval/teacher_return", "train/return", "run/seconds")
_SEARCH_PAGE_SIZE = 10_000


def read_results(name: str) -> StudyResults:
    """Read a study's runs, and label those that may be pooled with the same method.

    Runs are pooled if they differ only in run settings of `Scope.POOLED`. Parameters are migrated as they are read,
    so runs from different releases are pooled too. Each finished result of an extended or reevaluated run counts as
    a run.

    Args:
        name: The study, which is the name of an MLflow experiment.

    Raises:
        UsageError: The study does not exist or has no runs, or the tracking store is unavailable.
    """
    client, manifest = connect_read_only_client(), read_entries(name)
    with redact_mlflow_errors():
        # A run that was killed before it logged its parameters counts as missing.
        mlflow_runs = [run for run in _search_runs(client, name, must_exist=not manifest) if "algo" in run.data.params]
    if not mlflow_runs and not manifest:
        raise UsageError(f"The study '{name}' has no runs.")

    runs = [run for mlflow_run in mlflow_runs for run in _parse_runs(mlflow_run)]
    assign_method_labels(runs)
    assign_score_labels(runs)
    runs, excluded_runs = exclusions.remove_duplicate_scores(runs)
    latest_metrics = {run.info.run_id: run.data.metrics for run in mlflow_runs}
    metric_steps = {run.info.run_id: _get_metric_steps(run) for run in mlflow_runs}
    for run in runs:
        _load_curves(client, run, latest_metrics[run.id])
        _load_final_metrics(client, run, metric_steps[run.id], latest_metrics[run.id])

    unfinished_runs = [run for run in mlflow_runs if _is_unfinished(run)]
    excluded_runs += [exclusions.describe_unfinished_run(run, manifest) for run in unfinished_runs]
    if manifest:
        excluded_runs += exclusions.find_unstarted_runs(mlflow_runs, manifest)
    else:
        excluded_runs += exclusions.find_missing_combinations(runs, unfinished_runs)
    return StudyResults(name, sorted(runs, key=lambda run: (run.env, run.method, run.seed)), sorted(excluded_runs))


def _search_runs(client: MlflowClient, name: str, must_exist: bool) -> Iterator[MlflowRun]:
    """Yield the experiment's runs, newest first. `name` is never interpolated into a filter string."""
    experiment, page_token = client.get_experiment_by_name(name), None
    if experiment is None and must_exist:
        raise make_unknown_name_error("study", name, [known.name for known in client.search_experiments()])
    while experiment is not None:
        page = client.search_runs([experiment.experiment_id], max_results=_SEARCH_PAGE_SIZE, page_token=page_token)
        yield from page
        if not (page_token := page.token):
            return


def _read_tracked_results(mlflow_run: MlflowRun) -> list[TrackedResult]:
    """Return the run's finished results, oldest first. One without result tags has its result in its metrics."""
    data = mlflow_run.data
    if results := parse_result_tags(data.tags):
        return results
    if mlflow_run.info.status != "FINISHED" or "run/train_seconds" not in data.metrics:
        return []
    # An extended run can retain the scores of its earlier policy, in modes that were not evaluated again.
    steps = _get_metric_steps(mlflow_run)
    metrics = {key: value for key, value in data.metrics.items() if steps[key] == steps["run/train_seconds"]}
    modes = {key.split("/")[0] for key in select_by_prefix(metrics, "score/")}
    scores = {
        mode: select_by_prefix(metrics, f"score/{mode}/") | {"source": data.tags.get(f"score/{mode}/source", "")}
        for mode in modes
    }
    resumed_settings = select_by_prefix(data.tags, RESUMED_TAG_PREFIX)
    frames, seconds = steps["run/train_seconds"], metrics["run/train_seconds"]
    return [TrackedResult(frames, _get_current_budget(mlflow_run), seconds, resumed_settings, scores)]


def _get_metric_steps(mlflow_run: MlflowRun) -> dict[str, int]:
    return {metric.key: metric.step for metric in mlflow_run.data.to_proto().metrics}


def _get_current_budget(mlflow_run: MlflowRun) -> int:
    return int(mlflow_run.data.tags.get("frames", mlflow_run.data.params["frames"]))


def _is_unfinished(mlflow_run: MlflowRun) -> bool:
    """Return whether the run, or its latest extension, has no result."""
    return _get_current_budget(mlflow_run) not in {result.budget_frames for result in _read_tracked_results(mlflow_run)}


def _parse_runs(mlflow_run: MlflowRun) -> list[Run]:
    """Return a run for each budget and episode count. The first score of each mode and source is kept."""
    data = mlflow_run.data
    runs: dict[tuple[tuple[str, str], ...], Run] = {}
    params = migrate_mlflow_params(data.params)
    first_frames_by_budget: dict[int, int] = {}
    for result in _read_tracked_results(mlflow_run):
        first_frames = first_frames_by_budget.setdefault(result.budget_frames, result.frames)
        scores = [_parse_score(mode, entries) for mode, entries in result.scores.items()]
        for episode_count, group in group_by(scores, lambda score: score.values["episodes"]).items():
            settings = _collect_settings(params, data.tags, result) | {"episodes": f"{episode_count:.0f}"}
            if result.frames != first_frames:  # a run that had stopped early was trained further
                settings["frames"] += f" continued to {result.frames}"
            elif result.frames < result.budget_frames and settings["reward_threshold"] == "None":
                settings["frames"] += " stopped early"  # by a callback, which no setting records
            new_run = Run(
                id=mlflow_run.info.run_id,
                seed=int(data.params["seed"]),
                settings=settings,
                scores=[],
                final_metrics={},
                train_seconds=result.train_seconds,
                frames=result.frames,
                budget_frames=result.budget_frames,
            )
            run = runs.setdefault(tuple(settings.items()), new_run)
            stored_keys = {(score.mode, score.source) for score in run.scores}
            run.scores += [score for score in group if (score.mode, score.source) not in stored_keys]
            run.scores.sort(key=lambda score: (score.mode != "train", score.mode))
    return list(runs.values())


def _parse_score(mode: str, entries: Mapping[str, float | str]) -> Score:
    values = {name: float(value) for name, value in sorted(entries.items()) if isinstance(value, int | float)}
    return Score(mode, str(entries.get("source", "")), values)


def _collect_settings(params: Mapping[str, str], tags: Mapping[str, str], result: TrackedResult) -> dict[str, str]:
    """Return the settings that prevent pooling. MLflow parameters are immutable, so `result` has later changes."""
    # `videos` is pooled because a score's source identifies its clips by their hash, independent of their path.
    pooled_names = get_setting_names(RunSettings, Scope.POOLED)
    settings = {name: value for name, value in params.items() if name not in pooled_names}
    if str(result.budget_frames) != settings["frames"]:
        settings["frames"] = f"{settings['frames']} extended to {result.budget_frames}"
    if OVERLAY_TAG in tags:
        settings[OVERLAY_TAG] = tags[OVERLAY_TAG]
    if INITIAL_WEIGHTS_TAG in tags:  # the parameter is a path, whose content changes if the source run is extended
        settings["init_checkpoint"] = tags[INITIAL_WEIGHTS_TAG]
    return settings | result.resumed_settings


def _load_curves(client: MlflowClient, run: Run, latest_metrics: Mapping[str, float]) -> None:
    """Set `run.curves` and `run.phase_switch_frames`."""
    curves = {key: _fetch_curve(client, run, key) for key in _CURVE_METRICS if key in latest_metrics}
    run.curves = {key: curve for key, curve in curves.items() if len(curve.x)}
    if latest_metrics.get("run/phase", 1) > 1:
        frames, phase_numbers = _fetch_curve(client, run, "run/phase")
        run.phase_switch_frames = frames[:-1][np.diff(phase_numbers) > 0].tolist()


def _load_final_metrics(
    client: MlflowClient, run: Run, steps: Mapping[str, int], latest_metrics: Mapping[str, float]
) -> None:
    """Set `run.final_metrics`. Only a result that precedes an extension needs the history of a metric."""
    for name, step in select_by_prefix(steps, "measure/").items():
        if step == run.frames:
            run.final_metrics[name] = latest_metrics[f"measure/{name}"]
        elif run.frames in (curve := _fetch_curve(client, run, f"measure/{name}")).x:
            run.final_metrics[name] = float(curve.y[-1])


def _fetch_curve(client: MlflowClient, run: Run, key: str) -> Curve:
    """Return the history of a metric up to `run.frames`, which excludes later extensions."""
    with redact_mlflow_errors():
        history = client.get_metric_history(run.id, key)
    value_by_step = {metric.step: metric.value for metric in history if metric.step <= run.frames}
    return Curve(*np.array(sorted(value_by_step.items()), float).reshape(-1, 2).T)
