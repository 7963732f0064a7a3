"""Connect to the MLflow tracking store, and create experiments and runs in it."""

import contextlib
import errno
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.storage.run_directory import get_store_root
from lightning_rl.storage.serialization import create_directory

# Selects the model training view of the MLflow UI for a new experiment.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
SQLITE_TIMEOUT_SECONDS = 20
DATABASE_FILENAME = "mlflow.db"
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


def get_tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI if it is set, else the URI of the SQLite database in `mlruns/`."""
    return os.environ.get("MLFLOW_TRACKING_URI") or _make_database_uri(get_store_root() / DATABASE_FILENAME)


def get_redacted_tracking_uri() -> str:
    """Return the tracking URI without its user information, query and fragment, which may contain credentials."""
    scheme, _, location = get_tracking_uri().rpartition("://")
    return f"{scheme.partition(':')[0]}://{re.split('[?#]', location.rpartition('@')[2])[0]}"


def uses_local_store() -> bool:
    """Return whether the current store is the database in `mlruns/`."""
    return not os.environ.get("MLFLOW_TRACKING_URI")


def get_store_name() -> str:
    """Return what identifies the current store from any directory: the path of `mlruns/`, or the redacted URI."""
    if uses_local_store():
        return str(get_store_root())
    uri = get_redacted_tracking_uri()
    return f"sqlite:///{Path(uri.removeprefix('sqlite:///')).absolute()}" if uri.startswith("sqlite:///") else uri


def find_storage_failure(error: BaseException | None) -> str | None:
    """Return the message of the disk or SQLite error that caused `error`, if any. It contains no credentials."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS:
            return os.strerror(error.errno)
        if isinstance(error, sqlite3.Error):
            return str(error)
        error = error.__cause__ or error.__context__
    return None


@contextlib.contextmanager
def redact_mlflow_errors(local_root: Path | None = None) -> Iterator[None]:
    """Convert any exception in the block to a `UsageError` that contains no credentials.

    Each MLflow backend raises its own exception types, and their messages include the full tracking URI.

    Args:
        local_root: The `mlruns/` directory that the block uses. None: the current store.
    """
    try:
        yield
    except (UsageError, TrainingError):
        raise
    except Exception as error:
        message = f"Cannot use the MLflow store at {local_root or get_store_name()}"
        if cause := find_storage_failure(error):
            raise UsageError(f"{message}: {cause}.") from None
        if local_root or uses_local_store():
            raise UsageError(f"{message} ({type(error).__name__}).") from None
        raise UsageError(
            f"{message} ({type(error).__name__}). Check MLFLOW_TRACKING_URI, or unset it to use mlruns/."
        ) from None


def connect_client(local_root: Path | None = None) -> MlflowClient:
    """Return a client for a tracking store. A local database is created if it does not exist.

    Args:
        local_root: An `mlruns/` directory. None: the current store.

    Raises:
        UsageError: The store is unreachable or unusable.
    """
    root = local_root or get_store_root()
    with redact_mlflow_errors(local_root), _make_creation_lock(root):
        if local_root is None and not uses_local_store():
            return _open_client(get_tracking_uri())
        _create_database(root / DATABASE_FILENAME)
        relocate_artifact_uris(root / DATABASE_FILENAME, _get_artifact_root_uri(root))
        return _open_client(_make_database_uri(root / DATABASE_FILENAME))


def connect_read_only_client() -> MlflowClient:
    """Return a client for the current store without writing any file, so that `mlruns/` may be read-only.

    Raises:
        UsageError: The store does not exist, or is unreachable.
    """
    if uses_local_store() and not (get_store_root() / DATABASE_FILENAME).exists():
        raise UsageError(f"There are no runs in {get_store_root()}, and MLFLOW_TRACKING_URI is unset.")
    with redact_mlflow_errors():
        return _open_client(get_tracking_uri())


def relocate_artifact_uris(database_path: Path, artifact_root_uri: str) -> None:
    """Update the artifact URIs of a local store whose `mlruns/` directory was moved.

    MLflow stores absolute URIs and has no API to change them, so a moved store would write to its previous path. This
    is the only function that depends on MLflow's SQL schema.

    Args:
        database_path: The SQLite database.
        artifact_root_uri: The current URI of `mlruns/artifacts`. Artifact locations elsewhere are not changed.
    """
    query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%/mlruns/artifacts'"
    with contextlib.closing(sqlite3.connect(database_path, timeout=SQLITE_TIMEOUT_SECONDS)) as connection, connection:
        for (previous_uri,) in connection.execute(query).fetchall():
            if previous_uri == artifact_root_uri:
                continue
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(statement, (previous_uri, artifact_root_uri))


def create_run(client: MlflowClient, experiment_name: str, run_name: str) -> str:
    """Create a run, and its experiment if that does not exist.

    Args:
        client: The result of `connect_client`.
        experiment_name: The MLflow experiment, which is the `name` setting.
        run_name: The run's display name, to which a prefix of its id is appended.

    Returns:
        The id of the new run.
    """
    with _make_creation_lock(get_store_root()):
        experiment = client.get_experiment_by_name(experiment_name)
        if experiment is None:
            artifact_location = _get_artifact_root_uri(get_store_root()) if uses_local_store() else None
            experiment_id = client.create_experiment(experiment_name, artifact_location, EXPERIMENT_TAGS)
        elif experiment.lifecycle_stage == "deleted":
            raise UsageError(
                f"The MLflow experiment '{experiment_name}' was deleted. Restore it, or set another name=."
            )
        else:
            experiment_id = experiment.experiment_id
    run_id = client.create_run(experiment_id, run_name=run_name).info.run_id
    client.update_run(run_id, name=f"{run_name} {run_id[:6]}")
    return run_id


def has_run(client: MlflowClient, run_id: str) -> bool:
    """Return whether the store of `client` contains the run `run_id` and has not marked it as deleted."""
    try:
        return client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise


def _open_client(uri: str) -> MlflowClient:
    client = MlflowClient(uri)
    client.search_experiments(max_results=1)
    return client


def _get_artifact_root_uri(root: Path) -> str:
    return (root / "artifacts").as_uri()


def _make_database_uri(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def _make_creation_lock(root: Path) -> FileLock:
    """Concurrent creation of one SQLite database, or of one experiment, is a race condition in MLflow."""
    create_directory(root)
    return FileLock(root / "mlflow.lock")


def _create_database(path: Path) -> None:
    """Create the schema in a temporary file, because a process killed during MLflow's migrations corrupts it."""
    if not path.exists():
        temporary_path = path.with_name(f"mlflow.{time.time_ns()}.partial")
        _open_client(_make_database_uri(temporary_path))
        temporary_path.replace(path)
