"""The lifecycle of a run's MLflow run and run directory."""

import contextlib
import dataclasses
import functools
import logging
import platform
from collections.abc import Iterator
from importlib import metadata

from lightning_rl.config import Config, RunSettings, write_config_file
from lightning_rl.envs.registry import get_env_family
from lightning_rl.errors import SignalInterrupt
from lightning_rl.runtime.opengl import load_opengl
from lightning_rl.storage.migration.settings import CONFIG_VERSION, CONFIG_VERSION_PARAM
from lightning_rl.storage.records import RunRecord
from lightning_rl.storage.results import StoredResult, list_results, preserve_latest_result
from lightning_rl.storage.run_directory import RunDirectory, create_run_directory
from lightning_rl.storage.sweep_manifest import LABEL_TAG
from lightning_rl.tracking.mlflow_client import create_run, redact_mlflow_errors
from lightning_rl.tracking.mlflow_logger import FLUSH_TIMEOUT_SECONDS, BufferedMLflowLogger
from lightning_rl.tracking.result_tags import OVERLAY_TAG, append_resumed_value, make_result_tags
from lightning_rl.tracking.run_lookup import connect_tracking_store
from lightning_rl.training.builder import TrainingComponents

logger = logging.getLogger(__name__)

VERSIONED_PACKAGES = ("lightning-rl", "torch", "lightning", "gymnasium", "mujoco", "dm_control", "metaworld", "numpy")


@dataclasses.dataclass(frozen=True)
class TrackedRun:
    """An active run's locked directory, its record and its started MLflow logger. It exists on rank 0 only."""

    directory: RunDirectory
    record: RunRecord
    logger: BufferedMLflowLogger


@contextlib.contextmanager
def track_run(
    components: TrainingComponents, record: RunRecord, directory: RunDirectory | None
) -> Iterator[TrackedRun]:
    """Open a run in MLflow and on disk, and set its MLflow status on exit.

    The status is FINISHED after a normal exit, KILLED after a signal and FAILED after any other exception. An exception
    receives a note with the command that resumes the run.

    Args:
        components: The run's components. Their config replaces the one in `record`.
        record: The record of a new run, or the stored record of a resumed one.
        directory: The directory of a resumed run, which the caller has locked. If None, one is created and locked.
    """
    mlflow_logger, record = _open_mlflow_run(components.config.run, record, directory)
    config, is_finished = components.config, components.stream.schedule.is_finished
    # The stored values describe the training so far, and its results. A run that restarts at frame 0 replaces them.
    stored_tags = mlflow_logger.stored_tags if components.stream.frames else {}
    if not is_finished and (overlay := components.asset_tags.get(OVERLAY_TAG)):
        record = append_resumed_value(record, OVERLAY_TAG, stored_tags.get(OVERLAY_TAG, overlay), overlay)
    with contextlib.ExitStack() as stack:
        if directory is None:
            directory = create_run_directory(mlflow_logger.run_id)
            stack.enter_context(directory.acquire_lock())
        preserve_latest_result(directory, components.stream.frames, will_train=not is_finished)
        results = list_results(directory)
        if is_finished and results and results[-1].result.frames == components.stream.frames:
            config = config.replace_run(modes=_merge_modes(results[-1], config.run))
        tracked_run = TrackedRun(directory, dataclasses.replace(record, config=config.to_dict()), mlflow_logger)
        directory.write_record(tracked_run.record)
        for stored in results:
            if stored.result.run == mlflow_logger.run_id:  # a copy does not repeat the results of its original
                mlflow_logger.log_tags(make_result_tags(stored))
        has_valid_result = mlflow_logger.was_finished and is_finished
        mlflow_logger.start()
        try:
            _log_run_metadata(config, components.asset_tags, stored_tags, tracked_run)
            yield tracked_run
        except BaseException as error:
            error.add_note(f"To resume: lightning-rl resume {directory.label}")
            status = "KILLED" if isinstance(error, SignalInterrupt | KeyboardInterrupt) else "FAILED"
            _close_mlflow_run(tracked_run, "FINISHED" if has_valid_result else status, timeout_seconds=0)
            raise
        _close_mlflow_run(tracked_run, "FINISHED", FLUSH_TIMEOUT_SECONDS)


def _open_mlflow_run(
    run: RunSettings, record: RunRecord, directory: RunDirectory | None
) -> tuple[BufferedMLflowLogger, RunRecord]:
    """Return a logger for the MLflow run of `record`, which is created if necessary, and the record that names it."""
    client, record = connect_tracking_store(record, directory)
    with redact_mlflow_errors():
        run_name = record.tags.get(LABEL_TAG, f"{run.algo} {run.env} seed={run.seed}")
        run_id = record.run or create_run(client, run.name, run_name)
        return BufferedMLflowLogger(client, run_id), dataclasses.replace(record, run=run_id)


def _merge_modes(latest: StoredResult, run: RunSettings) -> tuple[str, ...]:
    """Return every mode so far that still exists, so that `eval` and an extension evaluate all of them."""
    removed_variants = latest.record.config["env_variants"].keys() - run.env_variants.keys()
    modes = [*latest.record.config["modes"], *latest.result.scores, *run.modes]
    return tuple(dict.fromkeys(mode for mode in modes if mode not in removed_variants))


def _log_run_metadata(
    config: Config, asset_tags: dict[str, str], stored_tags: dict[str, str], tracked_run: TrackedRun
) -> None:
    record, mlflow_logger = tracked_run.record, tracked_run.logger
    # The parameter `frames` is the initial budget and the tag is the current one, also in an extended copy of a run.
    params = config.to_dict() | {"frames": record.schedule_frames, CONFIG_VERSION_PARAM: CONFIG_VERSION}
    mlflow_logger.log_hyperparams(params)
    provenance_tags = asset_tags | _get_version_tags(config.run.env)
    new_tags = {key: value for key, value in provenance_tags.items() if key not in stored_tags}
    mlflow_logger.log_tags(record.tags | new_tags | {"frames": config.run.frames})
    config_path = tracked_run.directory.path / "config.yaml"
    write_config_file(config, config_path)
    mlflow_logger.log_artifact(config_path)


def _get_version_tags(env_name: str) -> dict[str, str]:
    tags = {f"version/{name}": _get_package_version(name) for name in VERSIONED_PACKAGES}
    if get_env_family(env_name) != "gym":
        tags["renderer"] = load_opengl()
    return tags | {"version/python": platform.python_version()}


@functools.cache
def _get_package_version(name: str) -> str:
    """The version is read once, because an upgrade during a sweep does not change the modules in this process."""
    return metadata.version(name)


def _close_mlflow_run(tracked_run: TrackedRun, status: str, timeout_seconds: float) -> None:
    directory = tracked_run.directory
    if not tracked_run.logger.close(status, timeout_seconds):
        cause = tracked_run.logger.storage_failure
        logger.warning(
            "MLflow upload timed out after %g s%s. Run `lightning-rl resume %s` to upload the pending metrics.",
            timeout_seconds,
            f" ({cause})" if cause else "",
            directory.label,
        )
    for request in sorted(tracked_run.logger.rejected_requests):
        logger.warning("MLflow rejected %s. The run's local files are in %s.", request, directory.path)
