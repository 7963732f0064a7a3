"""Running normalization of vectors and rewards, so that a task's units need no tuning."""

import torch
from torch import Tensor, nn

CLIP_BOUND = 10.0  # limits the output for an element that was nearly constant so far
_EPSILON = 1e-8


class Standardizer(nn.Module):
    """Maps vectors [B, size] to zero mean and unit variance, by the statistics of the batches seen in training.

    Args:
        size: The number of elements of a vector.
    """

    MIN_BATCH_WEIGHT = 0.0
    running_mean: Tensor
    running_var: Tensor
    batch_count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_var", torch.ones(size))
        self.register_buffer("batch_count", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def update_statistics(self, vectors: Tensor) -> None:
        """Merge the moments of `vectors` [B, size] into the statistics, in place, so that a traced update sees them."""
        weight = self.batch_count.add_(1).reciprocal().clamp(min=self.MIN_BATCH_WEIGHT)
        batch_variance, batch_mean = torch.var_mean(vectors, 0, correction=0)
        difference = batch_mean - self.running_mean
        self.running_var.lerp_(batch_variance + (1 - weight) * difference.square(), weight)
        self.running_mean.lerp_(batch_mean, weight)

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.running_mean) * (self.running_var + _EPSILON).rsqrt()).clamp(-CLIP_BOUND, CLIP_BOUND)

    def get_synchronized_buffers(self) -> list[Tensor]:
        """Return the statistics that ranks average."""
        return [self.running_mean, self.running_var]


class ObservationStandardizer(Standardizer):
    """Standardizes a policy's vector input. `Method` updates it. The statistics are cumulative, so they converge."""


class StateNormalizer(Standardizer):
    """Standardizes the privileged state. Its teacher updates it. The statistics follow the latest 500 batches."""

    MIN_BATCH_WEIGHT = 0.002


class RewardNormalizer(nn.Module):
    """Scales n-step rewards so that receiving the largest one so far at every step has a value of `MAX_VALUE`.

    Args:
        discount: The discount factor for each agent step.
        n_step: The number of rewards in each sum.
    """

    MAX_VALUE = 10.0
    max_reward: Tensor

    def __init__(self, discount: float, n_step: int) -> None:
        super().__init__()
        self.max_scaled_reward = self.MAX_VALUE * max(1 - discount**n_step, 0.01)
        self.register_buffer("max_reward", torch.zeros(()))

    def update_statistics(self, reward: Tensor) -> None:
        """Update the largest absolute reward from `reward` [B]."""
        self.max_reward.clamp_(min=reward.abs().amax())

    def limit_scale(self, reward: Tensor) -> None:
        """Reduce the scale only as far as `reward` [B] needs to stay within twice the usual bound.

        This is for a trained critic, whose values every change of scale invalidates.
        """
        self.update_statistics(reward / 2)

    def forward(self, reward: Tensor) -> Tensor:
        return reward * (self.max_scaled_reward / self.max_reward.clamp(min=1e-12))

    def get_synchronized_buffers(self) -> list[Tensor]:
        """Return the statistic that ranks average."""
        return [self.max_reward]
