"""Convert between a run's components and its checkpoint."""

import time
from typing import Any

from lightning_rl.errors import UsageError
from lightning_rl.methods.checkpointing import make_checkpoint_entries
from lightning_rl.storage.checkpoint import Checkpoint, RankState
from lightning_rl.storage.run_directory import RunDirectory
from lightning_rl.storage.serialization import is_loadable
from lightning_rl.training.builder import TrainingComponents
from lightning_rl.training.checks import check_resumed_budget
from lightning_rl.training.tracked_run import TrackedRun


def make_checkpoint(
    components: TrainingComponents,
    tracked_run: TrackedRun,
    start_time: float,
    content: dict[str, Any],
    rank_states: list[RankState],
) -> dict[str, Any]:
    """Add the state of a stored run to a Trainer's checkpoint.

    Args:
        components: The components of rank 0.
        tracked_run: Provides the run's record and its logged metrics.
        start_time: The `time.perf_counter()` value at which training started, minus the training time before a resume.
        content: The Trainer's checkpoint, without the dataset's state.
        rank_states: The state of each rank.

    Raises:
        UsageError: A user's callback or method added a value that would make the checkpoint unreadable.
    """
    if "summary" not in content:  # a subclass's `on_save_checkpoint` did not call `super()`
        content = content | make_checkpoint_entries(components.method)
    _check_loadable(content)
    return content | {
        "hyper_parameters": components.config.to_dict(),
        "summary": content["summary"]
        | {"run": tracked_run.logger.run_id, "train_seconds": time.perf_counter() - start_time},
        "record": vars(tracked_run.record),
        "metric_points": list(tracked_run.logger.metric_points),
        "ranks": [vars(state) for state in rank_states],
        "stopped_early": components.stream.schedule.stopped_early,
    }


def restore_rank_state(
    components: TrainingComponents, checkpoint: Checkpoint, directory: RunDirectory, rank: int, continues_training: bool
) -> None:
    """Restore one rank's dataset, replay buffer and random number generators.

    Args:
        components: Components that were built from `checkpoint`.
        checkpoint: The run's checkpoint.
        directory: The directory that contains the replay files.
        rank: This process's global rank.
        continues_training: Whether a run that stopped early trains further, instead of remaining finished.

    Raises:
        UsageError: A required replay file is missing, or the `frames` setting is too low to resume.
    """
    dataset_state, schedule = directory.read_dataset_state(checkpoint, rank), components.stream.schedule
    components.stream.load_state_dict(dataset_state)
    components.method.load_local_state_dict(checkpoint.ranks[rank].method)
    schedule.stopped_early = checkpoint.stopped_early and not continues_training
    check_resumed_budget(schedule, has_replay=dataset_state["experience"] is not None)


def _check_loadable(content: dict[str, Any]) -> None:
    for key, value in [*content["callbacks"].items(), *content.items()]:
        if not is_loadable(value):
            raise UsageError(
                f"The checkpoint entry '{key}' does not load with weights_only=True. `state_dict` and "
                "`on_save_checkpoint` may store only tensors, and Python's numbers, strings, lists and dictionaries."
            )
