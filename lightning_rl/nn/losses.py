"""Equations that several methods share. Each returns one value per sample, [B]."""

from torch import Tensor


def compute_td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Compute the n-step TD target (ISSA, Equation 2).

    Args:
        reward: The discounted sum of n rewards, [B].
        discount: gamma^n, or 0 if the episode terminated within the n steps, [B].
        next_value: The value of the observation n steps later, [B].

    Raises:
        ValueError: If the shapes differ, because they would broadcast.
    """
    if not reward.shape == discount.shape == next_value.shape:
        raise ValueError(
            "reward, discount and next_value must all have shape [B], "
            f"got {list(reward.shape)}, {list(discount.shape)} and {list(next_value.shape)}."
        )
    return reward + discount * next_value


def compute_critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """Compute the squared TD error, summed over both critics (ISSA, Equation 1).

    Args:
        q: The Q-values of both critics, [2, B].
        target: The TD target, [B].

    Raises:
        ValueError: If the batch shapes differ, because they would broadcast.
    """
    if q.shape[1:] != target.shape:
        raise ValueError(f"q and target must have shapes [2, B] and [B], got {list(q.shape)} and {list(target.shape)}.")
    return (q - target).square().sum(0)


def compute_policy_loss(q: Tensor) -> Tensor:
    """Compute the deterministic policy gradient loss from the minimum of `q` [2, B] (ISSA, Equation 3)."""
    return -q.amin(0)


def compute_soft_value(q: Tensor, log_prob: Tensor, temperature: Tensor) -> Tensor:
    """Compute SAC's soft value: the minimum Q-value plus the entropy bonus.

    Args:
        q: The Q-values of both critics for a sampled action, [2, B].
        log_prob: The log-density of that action, [B].
        temperature: The entropy coefficient, a scalar.
    """
    return q.amin(0) - temperature * log_prob


def compute_temperature_loss(temperature: Tensor, log_prob: Tensor, target_entropy: float) -> Tensor:
    """Compute SAC's temperature loss, which increases `temperature` while the entropy is below `target_entropy`.

    Args:
        temperature: The entropy coefficient, a scalar.
        log_prob: The log-densities of sampled actions, [B]. They receive no gradient.
        target_entropy: The entropy to which the policy is regulated.
    """
    return temperature * (-log_prob.detach() - target_entropy)


def compute_saturation_loss(mean_action: Tensor) -> Tensor:
    """Compute the squared excess of the actor's absolute pre-tanh values over 2, summed over action dimensions.

    The gradient of tanh vanishes for large inputs, so an actor that an undertrained critic saturates cannot recover.
    This loss prevents saturation but cannot reverse all of it: `mean_action` is clamped to 1 - 1e-6, so the gradient
    is zero for pre-tanh values above about 7.2.

    Args:
        mean_action: The actor's output after the tanh, [B, A].
    """
    pre_tanh = mean_action.abs().clamp(max=1 - 1e-6).atanh()
    return (pre_tanh - 2).relu().square().sum(-1)


def compute_imitation_loss(teacher_action: Tensor, student_action: Tensor, stddev: float) -> Tensor:
    """ISSA's Equation 4: return the KL divergence [B] of two Gaussians with means [B, A] and one `stddev`."""
    return (teacher_action - student_action).square().sum(-1) / (2 * stddev**2)
