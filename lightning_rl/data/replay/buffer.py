"""A circular replay buffer. Each entry holds one observation and the step taken from it.

Every frame is stored once. The entries of an episode form a doubly linked list, so frame stacks and n-step windows are
gathered by following links, and never cross an episode boundary.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import DEFAULT_STACKED_KEYS
from lightning_rl.data.replay.prioritized_sampler import PrioritizedSampler
from lightning_rl.spaces import DEFAULT_FRAME_STACK

MAX_CHUNK_BYTES = 2**28  # `torch.save` copies one storage at a time from a GPU to host memory

_SAVED_ARRAYS = ("previous_index", "next_index", "reward", "step_discount", "is_sampleable")
_CPU = torch.device("cpu")


def move_to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`, without waiting for a GPU. On the CPU it shares their memory."""
    tensor = torch.from_numpy(values)
    return tensor if device == _CPU else tensor.to(device, non_blocking=True)  # even a no-op `to` is measurably slow


class AdmissionFilter(Protocol):
    """Decides which new transitions may be sampled."""

    def admit_transitions(self, buffer: "ReplayBuffer", indices: np.ndarray, is_done: np.ndarray) -> np.ndarray:
        """Return a bool mask over `indices` [N]. `is_done` [N] marks the transitions that end an episode."""

    def compute_metrics(self) -> dict[str, float]:
        """Return the statistics to log."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class ReplayBuffer:
    """Stores observations under named keys, and samples n-step transitions.

    Args:
        capacity: The maximum number of observations.
        n_step: The maximum number of rewards in a sampled transition.
        discount: The discount factor for each agent step.
        rng: The generator for sampling.
        sampler: Samples by priority. If None, sampling is uniform.
        admission_filter: Restricts which transitions may be sampled. If None, all may.
    """

    def __init__(
        self,
        capacity: int,
        n_step: int,
        discount: float,
        rng: np.random.Generator,
        sampler: PrioritizedSampler | None = None,
        admission_filter: AdmissionFilter | None = None,
    ) -> None:
        self.capacity, self.n_step, self.discount = capacity, n_step, discount
        self.rng, self.sampler, self.admission_filter = rng, sampler, admission_filter
        self.stacked_keys: Collection[str] = DEFAULT_STACKED_KEYS
        self.frame_stack = DEFAULT_FRAME_STACK
        self.write_count = 0
        self.device = _CPU  # replaced by the device of the first observations
        self.observations: dict[str, Tensor] = {}
        self.action = torch.empty(0)
        self.previous_index = np.arange(capacity)  # an entry with no neighbor links to itself
        self.next_index = np.arange(capacity)
        self.reward = np.zeros(capacity, np.float32)
        self.step_discount = np.ones(capacity, np.float32)  # `discount`; 0 if terminal; 1 if no step is stored
        self.is_sampleable = np.zeros(capacity, bool)

    def __len__(self) -> int:
        return min(self.write_count, self.capacity)

    @property
    def has_transitions(self) -> bool:
        """Whether a step has been recorded, which `sample` requires."""
        return len(self.action) > 0

    def set_stacked_keys(self, keys: Collection[str], frame_stack: int = DEFAULT_FRAME_STACK) -> None:
        """Choose the keys that `gather` returns as a stack of the last `frame_stack` steps."""
        self.stacked_keys, self.frame_stack = keys, frame_stack

    def add_observations(self, obs: Mapping[str, Tensor]) -> np.ndarray:
        """Store N observations, given as one [N, ...] tensor for each key, and return their indices [N]."""
        count = len(next(iter(obs.values())))
        indices = np.arange(self.write_count, self.write_count + count) % self.capacity
        self.write_count += count
        if self.write_count > self.capacity:
            self._evict_entries(indices)
        for key, values in obs.items():
            if key not in self.observations:
                self.observations[key], self.device = values.new_empty(self.capacity, *values.shape[1:]), values.device
            self.observations[key].index_copy_(0, self._to_index_tensor(indices), values)
        return indices

    def add_transitions(
        self,
        indices: np.ndarray,
        action: Tensor,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        next_indices: np.ndarray,
    ) -> None:
        """Record N steps between stored observations.

        Args:
            indices: [N], the observations from which the steps were taken.
            action: [N, A], or [N] for discrete actions.
            reward: [N].
            terminated: [N], whether the step reached a terminal state, from which no value is bootstrapped.
            truncated: [N], whether the step reached a time limit. The value is still bootstrapped.
            next_indices: [N], the resulting observations.
        """
        if not len(self.action):
            self.action = action.new_zeros(self.capacity, *action.shape[1:])
        self.action.index_copy_(0, self._to_index_tensor(indices), action)
        self.reward[indices], self.step_discount[indices] = reward, self.discount * ~terminated
        self.next_index[indices], self.previous_index[next_indices] = next_indices, indices
        admitted = indices
        if self.admission_filter is not None:
            admitted = indices[self.admission_filter.admit_transitions(self, indices, terminated | truncated)]
        if not len(admitted) and not self.is_sampleable.any():  # at least one transition must be sampleable
            admitted = indices
        self.is_sampleable[admitted] = True
        if self.sampler is not None:
            self.sampler.add_indices(admitted)

    def sample(self, batch_size: int, progress: float = 1.0) -> Batch:
        """Sample `batch_size` transitions. `progress`, in [0, 1], anneals the importance weights of a sampler."""
        if self.sampler is None:
            return self.get_transitions(self._sample_uniform_indices(batch_size))
        indices, weight = self.sampler.sample(batch_size, progress, self.rng)
        batch = self.get_transitions(indices)
        batch.weight = self._to_float_tensor(weight)
        batch.td_error_callback = functools.partial(_update_priorities, self.sampler, indices)
        return batch

    def sample_uniform_block(self, batch_size: int, batch_count: int) -> Batch:
        """Return the transitions of `batch_count` calls of `sample(batch_size)` without a sampler, as one batch."""
        assert self.sampler is None
        indices = [self._sample_uniform_indices(batch_size) for _ in range(batch_count)]
        return self.get_transitions(np.concatenate(indices))

    def get_transitions(self, indices: np.ndarray) -> Batch:
        """Return the n-step transitions that start at `indices` [B]. A window ends early at an episode's last entry."""
        window = np.empty((self.n_step + 1, len(indices)), np.intp)
        window[0] = indices
        for step in range(self.n_step):
            self.next_index.take(window[step], out=window[step + 1], mode="clip")
        rewards, discounts = self.reward[window[:-1]], self.step_discount[window[:-1]]  # [n_step, B]
        reward = rewards[0]
        if self.n_step > 1:
            discounts = discounts.cumprod(0)
            reward = reward + (rewards[1:] * discounts[:-1]).sum(0)
        return Batch(
            obs=ReplayObservations(self, indices),
            action=self.action.index_select(0, self._to_index_tensor(indices)),
            reward=self._to_float_tensor(reward),
            discount=self._to_float_tensor(discounts[-1]),
            next_obs=ReplayObservations(self, window[-1]),
        )

    def gather(self, key: str, indices: np.ndarray, view_index: np.ndarray | int | None = None) -> Tensor:
        """Read one observation key.

        Args:
            key: The observation key.
            indices: [B], the entries to read.
            view_index: For a stacked key that stores several views of each frame, the view to read: [B] or one for all.

        Returns:
            [B, ...], or for a stacked key [B, frame_stack, ...], oldest first. The frames of `pixels` and `vector`
            are concatenated along dimension 1 instead.
        """
        values = self.observations[key]
        if key not in self.stacked_keys:
            return values.index_select(0, self._to_index_tensor(indices))
        history = [indices]
        for _ in range(self.frame_stack - 1):
            history.insert(0, self.previous_index[history[0]])
        stack_indices = np.stack(history, 1)  # [B, frame_stack]
        if view_index is not None:
            stack_indices = stack_indices * values.shape[1] + np.reshape(view_index, (-1, 1))
            values = values.flatten(0, 1)
        frames = values.index_select(0, self._to_index_tensor(stack_indices.ravel())).unflatten(0, stack_indices.shape)
        return frames.flatten(1, 2) if key in ("pixels", "vector") else frames

    def keep_keys(self, keys: Collection[str]) -> None:
        """Release the memory of every observation key that is not in `keys`."""
        self.observations = {key: values for key, values in self.observations.items() if key in keys}

    def state_dict(self) -> dict[str, Any]:
        """Return the used entries as views, not copies, so that saving does not double the memory.

        The value of each observation key is a list of consecutive chunks of at most `MAX_CHUNK_BYTES`.
        """
        size = len(self)
        return {
            "write_count": self.write_count,
            "capacity": self.capacity,
            "observations": {key: _split_storage(values[:size]) for key, values in self.observations.items()},
            "action": _slice_storage(self.action[:size]),
            "arrays": {name: torch.from_numpy(getattr(self, name)[:size]) for name in _SAVED_ARRAYS},
            "sampler": None if self.sampler is None else self.sampler.state_dict(size),
            "admission_filter": None if self.admission_filter is None else self.admission_filter.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any], device: torch.device) -> None:
        """Restore the result of `state_dict`, with observations and actions on `device`."""

        def pad_to_capacity(*chunks: Tensor) -> Tensor:
            padded, start = chunks[0].new_empty(self.capacity, *chunks[0].shape[1:], device=device), 0
            for chunk in chunks:
                padded[start : start + len(chunk)] = chunk
                start += len(chunk)
            return padded

        self.write_count, self.device = state_dict["write_count"], device
        self.observations = {key: pad_to_capacity(*chunks) for key, chunks in state_dict["observations"].items()}
        self.action = pad_to_capacity(state_dict["action"]) if len(state_dict["action"]) else torch.empty(0)
        for name, values in state_dict["arrays"].items():
            getattr(self, name)[: len(values)] = values.numpy()
        if self.sampler is not None:
            self.sampler.load_state_dict(state_dict["sampler"])
        if self.admission_filter is not None:
            self.admission_filter.load_state_dict(state_dict["admission_filter"])

    def _evict_entries(self, indices: np.ndarray) -> None:
        """Clear the entries at `indices`, and stop sampling the entries whose frame stacks include them."""
        affected = [indices]
        if any(key in self.stacked_keys for key in self.observations):
            for _ in range(self.frame_stack - 1):
                affected.append(self.next_index[affected[-1]])
        invalid_indices = np.concatenate(affected)
        self.is_sampleable[invalid_indices] = False
        if self.sampler is not None:
            self.sampler.remove_indices(invalid_indices)
        self.previous_index[indices] = self.next_index[indices] = indices
        self.reward[indices], self.step_discount[indices] = 0, 1

    def _sample_uniform_indices(self, batch_size: int) -> np.ndarray:
        indices = np.empty(0, np.intp)
        while len(indices) < batch_size:  # rejection sampling
            candidates = self.rng.integers(len(self), size=batch_size + batch_size // 4 + 8)
            candidates = candidates[self.is_sampleable[candidates]]
            if not len(candidates) and not self.is_sampleable.any():
                raise RuntimeError("The replay buffer has no sampleable transition.")
            indices = np.concatenate([indices, candidates])
        return indices[:batch_size]

    def _to_index_tensor(self, indices: np.ndarray) -> Tensor:
        return move_to_device(indices, self.device)

    def _to_float_tensor(self, values: np.ndarray) -> Tensor:
        return move_to_device(values.astype(np.float32, copy=False), self.device)


class ReplayObservations(Observations):
    """The observations at `indices` of `buffer`. A key is gathered when it is read, so unused keys cost nothing."""

    def __init__(self, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        super().__init__(buffer.observations)
        self.buffer, self.indices = buffer, indices

    def __getitem__(self, key: str) -> Tensor:
        return self.buffer.gather(key, self.indices)

    @property
    def batch_size(self) -> int:
        return len(self.indices)

    @property
    def is_episode_start(self) -> np.ndarray:
        return self.buffer.previous_index[self.indices] == self.indices

    def select_first(self, count: int) -> Observations:
        return ReplayObservations(self.buffer, self.indices[:count])

    def gather_view(self, key: str, view_index: np.ndarray | int) -> Tensor:
        return self.buffer.gather(key, self.indices, view_index)

    def resample(self, batch_size: int) -> Observations:
        return self.buffer.sample(batch_size).obs

    def get_successors(self) -> Observations:
        return ReplayObservations(self.buffer, self.buffer.next_index[self.indices])


def _update_priorities(sampler: PrioritizedSampler, indices: np.ndarray, td_error: Tensor) -> None:
    sampler.update_priorities(indices, td_error.cpu().numpy())


def _split_storage(values: Tensor) -> list[Tensor]:
    return [_slice_storage(chunk) for chunk in values.split(max(1, MAX_CHUNK_BYTES // values[0].nbytes))]


def _slice_storage(values: Tensor) -> Tensor:
    # torch.save writes the whole storage of a slice. Through DLPack, the slice gets a storage of its own size.
    return torch.from_dlpack(values)
