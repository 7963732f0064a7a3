"""A Lightning logger that uploads from a background thread, so a slow or unreachable server never blocks training."""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from lightning_rl.tracking.mlflow_client import find_storage_failure

MetricPoint = tuple[str, float, int, int]  # key, value, timestamp in milliseconds, frames

UPLOAD_INTERVAL_SECONDS = 2.0
FLUSH_TIMEOUT_SECONDS = 30.0  # how long a finished run retries an unreachable server
MAX_ARTIFACT_UPLOAD_ATTEMPTS = 3  # for each artifact, counted only while the server responds to other requests

# MLflow's limits.
MAX_METRICS_PER_REQUEST = 1000
MAX_KEY_LENGTH = 250
MAX_PARAM_LENGTH = 6000
MAX_TAG_LENGTH = 5000
INVALID_KEY_CHARACTERS = re.compile(r"[^\w\-. :/]|/(?=/)")


def flatten_scores(scores: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the entries of each mode in `scores` under their logged names, `score/MODE/NAME`."""
    return {f"score/{mode}/{name}": value for mode, score in scores.items() for name, value in score.items()}


class BufferedMLflowLogger(Logger):
    """A Lightning logger for one MLflow run. The step of each metric is a frame count.

    Args:
        client: The MLflow client.
        run_id: An existing run in the store of `client`.

    Attributes:
        metric_points: Every logged point. Checkpoints store this list, so a resumed run uploads the points that the
            server is missing, without duplicates.
        was_finished: Whether the run's status was FINISHED when the logger was created.
        stored_tags: The run's tags when the logger was created.
        rejected_requests: Descriptions of the requests that failed permanently and were dropped.
        storage_failure: The disk or database error that caused the latest failed request, if any.
    """

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        super().__init__()
        self.client, self.run_id = client, run_id
        run = client.get_run(run_id)
        self.metric_points: list[MetricPoint] = []
        self.was_finished = run.info.status == "FINISHED"
        self.stored_tags: dict[str, str] = run.data.tags
        self.rejected_requests: set[str] = set()
        self.storage_failure: str | None = None
        self._stored_values = run.data.metrics
        self._stored_steps = {
            (key, metric.step) for key in run.data.metrics for metric in client.get_metric_history(run_id, key)
        }
        self._has_params = bool(run.data.params)
        self._uploaded_point_count = self._failed_artifact_count = 0
        self._pending_requests: list[functools.partial] = []
        self._stop_event = threading.Event()
        self._upload_thread = threading.Thread(target=self._run_upload_loop, daemon=True)

    @property
    def name(self) -> str:
        """The logger's name in Lightning."""
        return "mlflow"

    @property
    def version(self) -> str:
        """The MLflow run id."""
        return self.run_id

    def start(self) -> None:
        """Start the upload thread. The status becomes RUNNING after the requests that were logged before."""
        self._enqueue_request(self.client.update_run, "RUNNING")
        self._upload_thread.start()

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Buffer `metrics` at the frame count `step`. Characters that MLflow rejects in a key become underscores."""
        timestamp = int(time.time() * 1000)
        self.metric_points += [
            (INVALID_KEY_CHARACTERS.sub("_", key)[:MAX_KEY_LENGTH], float(value), timestamp, step or 0)
            for key, value in metrics.items()
        ]

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Log the mapping `params`, unless the run has parameters already.

        MLflow parameters are immutable, so a resumed run keeps its initial ones. `config.yaml` has the current values.
        """
        if params and not self._has_params:
            entities = [Param(key, str(value)[:MAX_PARAM_LENGTH]) for key, value in params.items()]
            self._enqueue_request(self.client.log_batch, params=entities)
            self._has_params = True  # the Trainer calls this again, and MLflow would reject a different `frames`

    def log_tags(self, tags: Mapping[str, object]) -> None:
        """Set `tags` on the run. Values are converted to strings."""
        entities = [RunTag(key, str(value)[:MAX_TAG_LENGTH]) for key, value in tags.items()]
        self._enqueue_request(self.client.log_batch, tags=entities)

    def log_scores(self, scores: Mapping[str, Mapping[str, Any]], frames: int) -> None:
        """Log test scores as `score/MODE/NAME`: numbers as metrics, and provenance strings as tags.

        Args:
            scores: The entries of each mode.
            frames: The step of the metrics. A changed score supersedes the one stored at this step.
        """
        entries = flatten_scores(scores)
        metrics = {key: value for key, value in entries.items() if isinstance(value, int | float)}
        self._stored_steps -= {(key, frames) for key, value in metrics.items() if self._stored_values.get(key) != value}
        self.log_metrics(metrics, frames)
        self.log_tags({key: value for key, value in entries.items() if isinstance(value, str)})

    def log_artifact(self, path: Path, artifact_directory: str | None = None) -> None:
        """Upload the file or directory `path` into `artifact_directory`, by default the run's artifact root."""
        self._enqueue_request(self.client.log_artifact, str(path), artifact_directory)

    def close(self, status: str, timeout_seconds: float = 0.0) -> bool:
        """Stop the upload thread, flush the buffers and terminate the run.

        Args:
            status: The run's final MLflow status.
            timeout_seconds: How long to retry failed requests.

        Returns:
            False if requests were still pending at the timeout.
        """
        self._stop_event.set()
        self._upload_thread.join()
        self._enqueue_request(self.client.set_terminated, status)
        deadline = time.monotonic() + timeout_seconds
        while not self._flush_buffers():
            if time.monotonic() >= deadline:
                return False
            time.sleep(UPLOAD_INTERVAL_SECONDS)
        return True

    def _enqueue_request(self, client_method: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        self._pending_requests.append(functools.partial(client_method, self.run_id, *args, **kwargs))

    def _run_upload_loop(self) -> None:
        while not self._stop_event.wait(UPLOAD_INTERVAL_SECONDS):
            self._flush_buffers()

    def _flush_buffers(self) -> bool:
        """Send the metrics, then the other requests in order. Return False at the first retryable failure."""
        while points := self.metric_points[
            self._uploaded_point_count : self._uploaded_point_count + MAX_METRICS_PER_REQUEST
        ]:
            metrics = [Metric(*point) for point in points if (point[0], point[3]) not in self._stored_steps]
            if metrics and not self._send_request(
                functools.partial(self.client.log_batch, self.run_id, metrics=metrics)
            ):
                return False
            self._uploaded_point_count += len(points)
        while self._pending_requests:
            if not self._send_request(self._pending_requests[0]):
                return False
            del self._pending_requests[0]
            self._failed_artifact_count = 0
        return True

    def _send_request(self, request: functools.partial) -> bool:
        """Return False if `request` must be retried. A permanent failure is dropped, so it cannot block the queue."""
        try:
            request()
        except Exception as error:
            self.storage_failure = find_storage_failure(error)
            is_invalid = isinstance(error, MlflowException) and error.error_code == "INVALID_PARAMETER_VALUE"
            if not (is_invalid or (request.func == self.client.log_artifact and self._is_artifact_rejected())):
                return False
            self.rejected_requests.add(f"{request.func.__name__} ({self.storage_failure or type(error).__name__})")
        return True

    def _is_artifact_rejected(self) -> bool:
        """Count a failed upload if the server is reachable: size and permission errors differ by artifact store."""
        with contextlib.suppress(Exception):
            self.client.get_run(self.run_id)
            self._failed_artifact_count += 1
            return self._failed_artifact_count >= MAX_ARTIFACT_UPLOAD_ATTEMPTS
        return False
