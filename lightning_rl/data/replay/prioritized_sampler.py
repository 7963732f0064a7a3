"""Proportional prioritized experience replay (Schaul et al., 2016)."""

from typing import Any

import numpy as np
import torch

from lightning_rl.errors import TrainingError
from lightning_rl.optim.schedules import interpolate_linear

_FAN_OUT = 16  # NumPy's overhead is per call, not per element, so a wide and shallow tree is fastest
_MAX_TOP_LEVEL_SIZE = 4096  # up to this size, one cumulative sum is faster than another level


class SumTree:
    """A tree of partial sums over `size` non-negative leaves, for batched inverse-CDF sampling."""

    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []  # leaves first
        while size > _MAX_TOP_LEVEL_SIZE or not self.levels:
            size = -(-size // _FAN_OUT)
            self.levels.append(np.zeros(size * _FAN_OUT))
        self.levels.append(np.zeros(size))
        self.leaves = self.levels[0]
        self._dirty_leaves: list[np.ndarray] = []

    def set_leaves(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        """Set the leaves at `indices` to `values`. The sums are recomputed at the next search."""
        self.leaves[indices] = values
        self._dirty_leaves.append(indices)

    def find_leaves(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the leaf indices [B] at `quantiles` [B] of the total. A leaf whose value is 0 is never returned."""
        self._recompute_sums()
        bounds = self.levels[-1].cumsum()
        if bounds[-1] <= 0:
            raise RuntimeError("The replay buffer has no sampleable transition.")
        # Clamping each point below its interval's end keeps rounding errors from selecting an empty interval.
        mass = np.minimum(quantiles * bounds[-1], np.nextafter(bounds[-1], 0))
        nodes = bounds.searchsorted(mass, "right")
        mass -= bounds[nodes] - self.levels[-1][nodes]
        batch_indices = np.arange(len(quantiles))
        for level in self.levels[-2::-1]:
            children = level.reshape(-1, _FAN_OUT)[nodes]
            bounds = children.cumsum(1)
            mass = np.minimum(np.maximum(mass, 0), np.nextafter(bounds[:, -1], 0))
            child = (bounds > mass[:, None]).argmax(1)
            mass -= bounds[batch_indices, child] - children[batch_indices, child]
            nodes = nodes * _FAN_OUT + child
        return nodes

    def _recompute_sums(self) -> None:
        """Recompute the changed nodes from their children, so that rounding errors do not accumulate."""
        if not self._dirty_leaves:
            return
        nodes = np.concatenate(self._dirty_leaves)
        self._dirty_leaves.clear()
        for level, parents in zip(self.levels, self.levels[1:], strict=False):
            nodes = nodes // _FAN_OUT
            parents[nodes] = level.reshape(-1, _FAN_OUT)[nodes].sum(1)


class PrioritizedSampler:
    """Samples index j with probability p_j^alpha / sum(p^alpha), where p is the latest absolute TD error.

    Args:
        capacity: The capacity of the replay buffer.
        alpha: The exponent on priorities; 0 samples uniformly.
        initial_beta: The initial exponent on importance weights, which is annealed linearly to 1.
        epsilon: Added to each priority, so that every transition can be sampled.
    """

    def __init__(self, capacity: int, alpha: float, initial_beta: float, epsilon: float = 1e-6) -> None:
        self.alpha, self.initial_beta, self.epsilon = alpha, initial_beta, epsilon
        self.tree = SumTree(capacity)
        self.max_priority = 1.0  # before the exponent
        self._latest_weights = np.ones(1)

    def add_indices(self, indices: np.ndarray) -> None:
        """Give the new transitions at `indices` the maximum priority so far, so that they are sampled soon."""
        self.tree.set_leaves(indices, self.max_priority**self.alpha)

    def remove_indices(self, indices: np.ndarray) -> None:
        """Stop sampling the transitions at `indices`."""
        self.tree.set_leaves(indices, 0.0)

    def update_priorities(self, indices: np.ndarray, td_error: np.ndarray) -> None:
        """Set the priorities at `indices` [B] from `td_error` [B]."""
        priorities = np.abs(td_error, dtype=np.float64) + self.epsilon
        max_priority = float(priorities.max())
        if not np.isfinite(max_priority):
            raise TrainingError("A TD error is NaN or infinite. Try a lower learning_rate.")
        self.max_priority = max(self.max_priority, max_priority)
        self.tree.set_leaves(indices, priorities**self.alpha)

    def sample(self, batch_size: int, progress: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Sample one index from each of `batch_size` strata of equal probability.

        Args:
            batch_size: The number of indices, B.
            progress: The completed fraction of the run, which anneals beta.
            rng: The random generator.

        Returns:
            The indices [B], and their importance weights [B], normalized to a maximum of 1.
        """
        indices = self.tree.find_leaves((np.arange(batch_size) + rng.random(batch_size)) / batch_size)
        mass = self.tree.leaves[indices]
        self._latest_weights = (mass.min() / mass) ** interpolate_linear(self.initial_beta, 1.0, progress)
        return indices, self._latest_weights

    def compute_metrics(self) -> dict[str, float]:
        """Return statistics of the latest importance weights. Weights near 0 lower the loss without any learning."""
        weights = self._latest_weights
        return {"mean_weight": weights.mean(), "effective_share": weights.mean() ** 2 / np.square(weights).mean()}

    def state_dict(self, size: int) -> dict[str, Any]:
        """Return the priorities of the first `size` indices."""
        return {"leaves": torch.from_numpy(self.tree.leaves[:size]), "max_priority": self.max_priority}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self.tree.set_leaves(np.arange(len(state_dict["leaves"])), state_dict["leaves"].numpy())
        self.max_priority = state_dict["max_priority"]
