"""The training schedule: the current position in a run, and when phases end and updates are due.

Time is counted in vector steps. In one vector step, every environment on every rank makes one agent step. The schedule
depends on the config alone, so ranks agree on it without communication. Every rank must make the same call of
`shorten_phase`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from lightning_rl.data.phase import Phase
from lightning_rl.spaces import DEFAULT_FRAME_STACK


@dataclass(frozen=True)
class Shard:
    """One rank's part of the sizes that are totals over all ranks, such as `batch_size` and `num_envs`.

    Attributes:
        index: The index of this part.
        count: The number of parts.
    """

    index: int = 0
    count: int = 1

    def divide(self, total: int) -> int:
        """Return this part of `total`, rounded up so that all parts are equal."""
        return math.ceil(total / self.count)

    def list_env_indices(self, env_count: int) -> range:
        """Return the indices that this part's `env_count` environments have among those of all parts."""
        return range(self.index * env_count, (self.index + 1) * env_count)


@dataclass(frozen=True)
class FrameBudget:
    """The size of a run.

    Attributes:
        frames: The total number of frames, over all environments and ranks.
        schedule_frames: The initial value of `frames`, which phases and schedules span even if the run is extended.
        warmup_frames: Frames collected before the first update of a replay buffer.
        frames_per_vector_step: Frames in one vector step, over all environments and ranks.
        buffer_size: The maximum capacity of the replay buffers, which `shard` divides.
        warmup_gradient_steps: Additional updates made when warm-up ends.
        frame_stack: Entries of the replay buffer that one observation spans.
        shard: This rank's part of `buffer_size`, and of each phase's `batch_size` and `update_every`.
    """

    frames: int
    schedule_frames: int
    warmup_frames: int
    frames_per_vector_step: int
    buffer_size: int
    warmup_gradient_steps: int = 0
    frame_stack: int = DEFAULT_FRAME_STACK
    shard: Shard = Shard()

    def count_vector_steps(self, frames: float) -> int:
        """Return the number of vector steps needed to collect `frames` frames."""
        return math.ceil(round(frames / self.frames_per_vector_step, 6))


@dataclass
class TrainingPosition:
    """The part of the schedule's state that a method reads. Only `TrainingSchedule` modifies it.

    Attributes:
        phase_index: The index of the current phase.
        update_count: Updates made so far.
        progress: The completed fraction of the run at the start of this iteration, in [0, 1].
        phase_progress: The same for the current phase.
        warmup_gradient_steps: The number of updates that are made at once when the run's first warm-up ends.
        shard: This rank's part of the sizes that are totals over all ranks.
    """

    phase_index: int = 0
    update_count: int = 0
    progress: float = 0.0
    phase_progress: float = 0.0
    warmup_gradient_steps: int = 0
    shard: Shard = Shard()


class TrainingSchedule:
    """Owns the training position, and derives from it what happens next.

    Args:
        phases: The method's phases, in order.
        budget: The size of the run.
        env_count: The number of environments on this rank.

    Attributes:
        total_env_count: The number of environments in all shards.
        planned_spans: Each phase's first vector step and its exclusive end under `budget.schedule_frames`.
        phase_ends: Each phase's exclusive end. Extending a run moves only the last one.
        learning_starts: The vector step at which the current replay buffer's warm-up ends.
        stopped_early: Whether a callback or `reward_threshold` has finished a stored run before its last frame.
    """

    def __init__(self, phases: Sequence[Phase], budget: FrameBudget, env_count: int) -> None:
        self.phases, self.budget, self.env_count = phases, budget, env_count
        self.total_env_count = env_count * budget.shard.count
        fractions = accumulate(phase.frame_fraction for phase in phases)
        planned_ends = [budget.count_vector_steps(budget.schedule_frames * fraction) for fraction in fractions]
        self.planned_spans = list(zip([0, *planned_ends], planned_ends, strict=False))
        self.phase_ends = [*planned_ends[:-1], budget.count_vector_steps(budget.frames)]
        self.warmup_vector_steps = budget.count_vector_steps(budget.warmup_frames)
        self.position = TrainingPosition(warmup_gradient_steps=budget.warmup_gradient_steps, shard=budget.shard)
        self.vector_step_count = 0
        self.learning_starts = 0
        self.stopped_early = False
        self._early_phase_ends: dict[int, int] = {}  # by phase index

    @property
    def phase(self) -> Phase:
        """The current phase."""
        return self.phases[self.position.phase_index]

    @property
    def frames(self) -> int:
        """Frames collected so far, over all ranks."""
        return self.vector_step_count * self.budget.frames_per_vector_step

    @property
    def agent_step_count(self) -> int:
        """Agent steps made so far, in all shards."""
        return self.vector_step_count * self.total_env_count

    @property
    def is_warming_up(self) -> bool:
        """Whether actions are still random. This holds only at the start of the run."""
        return self.vector_step_count < self.warmup_vector_steps

    @property
    def is_phase_finished(self) -> bool:
        """Whether the current phase has used its frames."""
        return self.vector_step_count >= self.phase_ends[self.position.phase_index]

    @property
    def is_finished(self) -> bool:
        """Whether the run has used its frames, or was stopped early."""
        return self.vector_step_count >= self.phase_ends[-1] or self.stopped_early

    @property
    def can_shorten_phase(self) -> bool:
        """Whether the current phase has `can_end_early`, and still has its planned length."""
        return self.phase.can_end_early and self.position.phase_index not in self._early_phase_ends

    def count_iteration_vector_steps(self, phase: Phase) -> int:
        """Return the number of vector steps in a full iteration of `phase`."""
        return math.ceil(phase.update_every / self.total_env_count)

    def count_remaining_iterations(self, first_vector_step: int | None = None) -> list[int]:
        """Return each phase's number of iterations from `first_vector_step` on; by default, from the current one."""
        first = self.vector_step_count if first_vector_step is None else first_vector_step
        return [
            math.ceil(max(0, end - max(start, first)) / self.count_iteration_vector_steps(phase))
            for phase, (start, _), end in zip(self.phases, self.planned_spans, self.phase_ends, strict=True)
        ]

    def count_due_updates(self) -> int:
        """Return the number of updates due since `learning_starts`. Only differences within a phase are meaningful."""
        if self.vector_step_count < max(1, self.learning_starts):
            return 0
        phase, agent_steps = self.phase, (self.vector_step_count - self.learning_starts) * self.total_env_count
        return self.budget.warmup_gradient_steps + agent_steps // phase.update_every * phase.gradient_steps

    def reuses_replay_buffer(self, phase_index: int) -> bool:
        """Return whether phase `phase_index` observes only keys that the previous phase's replay buffer holds."""
        previous_phase, phase = self.phases[phase_index - 1 : phase_index + 1]
        return set(phase.observation_keys) <= set(previous_phase.observation_keys)

    def compute_buffer_capacity(self, phase_index: int) -> int:
        """Return the capacity of a replay buffer that is created at the start of phase `phase_index`.

        Up to this rank's part of `buffer_size`, it fits the rest of the run, plus one eighth for the final
        observations of episodes.
        """
        can_start_early = phase_index > 0 and self.phases[phase_index - 1].can_end_early
        earliest_start, _ = self.planned_spans[phase_index - 1 if can_start_early else phase_index]
        agent_steps = (self.phase_ends[-1] - earliest_start) * self.env_count
        min_capacity = 4 * self.env_count * (max(self.budget.frame_stack, DEFAULT_FRAME_STACK) + 1)
        return max(min_capacity, min(self.budget.shard.divide(self.budget.buffer_size), agent_steps + agent_steps // 8))

    def restart_warmup(self) -> None:
        """Delay updates by the warm-up length, because the replay buffer is empty."""
        self.learning_starts = self.vector_step_count + self.warmup_vector_steps

    def start_iteration(self) -> int:
        """Update the progress values, and return the number of vector steps in the iteration that starts now."""
        position, step = self.position, self.vector_step_count
        start, end = self.planned_spans[position.phase_index]
        position.progress = min(1.0, step / self.planned_spans[-1][1])
        position.phase_progress = min(1.0, (step - start) / max(1, end - start))
        return min(self.count_iteration_vector_steps(self.phase), self.phase_ends[position.phase_index] - step)

    def record_vector_step(self) -> None:
        """Count one vector step."""
        self.vector_step_count += 1

    def record_update(self) -> None:
        """Count one update."""
        self.position.update_count += 1

    def shorten_phase(self, end: int) -> None:
        """End the current phase, which is not the last, at the vector step `end`. The next phase starts there."""
        self._move_phase_end(self.position.phase_index, end)

    def advance_phase(self) -> None:
        """Move to the first vector step of the next phase, unless that step has passed."""
        self.position.phase_index += 1
        self.vector_step_count = max(self.vector_step_count, self.planned_spans[self.position.phase_index][0])

    def state_dict(self) -> dict[str, Any]:
        """Return the counters."""
        return {
            "vector_step_count": self.vector_step_count,
            "update_count": self.position.update_count,
            "learning_starts": self.learning_starts,
            "phase_index": self.position.phase_index,
            "early_phase_ends": dict(self._early_phase_ends),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the counters from the result of `state_dict`."""
        self.vector_step_count, self.learning_starts = state_dict["vector_step_count"], state_dict["learning_starts"]
        self.position.update_count, self.position.phase_index = state_dict["update_count"], state_dict["phase_index"]
        for phase_index, end in state_dict["early_phase_ends"].items():
            self._move_phase_end(phase_index, end)

    def _move_phase_end(self, phase_index: int, end: int) -> None:
        (start, _), (_, next_end) = self.planned_spans[phase_index : phase_index + 2]
        self.planned_spans[phase_index : phase_index + 2] = (start, end), (end, next_end)
        self._early_phase_ends[phase_index] = self.phase_ends[phase_index] = end
