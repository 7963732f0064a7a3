"""The artifacts of a finished run."""

from unittest.mock import Mock

import pytest
import torch
from mlflow import MlflowClient
from run_helpers import get_mlflow_run, train_debug_run

from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.methods.dqn import DQN
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.tracking import mlflow_logger

pytestmark = pytest.mark.usefixtures("workdir")


def test_episodes_csv_has_released_columns():
    train_debug_run("dqn", env="toy_envs:Counter-v0", num_envs=2)
    header, first_row, *other_rows = (find_run_directory("latest").path / "episodes.csv").read_text().splitlines()
    assert header == "frames,actor,total_reward,decisions,success"
    assert first_row.startswith("6,agent,3.0,3,")  # two environments, three steps, a reward of 1 for each step
    assert 1 + len(other_rows) == 240 // 3


def test_rejected_upload_and_failed_video_do_not_fail_run(monkeypatch, capsys):
    def log_artifact(*args):
        raise OSError("413: too large")

    monkeypatch.setattr(mlflow_logger, "UPLOAD_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(MlflowClient, "log_artifact", log_artifact)
    monkeypatch.setattr(Evaluator, "record_frames", Mock(side_effect=OSError))
    monkeypatch.setattr(DQN, "update", lambda *_: {"loss (q)": torch.tensor(1.0)})
    run = get_mlflow_run(train_debug_run("dqn", save_video=True).run)
    assert (run.info.status, run.data.metrics["train/loss _q_"]) == ("FINISHED", 1)
    assert run.data.tags["missing/video"] == "OSError"
    stderr = capsys.readouterr().err
    assert "rejected log_artifact" in stderr and "no video" in stderr
