"""What a resume checks and records, depending on whether it trains."""

import pytest
from run_helpers import get_mlflow_run, resume_silently

from lightning_rl import UsageError
from lightning_rl.reports.loading import read_results
from lightning_rl.tracking.mlflow_client import connect_client
from lightning_rl.training import builder, checks


def read_setting_by_frames(name):
    return {run.frames: run.settings[name] for run in read_results("lightning-rl").runs}


def test_changed_precision_separates_only_the_results_that_train_with_it(finished_run):
    precision = get_mlflow_run(finished_run.run).data.params["precision"]
    new_precision = "bf16" if precision == "float32" else "float32"
    resume_silently(precision=new_precision)
    assert read_results("lightning-rl").methods == ["dqn"]
    resume_silently(frames=280)
    assert read_setting_by_frames("precision") == {240: precision, 280: f"{precision} then {new_precision}"}


def test_resume_keeps_overlay_and_versions_of_finished_result(finished_run, monkeypatch):
    for key in ("overlay", "version/torch"):
        connect_client().set_tag(finished_run.run, key, "initial")
    monkeypatch.setattr(builder, "load_all_assets", lambda *arguments: {"overlay": "new"})
    resume_silently()
    resume_silently(frames=280)
    assert read_setting_by_frames("overlay") == {240: "initial", 280: "initial then new"}
    assert get_mlflow_run(finished_run.run).data.tags["version/torch"] == "initial"


def test_replay_memory_is_required_only_for_training(finished_run, monkeypatch):
    monkeypatch.setattr(checks, "get_free_memory", lambda: 0)
    assert resume_silently(episodes=1).scores["train"]["episodes"] == 1
    with pytest.raises(UsageError, match="Resume with more free memory"):
        resume_silently(frames=280)
