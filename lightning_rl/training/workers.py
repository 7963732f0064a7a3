"""Divide a rank's cores between torch's threads and the worker processes that step its environments."""

from lightning_rl.config import RunSettings
from lightning_rl.envs.placement import choose_worker_count, is_rendering_slow, make_host_pool
from lightning_rl.envs.pool import HostPool

_CORES_PER_WORKER_ON_CPU = 4  # rendering is about a quarter of the work of a pixel run


def choose_thread_count(run: RunSettings, core_count: int, on_gpu: bool) -> int:
    """Return the default of `threads`. It ignores `num_workers`, because the thread count affects rounding.

    Args:
        run: The run's settings.
        core_count: The cores of one rank.
        on_gpu: Whether the updates run on a GPU.
    """
    if not (run.overlap_collection and is_rendering_slow(run.make_env_config(), run.frames)):
        return core_count
    worker_count = choose_worker_count(core_count, 1, run.rank_env_count)
    return core_count - min(worker_count, core_count if on_gpu else max(1, core_count // _CORES_PER_WORKER_ON_CPU))


def make_run_pool(run: RunSettings, core_count: int) -> HostPool:
    """Return the pool for the resolved settings `run`, on a rank that has `core_count` cores."""
    reserved_core_count = (run.threads or 1) if run.overlap_collection else 0
    worker_count = choose_worker_count(core_count, reserved_core_count, run.rank_env_count)
    request = run.make_placement_request(run.frames, run.rank_env_count, worker_count)
    return make_host_pool(run.make_env_config(), request)
