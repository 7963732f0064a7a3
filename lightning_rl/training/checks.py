"""Check a run's frame budget and memory requirement before it starts."""

import gc
import logging
import math

import torch

from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.data.schedule import TrainingSchedule
from lightning_rl.errors import UsageError
from lightning_rl.runtime.resources import get_free_memory

logger = logging.getLogger(__name__)

ENTRY_OVERHEAD_BYTES = 48  # the neighbor indices, reward and priority of one replay buffer entry
SUGGESTED_MEMORY_FRACTION = 0.8


def check_frame_budget(schedule: TrainingSchedule) -> None:
    """Raise `UsageError` if any phase of `schedule` ends before its first update."""
    budget = schedule.budget
    for index, (phase, (start, end)) in enumerate(zip(schedule.phases, schedule.planned_spans, strict=True)):
        warmup_frames = budget.warmup_frames if index == 0 or not schedule.reuses_replay_buffer(index) else 0
        required_steps = budget.count_vector_steps(warmup_frames) + schedule.count_iteration_vector_steps(phase)
        if end - start < required_steps:
            min_frames = math.ceil((required_steps + 1) * budget.frames_per_vector_step / phase.frame_fraction)
            raise UsageError(
                f"frames={budget.frames} ends phase '{phase.name}' before its first update (warm-up takes "
                f"{warmup_frames} frames). Set frames to at least {min_frames}, or reduce warmup_frames."
            )


def check_resumed_budget(schedule: TrainingSchedule, has_replay: bool) -> None:
    """Raise `UsageError` if a resumed run's `frames` is below its frame count, or too low to make an update.

    Args:
        schedule: The restored schedule.
        has_replay: Whether the checkpoint includes the replay buffer. If it must be refilled, a warning is logged.
    """
    budget, step_count, last_step = schedule.budget, schedule.vector_step_count, schedule.phase_ends[-1]
    if step_count > last_step:
        raise UsageError(
            f"frames can only increase on resume: got frames={budget.frames}, but the run has collected "
            f"{schedule.frames} frames."
        )
    # A phase that has not started fills a new replay buffer in any case.
    has_phase_started = step_count > schedule.planned_spans[schedule.position.phase_index][0]
    if has_replay or schedule.is_finished or not has_phase_started:
        return
    required_steps = step_count + schedule.warmup_vector_steps + schedule.count_iteration_vector_steps(schedule.phase)
    if last_step < required_steps:
        raise UsageError(
            f"The finished run kept no replay buffer, and frames={budget.frames} ends before it is refilled. "
            f"Set frames to at least {required_steps * budget.frames_per_vector_step}."
        )
    logger.warning("The finished run kept no replay buffer, so it is refilled before updates resume.")


def estimate_replay_bytes(dataset: EnvironmentDataset) -> int:
    """Return the peak size of the replay buffer of `dataset` over the current and the following phases."""
    schedule = dataset.schedule
    return max(
        _estimate_entry_bytes(dataset, index) * schedule.compute_buffer_capacity(index)
        for index in range(schedule.position.phase_index, len(schedule.phases))
    )


def check_replay_memory(
    dataset: EnvironmentDataset, local_rank_count: int, on_gpu: bool, is_resumed: bool = False
) -> None:
    """Raise `UsageError` if the replay buffer exceeds the free memory.

    Args:
        dataset: This rank's dataset.
        local_rank_count: The number of ranks that share this node's host memory.
        on_gpu: Whether the buffer is allocated in GPU memory.
        is_resumed: Whether the run has a checkpoint. If not, the error suggests a `buffer_size`.
    """
    required_bytes = estimate_replay_bytes(dataset)
    if required_bytes <= _get_free_bytes(local_rank_count, on_gpu):
        return
    # The buffer of this process's previous run may be in a reference cycle, and then stays in torch's cache.
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
    if required_bytes > (free_bytes := _get_free_bytes(local_rank_count, on_gpu)):
        entry_bytes = max(_estimate_entry_bytes(dataset, index) for index in range(len(dataset.schedule.phases)))
        buffer_size = int(SUGGESTED_MEMORY_FRACTION * free_bytes / entry_bytes) * dataset.schedule.budget.shard.count
        advice = "Resume with more free memory." if is_resumed else f"Set buffer_size={buffer_size} or less."
        raise UsageError(
            f"The replay buffer requires {required_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB is free. {advice}"
        )


def _get_free_bytes(local_rank_count: int, on_gpu: bool) -> int:
    return torch.cuda.mem_get_info()[0] if on_gpu else get_free_memory() // local_rank_count


def _estimate_entry_bytes(dataset: EnvironmentDataset, phase_index: int) -> int:
    example = dataset.make_stored_example(dataset.schedule.phases[phase_index])
    return ENTRY_OVERHEAD_BYTES + sum(values.nbytes for values in example.values())
