"""Conversion of a method's actions to an environment's, which training, evaluation, `act` and exports share."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lightning_rl.errors import UsageError
from lightning_rl.spaces import Spaces

MAX_ACTION_COMBINATIONS = 1024  # a Q-network has one output for each combination


def describe_action_space(space: gymnasium.Space, integer_actions: str, env_name: str) -> dict[str, Any]:
    """Return the fields of `Spaces` that describe an action space.

    Args:
        space: The environment's action space.
        integer_actions: The setting of that name.
        env_name: The environment's name, for error messages.

    Raises:
        UsageError: If `space` is not supported.
    """
    if isinstance(space, spaces.Discrete):
        return {"action_size": int(space.n), "discrete": True, "action_start": int(space.start)}
    if isinstance(space, spaces.Box):
        if not space.is_bounded():
            raise UsageError(
                f"The action space of {env_name} must have finite bounds, got {space}. Set `action_space` to a Box "
                "with the range that the policy should use, for example in a gymnasium.ActionWrapper."
            )
        low, high = space.low, space.high
        is_integer = np.dtype(space.dtype).kind != "f"
        fields = {"action_size": int(low.size), "rounds_actions": is_integer and integer_actions == "round"}
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        is_binary = isinstance(space, spaces.MultiBinary)
        low = np.zeros(space.shape, int) if is_binary else space.start  # type: ignore[union-attr]
        high = low + (1 if is_binary else space.nvec - 1)  # type: ignore[union-attr]
        combination_count = math.prod((high - low + 1).ravel().tolist())
        if combination_count > MAX_ACTION_COMBINATIONS:
            raise UsageError(
                f"The action space {space} of {env_name} has {combination_count} combinations, and at most "
                f"{MAX_ACTION_COMBINATIONS} are supported. Declare it as a Box with an integer dtype, and use algo=sac."
            )
        fields = {"action_size": combination_count, "discrete": True}
    else:
        raise UsageError(
            f"The action space of {env_name} must be Discrete, MultiDiscrete, MultiBinary or Box, got "
            f"{type(space).__name__}. Convert it to one of those with gymnasium.wrappers.TransformAction."
        )
    return fields | {
        "action_low": low.ravel().tolist(),
        "action_high": high.ravel().tolist(),
        "action_shape": tuple(map(int, low.shape)),
        "action_dtype": str(space.dtype),
    }


class ActionDecoder:
    """Maps a method's actions to the environment's values, for NumPy arrays or for torch tensors.

    Args:
        env_spaces: The environment's spaces.
        float_dtype: The precision in which continuous actions are scaled.
        convert_array: Converts a NumPy array to the type of the actions.
    """

    def __init__(
        self, env_spaces: Spaces, float_dtype: type = np.float64, convert_array: Callable[..., Any] = np.asarray
    ) -> None:
        self.spaces = env_spaces
        dtype: Any = np.int64 if env_spaces.discrete else float_dtype
        low, high = np.array(env_spaces.action_low, dtype), np.array(env_spaces.action_high, dtype)
        if env_spaces.discrete:
            counts = high - low + 1
            self._counts, self._strides = convert_array(counts), convert_array(counts.prod() // counts.cumprod())
        else:  # a bound that `float_dtype` cannot represent is rounded toward the other bound
            low = np.where(low < np.array(env_spaces.action_low), np.nextafter(low, high), low)
            high = np.where(high > np.array(env_spaces.action_high), np.nextafter(high, low), high)
        self._low, self._high, self._range = convert_array(low), convert_array(high), convert_array(high - low)

    def decode(self, action: Any) -> Any:
        """Convert actions with any leading dimensions.

        Args:
            action: Values in [-1, 1], [..., A], or indices from 0, [...]. An index enumerates the combinations of a
                `MultiDiscrete` space in row-major order.

        Returns:
            Flat values within the bounds, [..., A], or [...] for a `Discrete` space.
        """
        if not self.spaces.discrete:
            values = (self._low + (action + 1) * 0.5 * self._range).clip(max=self._high)
            return values.round() if self.spaces.rounds_actions else values
        if not self.spaces.action_low:
            return action + self.spaces.action_start
        return self._low + action[..., None] // self._strides % self._counts


def format_action(values: np.ndarray, env_spaces: Spaces) -> np.ndarray:
    """Give a result of `ActionDecoder.decode` the shape and the dtype of the action space in `env_spaces`."""
    if env_spaces.action_shape is None:
        return values
    return values.astype(env_spaces.action_dtype).reshape(values.shape[:-1] + env_spaces.action_shape)
