"""A resumed run continues in the tracking store in which it started."""

import shutil
from pathlib import Path

import pytest
from run_helpers import get_mlflow_run, resume_silently, train_debug_run

from lightning_rl import UsageError
from lightning_rl.storage.run_directory import find_run_directory

pytestmark = pytest.mark.usefixtures("workdir")


def test_resume_from_another_directory_continues_the_mlflow_run(finished_run, workdir, monkeypatch):
    run_id, directory = finished_run.run, find_run_directory("latest")
    (workdir / "other").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("other")
        assert resume_silently(directory.path, episodes=1).run == run_id
        assert not Path("mlruns").exists()
    assert get_mlflow_run(run_id).data.metrics["score/train/episodes"] == 1


def test_resume_without_the_tracking_uri_names_it_and_changes_nothing(workdir, monkeypatch, empty_database):
    tracking_uri = f"sqlite:///{shutil.copy(empty_database, workdir / 'server.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    run_id, directory = train_debug_run("dqn").run, find_run_directory("latest")
    record = directory.read_record()
    for other_uri in ("", f"sqlite:///{workdir}/mlruns/mlflow.db"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", other_uri)
        with pytest.raises(UsageError, match=f"is tracked at {tracking_uri}"):
            resume_silently()
    assert directory.read_record() == record
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    assert resume_silently().run == run_id
