"""Device selection and rank assignment."""

import dataclasses
import os

import pytest
import torch
from helpers import make_debug_config
from run_helpers import train_debug_run

from lightning_rl import UsageError
from lightning_rl.config import resolve_config
from lightning_rl.training.builder import build_components
from lightning_rl.training.checks import check_replay_memory
from lightning_rl.training.devices import RankInfo, get_launcher_layout, get_rank_info, make_trainer, resolve_devices


def set_step_variables(monkeypatch, **variables):
    """Set the variables of the second task of `srun -n 2`."""
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NODELIST": "node7"}
    for name, value in (step | {"SLURM_PROCID": "1", "SLURM_LOCALID": "1", "SLURM_NODEID": "0"} | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("lightning.pytorch.utilities.rank_zero.rank_zero_only.rank", 0)  # restored after the test


def test_launcher_layout_is_default_and_conflicting_setting_is_rejected(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "6")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "3")
    run = resolve_devices(resolve_config({"algo": "dqn", "accelerator": "cpu"})).run
    assert (run.devices, run.num_nodes) == (2, 3)
    with pytest.raises(UsageError, match="launcher started 2 processes"):
        resolve_devices(resolve_config({"algo": "dqn", "devices": 1}))


def test_slurm_allocation_without_srun_is_single_rank(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_JOB_NAME": "job"}.items():
        monkeypatch.setenv(name, value)
    run = resolve_devices(resolve_config({"algo": "dqn", "accelerator": "cpu"})).run
    assert get_rank_info(run) == RankInfo(global_rank=0, world_size=1, device=torch.device("cpu"))


@pytest.mark.parametrize("job_name", ["interactive", "bash", "job"])
def test_srun_tasks_are_ranks_of_one_run_without_ntasks_per_node(job_name, monkeypatch):
    set_step_variables(monkeypatch, SLURM_JOB_NAME=job_name, SLURM_NTASKS="8", SLURM_NNODES="2")  # of the allocation
    run = resolve_devices(resolve_config({"algo": "dqn", "accelerator": "cpu"})).run
    assert get_rank_info(run) == RankInfo(global_rank=1, world_size=2, device=torch.device("cpu"))
    environment = make_trainer(run).strategy.cluster_environment
    environment.validate_settings(run.devices, run.num_nodes)
    assert (environment.main_address, environment.auto_requeue) == ("node7", False)


def test_unequal_task_counts_are_rejected(monkeypatch):
    set_step_variables(monkeypatch, SLURM_STEP_TASKS_PER_NODE="2,1")
    with pytest.raises(UsageError, match="equal task counts, got 2,1"):
        resolve_devices(resolve_config({"algo": "dqn"}))


def test_command_in_the_shell_of_a_step_is_single_rank(monkeypatch):
    set_step_variables(monkeypatch, SLURM_PTY_PORT="1", SLURM_TASK_PID=str(os.getppid()))
    assert get_launcher_layout() == (2, 1)
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    assert get_launcher_layout() is None


def test_hpc_checkpoint_in_working_directory_is_ignored_in_a_slurm_job(workdir, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    (workdir / "hpc_ckpt_1.ckpt").write_text("not loadable")
    assert train_debug_run("dqn", frames=48).frames == 48


def build_rank(algo, rank=0, **overrides):
    config = resolve_config(make_debug_config(algo, accelerator="cpu", precision="float32", **overrides))
    return build_components(config, rank)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, (4, 7, 100, 24)),
        ({"devices": 2}, (2, 4, 50, 24)),
        ({"devices": 3, "num_nodes": 2}, (1, 2, 17, 24)),
        ({"devices": 2, "per_rank_sizes": True}, (4, 7, 100, 12)),
    ],
)
def test_sizes_are_divided_among_ranks_and_update_count_is_not(overrides, expected):
    dataset = build_rank("dqn", num_envs=4, batch_size=7, buffer_size=100, warmup_frames=48, **overrides).stream
    batches = [batch for iteration in dataset for batch in iteration]
    collector = dataset.collector
    assert (len(collector.envs), len(batches[0].reward), collector.replay_buffer.capacity, len(batches)) == expected
    assert dataset.frames == 240


def test_auxiliary_batch_is_divided_among_ranks(monkeypatch):
    components, batch_sizes = build_rank("soda", devices=2, auxiliary_batch_size=10, warmup_frames=0), []
    monkeypatch.setattr(components.method, "update_representation", lambda x: batch_sizes.append(len(x)) or {})
    components.method.training_step(components.stream.collect_iteration())
    assert batch_sizes == [5]


def test_episode_limits_use_environment_indices_over_all_ranks():
    dataset, env_indices = build_rank("dqn", rank=1, devices=2, num_envs=4).stream, []
    dataset.schedule.phases[0] = dataclasses.replace(dataset.schedule.phase, get_episode_frame_limit=env_indices.append)
    dataset.collect_iteration()
    assert set(env_indices) == {2, 3}


def test_memory_that_torch_has_cached_on_the_gpu_counts_as_free(monkeypatch):
    dataset, free_bytes = build_rank("dqn", devices=2).stream, [0]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_bytes[0], 10**9))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free_bytes.insert(0, cached_bytes))
    cached_bytes = 64 * 50  # an entry has 48 + 16 bytes
    with pytest.raises(UsageError, match="buffer_size=80 or less"):  # 80% of 50 entries, on each of two ranks
        check_replay_memory(dataset, 2, on_gpu=True)
    with pytest.raises(UsageError, match="Resume with more free memory"):
        check_replay_memory(dataset, 2, on_gpu=True, is_resumed=True)
    cached_bytes = 10**6
    check_replay_memory(dataset, 2, on_gpu=True)
