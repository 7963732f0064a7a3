"""Schedules: functions of `progress`, the completed fraction of a run or phase."""

import math

from torch import Tensor


def interpolate_linear(start: float, end: float, progress: float, end_fraction: float = 1.0) -> float:
    """Interpolate linearly from `start` to `end`, then stay at `end`.

    Args:
        start: The value at `progress` 0.
        end: The value from `end_fraction` on.
        progress: The completed fraction. In a captured update it is a scalar tensor, and so is the result.
        end_fraction: The `progress` at which the value reaches `end`.
    """
    value = start + (end - start) * progress / end_fraction
    if isinstance(progress, Tensor):  # a captured graph cannot branch on a tensor's value
        return value.where(progress < end_fraction, end)
    return value if progress < end_fraction else end


def compute_delayed_decay(progress: float, final_scale: float = 0.1) -> float:
    """Return a multiplier that is 1 until `progress` reaches 0.5, then decays linearly to `final_scale`."""
    return interpolate_linear(1.0, final_scale, max(0.0, 2 * progress - 1))


def compute_warmup_cosine(progress: float, warmup_fraction: float = 0.05) -> float:
    """Return a multiplier with a linear warmup from 0 to 1, followed by a cosine decay to 0.

    Args:
        progress: The completed fraction.
        warmup_fraction: The `progress` at which the multiplier reaches 1.
    """
    if progress < warmup_fraction:
        return progress / warmup_fraction
    return 0.5 + 0.5 * math.cos(math.pi * min(1.0, (progress - warmup_fraction) / (1 - warmup_fraction)))
