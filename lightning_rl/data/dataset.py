"""The environment-backed IterableDataset that a Trainer iterates over."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.collector import MAX_TRAINING_SEED, Collector, Environments, EpisodeRecord
from lightning_rl.data.phase import EpisodePosition, Phase
from lightning_rl.data.replay.buffer import ReplayBuffer
from lightning_rl.data.schedule import FrameBudget, TrainingPosition, TrainingSchedule
from lightning_rl.errors import UsageError


class Agent(Protocol):
    """The members of `methods.base.Method` that the dataset uses."""

    @property
    def phases(self) -> Sequence[Phase]: ...

    @property
    def device(self) -> torch.device: ...

    def autocast(self) -> AbstractContextManager: ...

    def explore(self, obs: Observations) -> Tensor: ...

    def make_replay(self, capacity: int, rng: np.random.Generator) -> ReplayBuffer: ...

    def bind_position(self, position: TrainingPosition) -> None: ...

    def enter_phase(self, index: int) -> None: ...


class EnvironmentDataset(IterableDataset):
    """Yields one item for each iteration: the batches that are due after the iteration's vector steps.

    An item samples its batches lazily, so each batch reflects the priorities that the previous update set.

    Args:
        agent: The method that acts and learns.
        envs: This rank's training environments.
        budget: The size of the run.
        rng: The generator of episode seeds and replay samples.
        overlap_collection: Whether an iteration's last vector step is stored after its batches instead of before them,
            so that worker processes can make it during the updates.
        seed_limit: The exclusive upper bound of episode seeds.
    """

    def __init__(
        self,
        agent: Agent,
        envs: Environments,
        budget: FrameBudget,
        rng: np.random.Generator,
        overlap_collection: bool = False,
        seed_limit: int = MAX_TRAINING_SEED,
    ) -> None:
        self.agent, self.rng, self.overlap_collection = agent, rng, overlap_collection
        self.schedule = TrainingSchedule(agent.phases, budget, len(envs))
        self.collector = Collector(envs, rng, seed_limit, budget.shard)
        self._pending_experience: dict[str, Any] | None = None  # loaded, and restored at the next iteration
        agent.bind_position(self.schedule.position)

    @property
    def frames(self) -> int:
        """Frames collected so far, over all ranks."""
        return self.schedule.frames

    def __len__(self) -> int:
        """Return an upper bound on the iterations. Lightning does not prefetch from a dataset that has a length."""
        if any(phase.can_end_early for phase in self.schedule.phases):
            return self.schedule.phase_ends[-1] + 1  # the next phase's iterations can be shorter
        return sum(self.schedule.count_remaining_iterations(0)) + 1  # extending a run can add a partial iteration

    def __iter__(self) -> Iterator[Iterator[Batch]]:
        if get_worker_info() is not None:
            raise UsageError("DataLoader workers would act with stale weights. Pass the dataset itself to `fit`.")
        while not self.schedule.is_finished:
            if self.schedule.is_phase_finished:
                name = self.schedule.phase.name
                raise UsageError(f"Phase '{name}' has ended, but the Trainer has no PhaseSwitch callback.")
            yield self.collect_iteration()

    def collect_iteration(self) -> Iterator[Batch]:
        """Make the vector steps of one iteration, and return an iterator over the batches that are then due."""
        schedule, phase, collector = self.schedule, self.schedule.phase, self.collector
        self._finish_overlapped_step()
        with torch.no_grad(), self.agent.autocast():
            if collector.replay_buffer is None:  # deferred until now, when the method is on its device
                self._start_collector()
            assert collector.replay_buffer is not None
            vector_step_count = schedule.start_iteration()
            previously_due = schedule.count_due_updates()
            for step_number in range(1, vector_step_count + 1):
                act = self.agent.explore if schedule.is_warming_up else phase.act
                schedule.record_vector_step()
                collector.start_step(phase, act, schedule.frames)
                is_overlapped = self.overlap_collection and step_number == vector_step_count
                if not (is_overlapped and collector.replay_buffer.has_transitions):
                    collector.finish_step()
        return self._sample_batches(schedule.count_due_updates() - previously_due)

    def advance_phase(self) -> None:
        """Move the schedule, the replay buffer and the method to the next phase."""
        self._finish_overlapped_step()
        schedule, replay_buffer = self.schedule, self.collector.replay_buffer
        schedule.advance_phase()
        if replay_buffer is not None and schedule.reuses_replay_buffer(schedule.position.phase_index):
            replay_buffer.keep_keys(self.make_stored_example(schedule.phase))
        else:
            self.collector.discard_replay_buffer()
        self.agent.enter_phase(schedule.position.phase_index)

    def make_stored_example(self, phase: Phase) -> Mapping[str, Tensor]:
        """Return what `phase` would store for one all-zero observation, as [1, ...] tensors."""
        spaces = self.collector.envs.spaces
        obs = {
            key: torch.zeros(
                1, *spaces.get_shape(key), dtype=getattr(torch, spaces.get_dtype(key)), device=self.agent.device
            )
            for key in phase.observation_keys
        }
        with torch.no_grad(), self.agent.autocast():
            return phase.preprocess_observation(obs, [EpisodePosition(0, 0)])

    def state_dict(self) -> dict[str, Any]:
        """Return this rank's state. If `experience` is replaced by None, the restored dataset refills its buffer."""
        self._finish_overlapped_step()
        return {
            "schedule": self.schedule.state_dict(),
            "rng": self.rng.bit_generator.state,
            "episodes": [tuple(episode) for episode in self.collector.episodes],
            "experience": self.collector.get_experience() or self._pending_experience,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._finish_overlapped_step()
        self.schedule.load_state_dict(state_dict["schedule"])
        self.rng.bit_generator.state = state_dict["rng"]
        self.collector.episodes = [EpisodeRecord(*episode) for episode in state_dict["episodes"]]
        self.collector.discard_replay_buffer()
        self._pending_experience = state_dict["experience"]

    def _start_collector(self) -> None:
        schedule, agent = self.schedule, self.agent
        experience, self._pending_experience = self._pending_experience, None
        capacity = schedule.compute_buffer_capacity(schedule.position.phase_index)
        if experience is None:
            schedule.restart_warmup()
            self.collector.start(agent.make_replay(capacity, self.rng), schedule.phase, agent.device)
            return
        saved = experience["replay_buffer"]
        has_wrapped = saved["write_count"] > saved["capacity"]  # until then, the buffer can grow with an extended run
        capacity = saved["capacity"] if has_wrapped else max(capacity, saved["capacity"])
        replay_buffer = agent.make_replay(capacity, self.rng)
        self.collector.restore_experience(experience, replay_buffer, schedule.phase, agent.device)

    def _sample_batches(self, batch_count: int) -> Iterator[Batch]:
        schedule, replay_buffer = self.schedule, self.collector.replay_buffer
        assert replay_buffer is not None
        batch_size = schedule.budget.shard.divide(schedule.phase.batch_size)
        phase = schedule.phase
        while batch_count > 0:
            if phase.sample_block is None:
                block: Sequence[Batch] = [replay_buffer.sample(batch_size, schedule.position.progress)]
            else:
                block = phase.sample_block(replay_buffer, batch_size, batch_count)
            for batch in block:
                yield batch
                schedule.record_update()
            batch_count -= len(block)
        self._finish_overlapped_step()

    def _finish_overlapped_step(self) -> None:
        """Store a step that is in progress. Outside `_sample_batches`, there is one only if batches were skipped."""
        if self.collector.has_started_step:
            with torch.no_grad(), self.agent.autocast():
                self.collector.finish_step()
