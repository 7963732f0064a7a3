"""Find the tracking store that has a run's MLflow run."""

import dataclasses
import logging
from pathlib import Path

from mlflow import MlflowClient

from lightning_rl.errors import UsageError
from lightning_rl.storage.records import RunRecord
from lightning_rl.storage.run_directory import RunDirectory, detach_record, get_store_root
from lightning_rl.tracking.mlflow_client import (
    DATABASE_FILENAME,
    connect_client,
    get_store_name,
    has_run,
    redact_mlflow_errors,
    uses_local_store,
)

logger = logging.getLogger(__name__)


def connect_tracking_store(record: RunRecord, directory: RunDirectory | None) -> tuple[MlflowClient, RunRecord]:
    """Connect to the store that has the MLflow run of `record`, or to the current store if it needs a new one.

    Args:
        record: The run's record.
        directory: The run's directory, or None for a new run.

    Returns:
        The client, and the record with that store's name. Its `run` is None if an MLflow run must be created.

    Raises:
        UsageError: The run is in a store that MLFLOW_TRACKING_URI must select, or the store is unavailable.
    """
    store_name = get_store_name()
    if record.run is None or directory is None:
        return connect_client(), dataclasses.replace(record, tracking_store=store_name)

    if (root := _find_local_store(record, directory)) is not None:
        if directory.is_copy_of(record.run, root):
            return connect_tracking_store(detach_record(record), directory)
        return connect_client(root), dataclasses.replace(record, tracking_store=str(root))

    was_local = _was_tracked_locally(record)
    if was_local or not uses_local_store():
        client = connect_client()
        with redact_mlflow_errors():
            if has_run(client, record.run):
                return client, dataclasses.replace(record, tracking_store=store_name)
        if was_local or record.tracking_store == store_name:
            logger.warning("MLflow run %s is not in %s, so a new one is created.", record.run, store_name)
            return client, dataclasses.replace(record, run=None, tracking_store=store_name)
    raise UsageError(
        f"Run {directory.label} is tracked at {record.tracking_store}, but the current store is {store_name}. Set "
        "MLFLOW_TRACKING_URI to the run's store. To start a new MLflow run, resume a copy of its *.ckpt files."
    )


def find_other_local_store(directory: RunDirectory, client: MlflowClient) -> Path | None:
    """Return the `mlruns/` in which a run would resume, if MLFLOW_TRACKING_URI selects a store that lacks the run.

    Args:
        directory: The run's directory.
        client: The client of the current store.
    """
    record = directory.read_record()
    with redact_mlflow_errors():
        if uses_local_store() or record.run is None or has_run(client, record.run):
            return None
    return _find_local_store(record, directory)


def _was_tracked_locally(record: RunRecord) -> bool:
    return "://" not in (record.tracking_store or "")


def _find_local_store(record: RunRecord, directory: RunDirectory) -> Path | None:
    """The store that contains `directory` is searched first, because it may be a moved or copied `mlruns/`."""
    if record.run is None or not _was_tracked_locally(record):
        return None
    roots = [directory.path.parent.parent.resolve(), Path(record.tracking_store or get_store_root()), get_store_root()]
    for root in dict.fromkeys(roots):
        with redact_mlflow_errors(root):
            if (root / DATABASE_FILENAME).is_file() and has_run(connect_client(root), record.run):
                return root
    return None
