"""Actors. `forward` returns the deterministic action: a vector in [-1, 1], or the index of a discrete action."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.nn.layers import make_mlp

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0


class DeterministicActor(nn.Module):
    """DDPG's actor: a projection, two hidden layers and a tanh.

    Args:
        projection: The module that is applied to the features first.
        input_dim: The output size of `projection`.
        hidden_dim: The size of each hidden layer.
        action_dim: The number of action dimensions.
        layer_norm: Whether the hidden layers use LayerNorm.
    """

    def __init__(
        self, projection: nn.Module, input_dim: int, hidden_dim: int, action_dim: int, layer_norm: bool
    ) -> None:
        super().__init__()
        mlp = make_mlp(input_dim, hidden_dim, hidden_dim, action_dim, layer_norm=layer_norm)
        self.net = nn.Sequential(projection, mlp, nn.Tanh())

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, F] to actions [B, A]."""
        return self.net(features)

    def compute_pre_tanh(self, features: Tensor) -> Tensor:
        """Map `features` [B, F] to the input [B, A] of the final tanh."""
        return self.net[:-1](features)


def add_clipped_noise(mean: Tensor, stddev: Tensor | float, clip: float | None = None) -> Tensor:
    """Sample from DrQ-v2's truncated Gaussian.

    The clamp to (-1, 1) uses a straight-through gradient. Otherwise a saturated action would have zero gradient.

    Args:
        mean: The deterministic actions, [B, A].
        stddev: The standard deviation of the noise.
        clip: The maximum absolute value of the noise, or None for no limit.

    Returns:
        Actions in (-1, 1), [B, A].
    """
    noise = stddev * torch.randn_like(mean)
    action = mean + (noise if clip is None else noise.clamp(-clip, clip))
    return action + (action.clamp(-1 + 1e-6, 1 - 1e-6) - action).detach()


class GaussianActor(nn.Module):
    """SAC's tanh-squashed Gaussian actor.

    Args:
        projection: The module that is applied to the features first.
        input_dim: The output size of `projection`.
        hidden_dim: The size of each of the two hidden layers.
        action_dim: The number of action dimensions.
    """

    def __init__(self, projection: nn.Module, input_dim: int, hidden_dim: int, action_dim: int) -> None:
        super().__init__()
        self.net = nn.Sequential(projection, make_mlp(input_dim, hidden_dim, hidden_dim, 2 * action_dim))

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, F] to the tanh of the Gaussian's mean, [B, A]."""
        return self.net(features).chunk(2, -1)[0].tanh()

    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return reparameterized actions [B, A] for `features` [B, F], and their log-densities [B]."""
        mean, unbounded_log_std = self.net(features).chunk(2, -1)
        log_std = LOG_STD_MIN + 0.5 * (LOG_STD_MAX - LOG_STD_MIN) * (unbounded_log_std.tanh() + 1)
        return compute_squashed_gaussian(mean, log_std, torch.randn_like(mean))


def compute_squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Transform standard normal noise to a sample of a tanh-squashed Gaussian.

    Args:
        mean: The Gaussian's mean, [B, A].
        log_std: The logarithm of its standard deviation, [B, A].
        noise: Standard normal samples, [B, A].

    Returns:
        The actions [B, A] and their log-densities [B].
    """
    action = (mean + log_std.exp() * noise).tanh()
    gaussian_log_prob = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    return action, (gaussian_log_prob - torch.log(F.relu(1 - action**2) + 1e-6)).sum(-1)


class GreedyActor(nn.Module):
    """Selects the discrete action to which `q_network` assigns the highest value."""

    def __init__(self, q_network: nn.Module) -> None:
        super().__init__()
        self.q_network = q_network

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, F] to action indices [B]."""
        return self.q_network(features).argmax(-1)
