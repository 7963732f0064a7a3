"""Gives any Gymnasium environment the interface of `LazyRenderEnv`."""

from collections.abc import Collection
from typing import Any

import gymnasium
from gymnasium import spaces

from lightning_rl.envs.base import FrameResult, LazyRenderEnv, Observation
from lightning_rl.envs.time_limit import get_time_limit
from lightning_rl.spaces import OBSERVATION_NAME

_DEFAULT_TYPICAL_EPISODE_FRAMES = 200


class GymnasiumAdapter(LazyRenderEnv):
    """Wraps a Gymnasium environment. An observation that is not a Dict gets the key "observation".

    Args:
        env: The environment.

    Attributes:
        raw_obs: The latest observation of `env`.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.typical_episode_frames = get_time_limit(env) or _DEFAULT_TYPICAL_EPISODE_FRAMES
        self.env, space = env, env.observation_space
        self._is_dict = isinstance(space, spaces.Dict)
        self.observation_space = space if isinstance(space, spaces.Dict) else spaces.Dict({OBSERVATION_NAME: space})
        self.action_space = env.action_space
        self.raw_obs: Any = None

    def start_episode(self, seed: int, episode_index: int) -> None:
        """Reset the wrapped environment with `seed`."""
        self.raw_obs, _ = self.env.reset(seed=seed)

    def advance_frame(self, action: Any) -> FrameResult:
        """Step the wrapped environment with `action`."""
        self.raw_obs, reward, terminated, truncated, info = self.env.step(action)
        return float(reward), bool(terminated), bool(truncated), info

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the latest observation, unconverted and with all of its keys."""
        return self.raw_obs if self._is_dict else {OBSERVATION_NAME: self.raw_obs}

    def render(self) -> Any:
        """Return the wrapped environment's image, or None if its `render_mode` is not "rgb_array"."""
        return self.env.render() if self.env.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Close the wrapped environment."""
        self.env.close()
