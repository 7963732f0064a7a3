"""Training on two CPU ranks."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import ALGOS
from process_helpers import TIMEOUT_SECONDS, fork_command, wait_until
from toy_envs import PAUSE_REQUEST_PATH, PAUSED_PATH

from lightning_rl.runtime.resources import get_cpu_count
from lightning_rl.tracking.mlflow_client import connect_client

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.skipif(get_cpu_count() < 2, reason="requires two cores")]
LIGHTNING_EXECUTABLE = Path(sys.executable).with_name("lightning")


def list_mlflow_runs():
    client = connect_client()
    return client.search_runs([client.get_experiment_by_name("lightning-rl").experiment_id])


def signal_rank_1(rank_0_pid, is_running, signal_number):
    """Send the signal while the environments pause in training, and let them continue."""
    try:
        wait_until(lambda: PAUSED_PATH.exists() or not is_running())
        (rank_1,) = psutil.Process(rank_0_pid).children()
        rank_1.send_signal(signal_number)
    finally:
        PAUSE_REQUEST_PATH.unlink()


@pytest.mark.parametrize(
    "algos",
    [
        pytest.param(["svm_rfe", "issa"], id="svm_rfe,issa"),
        pytest.param(sorted(set(ALGOS) - {"svm_rfe", "issa"}), id="others", marks=pytest.mark.slow),
    ],
)
def test_method_has_equal_weights_on_both_ranks_and_resumes_under_torchrun(algos, resnet_weights_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script_path = Path(__file__).with_name("torchrun_worker.py")
    subprocess.run(
        [*launcher, "--nproc-per-node=2", script_path, resnet_weights_path, *algos], check=True, timeout=TIMEOUT_SECONDS
    )
    reports = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)]
    for algo in algos:
        assert reports[0][algo]["episode_lengths"] != reports[1][algo]["episode_lengths"], algo
        assert len({digest for report in reports for digest in report[algo]["digests"]}) == 1, algo
    run_count = sum(len(reports[0][algo]["digests"]) for algo in algos)
    assert len(list_mlflow_runs()) == run_count + 2 and run_count > len(algos)
    assert reports[0]["extensions"]["frames"] == 96
    assert Path(reports[1]["extensions"]["best_checkpoint"]).is_file()


@pytest.mark.slow
def test_signal_to_one_rank_stops_all_ranks_and_run_resumes():
    arguments = ["run", "algo=ddqn_per", "env=toy_envs:Pausing-v0", "preset=debug", "action_repeat=1", "frames=1280"]
    arguments += ["save_video=false", "log_model=false", "--devices", "2", "--accelerator", "cpu"]
    PAUSE_REQUEST_PATH.touch()
    with subprocess.Popen([LIGHTNING_EXECUTABLE, *arguments]) as rank_0:
        signal_rank_1(rank_0.pid, lambda: rank_0.poll() is None, signal.SIGTERM)
    assert rank_0.returncode == 143

    PAUSED_PATH.unlink()
    PAUSE_REQUEST_PATH.touch()
    with fork_command("resume", "latest") as rank_0:
        signal_rank_1(rank_0.pid, rank_0.is_alive, signal.SIGKILL)
        wait_until(lambda: not rank_0.is_alive(), timeout_seconds=30)
    assert rank_0.exitcode != 0

    with fork_command("resume", "latest", "--json") as rank_0:
        pass
    result = json.loads(Path("stdout.txt").read_text())
    assert (rank_0.exitcode, result["world_size"], result["frames"]) == (0, 2, 1280)
    assert [run.info.status for run in list_mlflow_runs()] == ["FINISHED"]
