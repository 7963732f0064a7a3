"""Find the runs that a report excludes: duplicate, unfinished and missing ones."""

import itertools
from collections.abc import Mapping, Sequence

from mlflow.entities import Run as MlflowRun

from lightning_rl.reports.results import ExcludedRun, Run
from lightning_rl.storage.sweep_manifest import KEY_TAG, ManifestEntry

_STATE_BY_MLFLOW_STATUS = {"FAILED": "failed", "KILLED": "stopped"}


def remove_duplicate_scores(runs: Sequence[Run]) -> tuple[list[Run], list[ExcludedRun]]:
    """Keep only the newest score for each method, env, seed and score label.

    Args:
        runs: Labeled runs, newest first. Their `scores` are filtered in place.

    Returns:
        The runs that still have a score, and the others as excluded runs.
    """
    unique_runs, duplicates = [], []
    seen: set[tuple[str, str, int, str]] = set()
    for run in runs:
        identity = run.method, run.env, run.seed
        run.scores = [score for score in run.scores if (*identity, score.label) not in seen]
        seen.update((*identity, score.label) for score in run.scores)
        if run.scores:
            unique_runs.append(run)
        else:
            reason = f"Run {run.id} is superseded by a newer run."
            duplicates.append(ExcludedRun(_format_label(*identity), "duplicate", reason))
    return unique_runs, duplicates


def describe_unfinished_run(mlflow_run: MlflowRun, manifest: Mapping[str, ManifestEntry]) -> ExcludedRun:
    """Describe `mlflow_run` with the label and the failure from its entry in `manifest`, if it has one."""
    params = mlflow_run.data.params
    default_entry = ManifestEntry(_format_label(params["algo"], params["env"], params["seed"]))
    entry = manifest.get(mlflow_run.data.tags.get(KEY_TAG, ""), default_entry)
    state = "failed" if entry.failure else _STATE_BY_MLFLOW_STATUS.get(mlflow_run.info.status, "unfinished")
    frames = mlflow_run.data.tags.get("frames", params["frames"])
    label = entry.label if frames == params["frames"] else f"{entry.label}, extension to frames={frames}"
    return ExcludedRun(label, state, f"Run {mlflow_run.info.run_id}. {entry.failure or ''}".strip())


def find_unstarted_runs(mlflow_runs: Sequence[MlflowRun], manifest: Mapping[str, ManifestEntry]) -> list[ExcludedRun]:
    """Return the entries of `manifest` whose key none of `mlflow_runs` has."""
    started_keys = {run.data.tags.get(KEY_TAG) for run in mlflow_runs}
    return [
        ExcludedRun(entry.label, "failed" if entry.failure else "missing", entry.failure or "Not started.")
        for key, entry in manifest.items()
        if key not in started_keys
    ]


def find_missing_combinations(runs: Sequence[Run], unfinished_runs: Sequence[MlflowRun]) -> list[ExcludedRun]:
    """Return the combinations of method, env and seed that have no run. Used for a study without a manifest.

    Args:
        runs: The finished runs, which define the expected methods, envs and seeds.
        unfinished_runs: Runs that are already reported as excluded, and so are not missing.
    """
    finished_keys = {(run.method, run.env, run.seed) for run in runs}
    unfinished_params = (run.data.params for run in unfinished_runs)
    unfinished_keys = {(params["algo"], params["env"], int(params["seed"])) for params in unfinished_params}
    algo_by_method = {run.method: run.algo for run in runs}
    combinations = itertools.product(algo_by_method, {run.env for run in runs}, {run.seed for run in runs})
    return [
        ExcludedRun(_format_label(method, env, seed), "missing", "Other methods or tasks have this seed.")
        for method, env, seed in combinations
        if (method, env, seed) not in finished_keys and (algo_by_method[method], env, seed) not in unfinished_keys
    ]


def _format_label(method: str, env: str, seed: object) -> str:
    return f"{method} {env} seed={seed}"
