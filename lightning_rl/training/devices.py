"""Select a run's devices, and create the Lightning Trainer for them."""

import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger

from lightning_rl.config import Config, RunSettings
from lightning_rl.errors import UsageError
from lightning_rl.runtime.lightning_internals import disable_automatic_resume
from lightning_rl.runtime.process import get_core_budget
from lightning_rl.runtime.resources import get_cpu_count, has_fast_bf16
from lightning_rl.training.gpu_defaults import is_classic_control, uses_cuda_bf16_by_default
from lightning_rl.training.srun import SrunEnvironment, is_srun_task
from lightning_rl.training.strategy import UnwrappedDDPStrategy
from lightning_rl.training.workers import choose_thread_count


class ProcessLayout(NamedTuple):
    """The number of ranks on each node, and the number of nodes."""

    devices: int
    num_nodes: int


class RankInfo(NamedTuple):
    """This process's global rank, the total number of ranks, and its device."""

    global_rank: int
    world_size: int
    device: torch.device


def get_launcher_layout() -> ProcessLayout | None:
    """Return the layout that torchrun, `fabric run` or `srun` started, or None without such a launcher."""
    environment = _make_cluster_environment()
    if isinstance(environment, TorchElasticEnvironment):
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        return ProcessLayout(devices, int(os.environ["WORLD_SIZE"]) // devices)
    if isinstance(environment, SrunEnvironment):
        if "," in (task_counts := os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):  # equal counts read "2(x3)"
            raise UsageError(f"The nodes must have equal task counts, got {task_counts}. Set --ntasks-per-node.")
        num_nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
        return ProcessLayout(environment.world_size() // num_nodes, num_nodes)
    return None


def resolve_devices(config: Config) -> Config:
    """Return `config` with a concrete value for each `auto` or unset hardware setting, so that a resume repeats it.

    Raises:
        UsageError: The settings contradict the launcher, or require hardware or a compiler that is not available.
    """
    run = config.run
    devices, num_nodes = _resolve_layout(run)
    accelerator = run.accelerator
    if accelerator == "auto":
        is_cpu_requested = os.environ.get("LT_ACCELERATOR") == "cpu"  # set by `fabric run`
        prefers_cpu = is_cpu_requested or (devices * num_nodes == 1 and is_classic_control(config))
        accelerator = "cuda" if torch.cuda.is_available() and not prefers_cpu else "cpu"
    cpu_count = _count_node_cpus(devices)
    available_count, unit = (torch.cuda.device_count(), "GPUs") if accelerator == "cuda" else (cpu_count, "CPU cores")
    if devices > available_count:
        raise UsageError(f"devices={devices} on {accelerator}, but this machine has {available_count} {unit}.")
    precision = run.precision
    if precision == "auto":
        uses_bf16 = has_fast_bf16() if accelerator == "cpu" else uses_cuda_bf16_by_default(config)
        precision = "bf16" if uses_bf16 else "float32"
    if run.execution == "compiled" and not shutil.which(os.environ.get("CXX", "g++")):
        raise UsageError("execution=compiled requires a C++ compiler: install g++, or set CXX to another compiler.")
    threads = run.threads or choose_thread_count(run, count_rank_cores(devices), on_gpu=accelerator == "cuda")
    return config.replace_run(
        accelerator=accelerator, devices=devices, num_nodes=num_nodes, precision=precision, threads=threads
    )


def count_rank_cores(devices: int) -> int:
    """Return the cores that each of this node's `devices` ranks may use for its threads and workers."""
    return max(1, min(get_core_budget(), _count_node_cpus(devices) // devices))


def make_trainer(run: RunSettings, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()) -> Trainer:
    """Create a Trainer without Lightning's default callbacks and logger.

    Args:
        run: Settings that `resolve_devices` has resolved.
        callbacks: The callbacks, in call order.
        loggers: This rank's loggers.
    """
    assert run.devices is not None and run.num_nodes is not None
    trainer = Trainer(
        accelerator=run.accelerator,
        devices=run.devices,
        num_nodes=run.num_nodes,
        strategy=UnwrappedDDPStrategy() if run.world_size > 1 else "auto",
        plugins=[_make_cluster_environment()],
        callbacks=list(callbacks),
        logger=list(loggers) or False,
        max_epochs=1,
        log_every_n_steps=1,
        # Lightning rejects a callback of a disabled kind, and adds its own if an enabled kind is absent.
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    disable_automatic_resume(trainer)
    return trainer


def get_rank_info(run: RunSettings) -> RankInfo:
    """Return the rank and device that Lightning assigns to this process under the resolved settings `run`.

    The callbacks depend on the rank, and a Trainer takes them in its constructor, so this queries a temporary Trainer.
    Constructing one starts no processes.
    """
    trainer = make_trainer(run)
    return RankInfo(trainer.global_rank, trainer.world_size, trainer.strategy.root_device)


def _make_cluster_environment() -> ClusterEnvironment:
    """Lightning's own choice takes a SLURM allocation for a launcher, and ignores `srun` in an interactive job."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return TorchElasticEnvironment()
    return SrunEnvironment() if is_srun_task() else LightningEnvironment()


def _count_node_cpus(devices: int) -> int:
    # Under srun, each task's CPU affinity includes only its own cores.
    return get_cpu_count() * (devices if is_srun_task() else 1)


def _resolve_layout(run: RunSettings) -> ProcessLayout:
    launcher_layout = get_launcher_layout()
    default = launcher_layout or ProcessLayout(1, 1)
    layout = ProcessLayout(run.devices or default.devices, run.num_nodes or default.num_nodes)
    if launcher_layout and launcher_layout != layout:
        raise UsageError(
            f"The launcher started {launcher_layout.devices} processes on each of {launcher_layout.num_nodes} nodes, "
            f"but the run has devices={layout.devices} num_nodes={layout.num_nodes}."
        )
    return layout
