import os
import shutil
import signal
import subprocess
import sys
import threading
from unittest.mock import Mock

import psutil
import pytest
from mlflow import MlflowClient
from process_helpers import wait_until

import lightning_rl
from lightning_rl.reports.loading import read_results
from lightning_rl.storage.records import RunRecord
from lightning_rl.storage.run_directory import create_run_directory, list_run_directories
from lightning_rl.storage.sweep_manifest import KEY_TAG
from lightning_rl.sweeps.spec import read_study
from lightning_rl.tracking.mlflow_client import connect_client, create_run, get_store_name

SWEEP_COMMAND = ("sweep", "algo=dqn", "preset=debug", "save_video=false", "log_model=false", "name=study")
FAULTY_ENVS_SOURCE = """
import os, signal, time
from pathlib import Path
import gymnasium, toy_envs

class CrashingEnv(toy_envs.CounterEnv):
    def step(self, action):
        os.kill(os.getpid(), signal.SIGKILL)

class SlowEnv(toy_envs.CounterEnv):
    def step(self, action):
        if self.total_steps > 100 and Path("delay_enabled").exists():
            Path("delay_started").touch()
            time.sleep(0.2)
        return super().step(action)

gymnasium.register("Crashing-v0", CrashingEnv)
gymnasium.register("Slow-v0", SlowEnv)
"""


@pytest.fixture
def faulty_envs(workdir):
    (workdir / "faulty_envs.py").write_text(FAULTY_ENVS_SOURCE)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_sweep_continues_after_failures_and_retries_them(cli, faulty_envs, workdir, monkeypatch):
    command = (*SWEEP_COMMAND, "--workers", 2)
    status, stdout, _ = cli(*command, "env=[faulty_envs:Crashing-v0,toy_envs:Raising-v0,CartPole-v1]")
    assert status == 1 and "2 of 3 runs failed" in stdout
    assert "killed by SIGKILL" in stdout and "simulator connection lost" in stdout
    results = read_results("study")
    assert [run.env for run in results.runs] == ["CartPole-v1"]
    assert [run.state for run in results.excluded_runs] == ["failed", "failed"]

    monkeypatch.setenv("TOY_DISABLE_FAULT", "1")
    (result_path,) = workdir.glob("mlruns/runs/*/result.json")
    modification_time = result_path.stat().st_mtime_ns
    status, stdout, _ = cli(*command, "env=[toy_envs:Raising-v0,CartPole-v1]")
    assert status == 0 and "2 runs, 1 already finished" in stdout
    # Crashing-v0 crashes in its probe, before it has a run directory.
    assert len(list_run_directories()) == 2 and result_path.stat().st_mtime_ns == modification_time
    assert cli("report", "study")[0] == 0
    figure_names = {path.stem for path in (workdir / "report/figures").iterdir()}
    assert figure_names >= {"best_test_return", "training_return", "episode_lengths", "optimal_actions"}


def test_evaluation_settings_do_not_retrain_and_incomplete_upload_is_pending(cli, monkeypatch):
    cli(*SWEEP_COMMAND)
    checkpoint_path = list_run_directories()[0].checkpoint_path
    modification_time = checkpoint_path.stat().st_mtime_ns
    assert cli(*SWEEP_COMMAND, "episodes=3")[0] == 0
    (directory,) = list_run_directories()
    result = directory.read_result()
    assert checkpoint_path.stat().st_mtime_ns == modification_time and result.scores["train"]["episodes"] == 3
    assert read_results("study").methods == ["dqn episodes=2", "dqn episodes=3"]
    with monkeypatch.context() as patch:
        patch.setattr("lightning_rl.training.checks.get_free_memory", lambda: 0)
        assert cli(*SWEEP_COMMAND, "episodes=4", "--dry-run")[0] == 0
        assert "replay buffer requires" in cli(*SWEEP_COMMAND, "episodes=4", "seed=[1,2]", "--dry-run")[2]
    connect_client().update_run(result.run, "RUNNING")
    assert "0 already finished" in cli(*SWEEP_COMMAND, "episodes=3", "--dry-run")[1]
    for method_name in ("get_run", "get_experiment_by_name"):
        monkeypatch.setattr(MlflowClient, method_name, Mock(side_effect=ConnectionError("user:hunter2@tracking")))
        status, _, stderr = cli(*SWEEP_COMMAND, "episodes=3", "--dry-run")
        assert status == 2 and "hunter2" not in stderr


def test_study_with_local_runs_is_rejected_in_another_store(cli, workdir, monkeypatch, empty_database):
    (planned_run,) = read_study(None, SWEEP_COMMAND[1:]).runs
    run_id = create_run(connect_client(), "study", "run")
    record = RunRecord(0.0, 1, planned_run.config.to_dict(), {KEY_TAG: planned_run.key}, run_id, get_store_name())
    create_run_directory(run_id).write_record(record)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_database, workdir / 'server.db')}")
    status, _, stderr = cli(*SWEEP_COMMAND, "--dry-run")
    assert status == 2 and f"has runs in {workdir / 'mlruns'}" in stderr
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workdir}/mlruns/mlflow.db")
    assert cli(*SWEEP_COMMAND, "--dry-run")[0] == 0


@pytest.mark.slow
def test_sigkill_terminates_workers_and_resume_is_bit_exact(cli, faulty_envs, workdir):
    command = [*SWEEP_COMMAND, "env=faulty_envs:Slow-v0", "checkpoint_seconds=0"]
    (workdir / "delay_enabled").touch()
    with subprocess.Popen([sys.executable, "-m", "lightning_rl", *command]) as process:
        try:
            wait_until(lambda: (workdir / "delay_started").exists() or process.poll() is not None)
            child_processes = psutil.Process(process.pid).children(recursive=True)
            assert "locked by another sweep" in cli(*command)[1]
        finally:
            process.kill()
    wait_until(lambda: all(map(has_exited, child_processes)), timeout_seconds=20)
    (directory,) = list_run_directories()
    assert directory.checkpoint_path.exists() and directory.read_result() is None

    (workdir / "delay_enabled").unlink()
    assert cli(*command)[0] == 0
    (directory,) = list_run_directories()
    expected = lightning_rl.train(
        algo="dqn", env="faulty_envs:Slow-v0", preset="debug", save_video=False, log_model=False, progress=False
    )
    assert directory.read_result().weights_sha256 == expected.weights_sha256
    assert not read_results("study").excluded_runs


def test_sigterm_checkpoints_active_runs(cli, faulty_envs, workdir):
    def send_sigterm_during_training():
        wait_until((workdir / "delay_started").exists)
        os.kill(os.getpid(), signal.SIGTERM)

    (workdir / "delay_enabled").touch()
    threading.Thread(target=send_sigterm_during_training, daemon=True).start()
    assert cli(*SWEEP_COMMAND, "env=faulty_envs:Slow-v0")[0] == 128 + signal.SIGTERM
    assert list_run_directories()[0].checkpoint_path.exists()
    assert [run.state for run in read_results("study").excluded_runs] == ["stopped"]
