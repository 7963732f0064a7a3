"""The input of an update."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_rl.errors import TrainingError


class Observations(Mapping[str, Tensor]):
    """A batch of observations, as one [B, ...] tensor for each observation key.

    This class holds tensors that are already gathered, as a traced update receives them. The methods that query the
    replay buffer work only in the subclass `ReplayObservations`, which acting and eager updates receive.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, key: str) -> Tensor:
        return self._tensors[key]

    def __contains__(self, key: object) -> bool:
        return key in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    @property
    def batch_size(self) -> int:
        """The number of observations, B."""
        return len(next(iter(self._tensors.values())))

    @property
    def is_episode_start(self) -> np.ndarray:
        """Whether each observation is the first of its episode, as bool [B]."""
        raise _make_traced_access_error("is_episode_start")

    def select_first(self, count: int) -> "Observations":
        """Return the first `count` observations."""
        return Observations({key: values[:count] for key, values in self._tensors.items()})

    def gather_view(self, key: str, view_index: np.ndarray | int) -> Tensor:
        """Select one view of a stacked key that stores several views of each frame.

        Args:
            key: An observation key with the stored shape [views, ...].
            view_index: The view for each observation, [B], or one view for all.

        Returns:
            [B, frame_stack, ...], oldest frame first.
        """
        raise _make_traced_access_error("gather_view")

    def resample(self, batch_size: int) -> "Observations":
        """Sample `batch_size` new observations from the same replay buffer, for a loss that has its own batch."""
        raise _make_traced_access_error("resample")

    def get_successors(self) -> "Observations":
        """Return the observations one agent step later, whereas `Batch.next_obs` is `n_step` steps later."""
        raise _make_traced_access_error("get_successors")


@dataclass
class Batch:
    """A batch of n-step transitions.

    Attributes:
        obs: The observations at the start of each n-step window.
        action: [B, A] in [-1, 1], or [B] indices.
        reward: [B], the discounted sum of rewards over the window.
        discount: [B], gamma^k for a window of k steps, or 0 if the window ends in a terminal step.
        next_obs: The observations at the end of each window.
        weight: [B] importance weights under prioritized replay, else None.
        td_error_callback: Receives the argument of `update_priorities` under prioritized replay.
    """

    obs: Observations
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Observations
    weight: Tensor | None = None
    td_error_callback: Callable[[Tensor], None] | None = None

    def update_priorities(self, td_error: Tensor) -> None:
        """Set the priorities of these transitions from `td_error` [B]. Has no effect under uniform replay."""
        if self.td_error_callback is not None:
            self.td_error_callback(td_error)

    def split(self, batch_size: int) -> list["Batch"]:
        """Divide uniformly sampled transitions into batches of `batch_size`, with every observation key gathered."""
        assert self.weight is None
        obs, next_obs = (
            [
                Observations(dict(zip(source, tensors, strict=True)))
                for tensors in zip(*(values.split(batch_size) for values in source.values()), strict=True)
            ]
            for source in (self.obs, self.next_obs)
        )
        action, reward, discount = (values.split(batch_size) for values in (self.action, self.reward, self.discount))
        return list(map(Batch, obs, action, reward, discount, next_obs))


def _make_traced_access_error(attribute: str) -> TrainingError:
    return TrainingError(
        f"Observations.{attribute} reads the replay buffer, which a traced update cannot do. Set execution=eager."
    )
