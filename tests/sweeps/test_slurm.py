import pickle
import subprocess
import sys
from unittest.mock import Mock

import pytest

from lightning_rl.storage.run_directory import list_run_directories
from lightning_rl.storage.sweep_manifest import get_sweep_directory
from lightning_rl.sweeps import job, slurm
from lightning_rl.sweeps.job import JobResult, is_finished
from lightning_rl.sweeps.keys import find_started_runs
from lightning_rl.sweeps.spec import read_study
from lightning_rl.tracking.mlflow_client import connect_client

OVERRIDES = ("algo=dqn", "preset=debug", "save_video=false", "log_model=false", "name=study")


@pytest.mark.slow
def test_job_completes_on_local_submitit_executor(workdir):
    study = read_study(None, [*OVERRIDES, "slurm.partition=any", "slurm.cpus=1"])
    ((run, result),) = slurm.run_jobs(study.runs, study.slurm, get_sweep_directory("study"), cluster="local")
    assert result == JobResult(list_run_directories()[0].read_result().scores)
    assert is_finished(run, find_started_runs()[run.key], connect_client())


def test_sbatch_receives_settings_and_its_error_is_reported(cli, workdir, monkeypatch):
    monkeypatch.setenv("PATH", str(workdir))
    status, _, stderr = cli("sweep", *OVERRIDES, "--slurm")
    assert status == 2 and "no sbatch" in stderr
    for command in ("sbatch", "srun"):
        (workdir / command).write_text('#!/bin/sh\necho "rejected: $SLURM_CONF" >&2\n/bin/cat "$1" >&2\nexit 1\n')
        (workdir / command).chmod(0o755)
    monkeypatch.setenv("SLURM_CONF", "custom.conf")
    slurm_overrides = ("slurm.partition=large", "slurm.gpus=1", "slurm.array_parallelism=2")
    status, _, stderr = cli("sweep", *OVERRIDES, "seed=[1,2,3]", *slurm_overrides, "--slurm")
    assert status == 2 and "rejected: custom.conf" in stderr
    assert "--partition=large" in stderr and "--gpus-per-node=1" in stderr and "--array=0-2%2" in stderr


def test_checkpoint_hook_requeues_the_same_run(monkeypatch):
    monkeypatch.setattr(job, "run_job", run_job := Mock())
    submission = slurm._RequeueableJob().checkpoint(pickle.dumps("planned run"))
    requeued = pickle.loads(pickle.dumps(submission))
    assert isinstance(requeued.function, slurm._RequeueableJob)  # so that it can be requeued again
    assert requeued.result() is run_job.return_value
    run_job.assert_called_once_with("planned run")


def test_job_is_unpickled_without_importing_torch():
    script = "import sys, lightning_rl.sweeps.slurm; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
