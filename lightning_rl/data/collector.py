"""Steps environments in lockstep and writes their transitions to a replay buffer."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.batch import Observations
from lightning_rl.data.phase import EpisodePosition, Phase
from lightning_rl.data.replay.buffer import ReplayBuffer, ReplayObservations, move_to_device
from lightning_rl.data.schedule import Shard
from lightning_rl.errors import TrainingError
from lightning_rl.spaces import TEACHER_ACTION_KEY, Spaces, StepResult

logger = logging.getLogger(__name__)

MAX_TRAINING_SEED = 2**31  # exclusive

EnvObservation = dict[str, np.ndarray]
PendingSteps = Callable[[], Sequence[tuple[StepResult, EnvObservation, Any]]]  # see `envs.host.EnvStep`


class Environments(Protocol):
    """The members of `envs.vector_env.VectorEnv` that the collector uses."""

    spaces: Spaces

    @property
    def name(self) -> str: ...

    @property
    def action_repeat(self) -> int: ...

    def __len__(self) -> int: ...

    def reset(self, indices: Sequence[int], seeds: Sequence[int], keys: Collection[str]) -> list[EnvObservation]: ...

    def start_step(self, indices: Sequence[int], actions: Iterable[Any], keys: Collection[str]) -> PendingSteps: ...

    def observe(self, index: int, keys: Collection[str]) -> EnvObservation: ...

    def get_episode_history(self, index: int) -> tuple[int, list[Any]]: ...

    def get_first_success_step(self, index: int) -> int | None: ...

    def replay_episode(
        self, index: int, seed: int, actions: Iterable[Any], *, keys: Collection[str]
    ) -> object | None: ...


class _StartedStep(NamedTuple):
    phase: Phase
    action: Tensor
    frames: int
    wait_for_steps: PendingSteps


class EpisodeRecord(NamedTuple):
    """A completed training episode. `frames` is the run's frame count at its end, and `length` is in agent steps."""

    frames: int
    actor: str
    total_reward: float
    length: int
    success: float | None


class Collector:
    """Owns the training environments' replay buffer and the log of completed episodes.

    Args:
        envs: This rank's environments.
        rng: The generator of episode seeds.
        seed_limit: The exclusive upper bound of episode seeds. Evaluation uses the seeds above it.
        shard: The position of `envs` among the environments of all ranks.
    """

    def __init__(self, envs: Environments, rng: np.random.Generator, seed_limit: int, shard: Shard) -> None:
        self.envs, self.rng, self.seed_limit, self.shard = envs, rng, seed_limit, shard
        self.episodes: list[EpisodeRecord] = []
        self.replay_buffer: ReplayBuffer | None = None
        self._device = torch.device("cpu")
        self._current_indices = np.empty(0, np.intp)  # the buffer index of each environment's latest observation
        self._started_step: _StartedStep | None = None

    def start(self, replay_buffer: ReplayBuffer, phase: Phase, device: torch.device) -> None:
        """Reset every environment, and write its first observation to the empty `replay_buffer` on `device`."""
        self._attach_buffer(replay_buffer, phase, device)
        self._current_indices = self._reset_envs(range(len(self.envs)), phase)

    def start_step(self, phase: Phase, act: Callable[[Observations], Tensor], frames: int) -> None:
        """Compute the actions of one vector step and send them to the environments. `finish_step` must follow.

        Args:
            phase: Determines what is observed and stored, and the episode limits.
            act: Maps one observation for each environment to actions.
            frames: The run's frame count after this step.
        """
        assert self.replay_buffer is not None
        action = act(ReplayObservations(self.replay_buffer, self._current_indices))
        env_actions = action.numpy(force=True).copy()
        if env_actions.dtype.kind == "f" and np.isnan(env_actions).any():
            raise TrainingError(f"The policy returned a NaN action at frame {frames}. Try a lower learning_rate.")
        wait_for_steps = self.envs.start_step(range(len(self.envs)), env_actions, phase.observation_keys)
        self._started_step = _StartedStep(phase, action, frames, wait_for_steps)

    @property
    def has_started_step(self) -> bool:
        """Whether a vector step awaits `finish_step`."""
        return self._started_step is not None

    def finish_step(self) -> None:
        """Wait for the started vector step, store its transitions, and reset the environments whose episodes end."""
        assert self.replay_buffer is not None and self._started_step is not None
        (phase, action, frames, wait_for_steps), self._started_step = self._started_step, None
        results, observations, episodes = zip(*wait_for_steps(), strict=True)
        reward, terminated, truncated = map(np.array, zip(*results, strict=True))
        next_indices = self._store_observations(range(len(self.envs)), observations, phase)
        completed = [env_index for env_index, episode in enumerate(episodes) if episode is not None]
        at_frame_limit = self._find_envs_at_frame_limit(phase)
        for env_index in at_frame_limit:
            truncated[env_index] = True
        self.replay_buffer.add_transitions(self._current_indices, action, reward, terminated, truncated, next_indices)

        for episode in (episodes[env_index] for env_index in completed):
            length, success = len(episode.actions), episode.success_flags.get("success")
            self.episodes.append(EpisodeRecord(frames, phase.actor, episode.total_reward, length, success))
        if ended := sorted({*completed, *at_frame_limit}):
            next_indices[ended] = self._reset_envs(ended, phase)
        self._current_indices = next_indices

    def discard_replay_buffer(self) -> None:
        """Release the replay buffer. `start` or `restore_experience` must precede the next step."""
        self.replay_buffer = None

    def get_experience(self) -> dict[str, Any] | None:
        """Return the state of the replay buffer and of the running episodes, or None if there is no buffer."""
        if self.replay_buffer is None:
            return None
        histories = map(self.envs.get_episode_history, range(len(self.envs)))
        return {
            "replay_buffer": self.replay_buffer.state_dict(),
            "current_indices": self._current_indices.tolist(),
            "envs": [{"seed": seed, "actions": torch.from_numpy(np.array(actions))} for seed, actions in histories],
            "observation_bytes": [self._serialize_observation(index) for index in range(len(self.envs))],
        }

    def restore_experience(
        self, experience: Mapping[str, Any], replay_buffer: ReplayBuffer, phase: Phase, device: torch.device
    ) -> None:
        """Load the result of `get_experience` into the environments and the empty `replay_buffer` on `device`.

        An environment that does not reproduce its saved observation starts a new episode, with a warning.
        """
        self._attach_buffer(replay_buffer, phase, device)
        replay_buffer.load_state_dict(experience["replay_buffer"], device)
        self._current_indices = np.array(experience["current_indices"])
        replayed_keys = {TEACHER_ACTION_KEY}.intersection(phase.observation_keys)  # restores a controller's state
        for env_index, episode in enumerate(experience["envs"]):
            actions = episode["actions"].numpy().copy()
            has_ended = self.envs.replay_episode(env_index, episode["seed"], actions, keys=replayed_keys) is not None
            if has_ended or self._serialize_observation(env_index) != experience["observation_bytes"][env_index]:
                self._current_indices[env_index] = self._reset_envs([env_index], phase)[0]
                logger.warning("%s is not deterministic under a seed, so its episode restarts.", self.envs.name)

    def _attach_buffer(self, replay_buffer: ReplayBuffer, phase: Phase, device: torch.device) -> None:
        spaces = self.envs.spaces
        stacks_vector = spaces.primary_key == "vector" and spaces.frame_stack > 1
        replay_buffer.set_stacked_keys(("vector",) if stacks_vector else phase.stacked_keys, spaces.frame_stack)
        self.replay_buffer, self._device = replay_buffer, device

    def _find_envs_at_frame_limit(self, phase: Phase) -> list[int]:
        if phase.get_episode_frame_limit is None and phase.frames_after_success is None:
            return []
        limits = (self._compute_frame_limit(phase, index) for index in range(len(self.envs)))
        return [index for index, limit in enumerate(limits) if self._count_episode_frames(index) >= limit]

    def _compute_frame_limit(self, phase: Phase, env_index: int) -> float:
        global_index = self.shard.list_env_indices(len(self.envs))[env_index]
        limit = (phase.get_episode_frame_limit and phase.get_episode_frame_limit(global_index)) or math.inf
        if phase.frames_after_success is None or (success_step := self.envs.get_first_success_step(env_index)) is None:
            return limit
        return min(limit, success_step * self.envs.action_repeat + phase.frames_after_success)

    def _count_episode_frames(self, env_index: int) -> int:
        _, actions = self.envs.get_episode_history(env_index)
        return len(actions) * self.envs.action_repeat

    def _reset_envs(self, env_indices: Sequence[int], phase: Phase) -> np.ndarray:
        seeds = [int(self.rng.integers(MAX_TRAINING_SEED)) % self.seed_limit for _ in env_indices]
        return self._store_observations(env_indices, self.envs.reset(env_indices, seeds, phase.observation_keys), phase)

    def _store_observations(
        self, env_indices: Sequence[int], env_observations: Sequence[EnvObservation], phase: Phase
    ) -> np.ndarray:
        assert self.replay_buffer is not None
        keys = phase.observation_keys
        obs = {
            key: move_to_device(np.array([env_obs[key] for env_obs in env_observations]), self._device) for key in keys
        }
        histories = map(self.envs.get_episode_history, env_indices)
        positions = [EpisodePosition(seed, len(actions)) for seed, actions in histories]
        return self.replay_buffer.add_observations(phase.preprocess_observation(obs, positions))

    def _serialize_observation(self, env_index: int) -> bytes:
        """Return the bytes of the state or vector if there is one, which avoids rendering, else of the image."""
        key = [key for key in self.envs.spaces.shapes if key != "mask"][-1]
        return self.envs.observe(env_index, [key])[key].tobytes()
