"""Validate a study's configs before any run starts, and size the worker pool from their resource requirements."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from lightning_rl.envs.factory import is_builtin_env
from lightning_rl.errors import UsageError
from lightning_rl.sweeps.keys import hash_settings
from lightning_rl.sweeps.spec import PlannedRun
from lightning_rl.training.builder import build_components
from lightning_rl.training.checks import estimate_replay_bytes
from lightning_rl.training.devices import resolve_devices

WORKER_OVERHEAD_BYTES = 1.5e9  # libraries, simulators and activations
USABLE_MEMORY_FRACTION = 0.9
_PLACEHOLDER_BUFFER_SIZE = 10_000


@dataclass(frozen=True)
class ResourceRequirements:
    """The maximum of each resource over a study's runs."""

    replay_bytes: int
    thread_count: int
    uses_gpu: bool


def validate_runs(runs: Sequence[PlannedRun], trained_keys: Collection[str], use_slurm: bool) -> ResourceRequirements:
    """Build the training components for one seed of each config, and return their resource requirements.

    Args:
        runs: The runs to validate.
        trained_keys: The keys of the runs that only need evaluation, and so no replay buffer.
        use_slurm: Skip the device and memory checks, because this machine's hardware is not the cluster's.

    Raises:
        UsageError: A config is invalid. The message starts with the label of its first run.
    """
    replay_bytes, thread_count, uses_gpu = 0, 1, False
    first_seed_runs = {
        (hash_settings(run.config.to_dict(), ["seed"]), run.key not in trained_keys): run for run in reversed(runs)
    }
    for (_, will_train), run in first_seed_runs.items():
        config = run.config.replace_explicit_names(())  # a study's setting may apply to only some of its runs
        thread_count = max(thread_count, (config.run.threads or 1) + (config.run.num_workers or 0))
        config = config.replace_run(num_workers=0)  # nothing is stepped here
        if not is_builtin_env(config.run.make_env_config()):
            # Probing steps the environment, and a crash in this process would end the sweep. Each job probes its own.
            config = config.replace_run(env_isolation="exclusive", num_envs=1)
        if use_slurm:
            config = config.replace_run(accelerator="cpu", buffer_size=_PLACEHOLDER_BUFFER_SIZE)
        try:
            config = resolve_devices(config)
            with (
                torch.random.fork_rng(devices=[]),
                contextlib.closing(build_components(config, will_train=will_train)) as components,
            ):
                if will_train:
                    replay_bytes = max(replay_bytes, estimate_replay_bytes(components.stream))
        except UsageError as error:
            raise UsageError(f"{run.label}: {error} No run was started.") from error
        uses_gpu = uses_gpu or config.run.accelerator == "cuda"
    return ResourceRequirements(replay_bytes, thread_count, uses_gpu)


def compute_worker_count(requirements: ResourceRequirements, cpu_count: int, free_bytes: int, gpu_count: int) -> int:
    """Return how many runs with `requirements` fit concurrently in the cores, memory and GPUs; at least 1."""
    worker_bytes = requirements.replay_bytes + WORKER_OVERHEAD_BYTES
    limits = [cpu_count // requirements.thread_count, int(USABLE_MEMORY_FRACTION * free_bytes / worker_bytes)]
    if requirements.uses_gpu:
        limits.append(gpu_count)
    return max(1, min(limits))
