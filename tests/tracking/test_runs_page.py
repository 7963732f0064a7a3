"""The link that `ui` prints."""

import json
import os
import socket
from unittest.mock import Mock

from report_helpers import log_run

from lightning_rl.tracking.mlflow_client import connect_client


def test_link_opens_distinctly_named_runs_with_score_columns(cli, monkeypatch):
    log_run(1, 1, name="older")
    for seed in (1, 2):
        log_run(seed, {"train": 1, "color_hard": 2}, name="newer")
    monkeypatch.setattr(os, "execve", Mock())
    monkeypatch.setattr(socket, "create_server", Mock())
    stdout, client = cli("ui")[1], connect_client()
    experiment = client.get_experiment_by_name("newer")
    assert f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning" in stdout
    view = json.loads(experiment.tags["mlflow.sharedViewState." + stdout.partition("viewStateShareKey=")[2].strip()])
    assert view["selectedColumns"] == ["metrics.`score/color_hard/return`", "metrics.`score/train/return`"]
    assert len({run.info.run_name for run in client.search_runs([experiment.experiment_id])}) == 2
    assert f"/experiments/{client.get_experiment_by_name('older').experiment_id}/runs" in cli("ui", "older")[1]
    assert "Did you mean 'older'" in cli("ui", "oldre")[2]
