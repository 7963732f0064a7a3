"""Runs during an outage of the tracking server."""

import time

from mlflow import MlflowClient
from run_helpers import count_logged_steps, resume_silently, train_debug_run

from lightning_rl.tracking import mlflow_logger
from lightning_rl.training import tracked_run


def test_server_outage_loses_no_metrics_and_does_not_block_training(finished_run, workdir, monkeypatch, capsys):
    expected_steps, log_batch = count_logged_steps(finished_run.run), MlflowClient.log_batch
    recovery_time = time.monotonic() + 2

    def log_batch_after_recovery(*args, **kwargs):
        if time.monotonic() < recovery_time:
            raise ConnectionError
        return log_batch(*args, **kwargs)

    monkeypatch.setattr(mlflow_logger, "UPLOAD_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(MlflowClient, "log_batch", log_batch_after_recovery)
    assert count_logged_steps(train_debug_run("dqn").run) == expected_steps

    recovery_time = float("inf")
    monkeypatch.setattr(tracked_run, "FLUSH_TIMEOUT_SECONDS", 0)
    run_id = train_debug_run("dqn").run
    assert not count_logged_steps(run_id)
    assert f"timed out after 0 s. Run `lightning-rl resume {run_id}`" in capsys.readouterr().err
    recovery_time = 0
    assert count_logged_steps(resume_silently(run_id).run) == expected_steps
