"""The buffered MLflow logger."""

from pathlib import Path
from unittest.mock import MagicMock

from lightning_rl.tracking import mlflow_logger
from lightning_rl.tracking.mlflow_client import connect_client, create_run
from lightning_rl.tracking.mlflow_logger import BufferedMLflowLogger


def test_reopened_run_skips_stored_points_keeps_params_and_replaces_changed_scores(workdir):
    client = connect_client()
    run_id = create_run(client, "experiment", "run")
    for frames, test_return in ((10, 1.0), (20, 2.0)):
        logger = BufferedMLflowLogger(client, run_id)
        logger.start()
        logger.log_hyperparams({"frames": frames})
        for step in range(10, frames + 1, 10):
            logger.log_metrics({"loss": 1 / step}, step)
        logger.log_scores({"train": {"return": test_return, "episodes": 3, "clips": "digest"}}, frames=10)
        assert logger.close("FINISHED")

    run = client.get_run(run_id)
    assert [point.step for point in client.get_metric_history(run_id, "loss")] == [10, 20]
    assert len(client.get_metric_history(run_id, "score/train/episodes")) == 1
    assert (run.data.metrics["score/train/return"], run.data.tags["score/train/clips"]) == (2.0, "digest")
    assert run.data.params == {"frames": "10"}


def test_each_artifact_has_its_own_upload_attempts(monkeypatch):
    monkeypatch.setattr(mlflow_logger, "UPLOAD_INTERVAL_SECONDS", 0.001)
    client = MagicMock()
    client.log_artifact.__name__ = "log_artifact"
    client.log_artifact.side_effect = [*[PermissionError] * 3, ConnectionError, ConnectionError, None]
    logger = BufferedMLflowLogger(client, "run")
    logger.log_artifact(Path("rejected"))
    logger.log_artifact(Path("retried"))
    logger.start()
    assert logger.close("FINISHED", timeout_seconds=10)
    assert [call.args[1] for call in client.log_artifact.call_args_list] == ["rejected"] * 3 + ["retried"] * 3
    assert logger.rejected_requests == {"log_artifact (PermissionError)"}
