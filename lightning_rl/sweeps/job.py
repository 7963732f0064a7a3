"""Complete one planned run: train it, resume it, or read its existing result."""

import gc
import traceback
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock, Timeout
from mlflow import MlflowClient

from lightning_rl.config import Config, find_ineffective_settings
from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.evaluation.evaluator import Scores
from lightning_rl.runtime.process import configure_process, silence_libraries
from lightning_rl.settings import Scope
from lightning_rl.storage.results import StoredResult, list_results
from lightning_rl.storage.run_directory import RunDirectory, find_run_directory, get_store_root, locate_checkpoint_copy
from lightning_rl.storage.sweep_manifest import KEY_TAG, LABEL_TAG, get_sweep_directory
from lightning_rl.sweeps.keys import find_started_runs
from lightning_rl.sweeps.spec import PlannedRun
from lightning_rl.tracking.mlflow_client import connect_client, has_run, redact_mlflow_errors
from lightning_rl.training.runner import resume_run, train_run


@dataclass(frozen=True)
class JobResult:
    """The scores of a finished run, or the error message of a failed one."""

    scores: Scores = field(default_factory=dict)
    failure: str | None = None


CompletedJobs = Generator[tuple[PlannedRun, JobResult], None, None]  # closing it stops the remaining jobs


def is_finished(planned_run: PlannedRun, directory: RunDirectory | None, client: MlflowClient) -> bool:
    """Return whether a run has the scores that its config requests, and is fully uploaded to MLflow.

    Args:
        planned_run: The run, with the study's current `modes`, `episodes` and `videos`.
        directory: The run's directory, or None if it has not started.
        client: The client of the tracking store.
    """
    return directory is not None and _find_finished_result(planned_run, directory, client) is not None


def is_trained(planned_run: PlannedRun, directory: RunDirectory | None) -> bool:
    """Return whether the run in `directory`, which is None if it has not started, has completed its training."""
    return directory is not None and _find_planned_result(planned_run, directory) is not None


def run_job(planned_run: PlannedRun) -> JobResult:
    """Complete `planned_run` in this process, holding a file lock on its key.

    Returns:
        The scores. An exception is returned as a failure, so that the sweep continues; `SignalInterrupt` propagates.
    """
    configure_process()
    silence_libraries()
    sweep_directory = get_sweep_directory(planned_run.config.run.name)
    lock = FileLock(sweep_directory / f"{planned_run.key}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return JobResult(failure="The run is locked by another sweep.")
    try:
        return JobResult(_train_or_resume_run(planned_run))
    except (UsageError, TrainingError) as error:
        return JobResult(failure=str(error))
    except Exception as error:  # a user's environment or method can raise any exception
        log_path = sweep_directory / f"{planned_run.key}.log"
        log_path.write_text(traceback.format_exc(), encoding="utf-8")
        relative_path = log_path.relative_to(get_store_root().parent)
        return JobResult(failure=f"{type(error).__name__}: {error} (traceback in {relative_path})")
    finally:
        lock.release()
        gc.collect()  # free the replay buffer before the next run allocates its own


def _find_planned_result(planned_run: PlannedRun, directory: RunDirectory) -> StoredResult | None:
    """Return the latest result of the run before any extension."""
    results = list_results(directory)
    planned_results = [stored for stored in results if stored.budget_frames == planned_run.config.run.frames]
    return next(reversed(planned_results or results), None)  # release 0.1 kept only the result of the extension


def _find_finished_result(
    planned_run: PlannedRun, directory: RunDirectory, client: MlflowClient
) -> StoredResult | None:
    """Return the uploaded result that has the requested scores. That of an extended run may be in its copy."""
    if (stored := _find_planned_result(planned_run, directory)) is None:
        return None
    record, expected = directory.read_record(), planned_run.config.to_dict()
    scores = stored.select_valid_scores(expected)
    if any(scores.get(mode, {}).get("episodes") != expected["episodes"] for mode in expected["modes"]):
        archive = directory.get_result_directory(stored.result.frames)
        if not archive.checkpoint_path.exists():
            return None
        copy = locate_checkpoint_copy(archive, _select_resume_overrides(planned_run.config))
        return _find_finished_result(planned_run, copy, client)
    is_extended = record.config["frames"] != expected["frames"]  # the status then describes the extension
    with redact_mlflow_errors():
        is_uploaded = (
            record.run is not None
            and has_run(client, record.run)
            and (is_extended or client.get_run(record.run).info.status == "FINISHED")
        )
    return stored if is_uploaded else None


def _select_resume_overrides(config: Config) -> dict[str, Any]:
    settings, names = config.to_dict(), config.get_setting_names(Scope.SWEEP)
    ineffective_names = find_ineffective_settings(config, names)
    return {name: settings[name] for name in names if name not in ineffective_names}


def _train_or_resume_run(planned_run: PlannedRun) -> Scores:
    config, directory = planned_run.config, find_started_runs().get(planned_run.key)
    if directory is None:
        result = train_run(
            config.replace_explicit_names(()), tags={KEY_TAG: planned_run.key, LABEL_TAG: planned_run.label}
        )
    elif stored := _find_finished_result(planned_run, directory, connect_client()):
        result = stored.result
    else:
        stored = _find_planned_result(planned_run, directory)
        if stored and directory.read_record().config["frames"] != config.run.frames:
            # The user extended the run, so the planned policy is evaluated as a copy.
            directory = find_run_directory(f"{directory.path}@{stored.result.frames}")
        result = resume_run(directory, _select_resume_overrides(config))
    assert result is not None  # None only on a rank other than 0
    return result.scores
