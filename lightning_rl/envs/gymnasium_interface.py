"""A simulator behind Gymnasium's interface, with action repeat and frame stacking."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lightning_rl.envs.base import LazyRenderEnv
from lightning_rl.envs.observation_layout import (
    DEFAULT_PRIVILEGED_KEYS,
    ConversionConfig,
    has_images,
    make_image_field,
    move_channels_first,
)
from lightning_rl.envs.time_limit import StepTuple

_SEED_COUNT = 2**32  # the range of `numpy.random.RandomState.seed`


class GymnasiumInterface(gymnasium.Env):
    """Observes stacked `pixels`, [C * frame_stack, H, W] with the oldest frame first, and any other policy inputs.

    Args:
        simulator: The environment to step.
        action_repeat: Frames in one step. Only the last is rendered.
        frame_stack: The number of consecutive images in an observation; the first of an episode is repeated. None
            for one image in the layout of `simulator`.
        privileged: Whether observations are dictionaries that also have the `state` and the `mask` of `simulator`.
        render_mode: None or "rgb_array".

    Attributes:
        next_episode_index: If set, selects the video or camera angles when `reset` has no `options["episode"]`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        simulator: LazyRenderEnv,
        action_repeat: int,
        frame_stack: int | None,
        privileged: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.simulator, self.action_repeat, self.render_mode = simulator, action_repeat, render_mode
        self.next_episode_index: int | None = None
        self._frames: deque[np.ndarray] = deque(maxlen=frame_stack or 1)
        self._frame_stack = frame_stack
        subspaces: dict[str, Any] = dict(simulator.observation_space.spaces)
        if "pixels" in subspaces and frame_stack:
            space = subspaces["pixels"]
            self._image = make_image_field(("pixels",), space, ConversionConfig(), "the environment")
            low, high = (self._stack_frames([bound] * frame_stack) for bound in (space.low, space.high))
            subspaces["pixels"] = spaces.Box(low, high, dtype=space.dtype)
        inputs = {key: space for key, space in subspaces.items() if key not in DEFAULT_PRIVILEGED_KEYS}
        if not privileged and ("pixels" in inputs or has_images(spaces.Dict(inputs), "auto")):
            subspaces = inputs
        self._keys = list(subspaces)
        self.observation_space = spaces.Dict(subspaces) if len(self._keys) > 1 else subspaces[self._keys[0]]
        self.action_space = action_space = simulator.action_space
        if isinstance(action_space, spaces.Box) and action_space.dtype == np.float64:  # most libraries expect float32
            self.action_space = spaces.Box(action_space.low.astype(np.float32), action_space.high.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start the episode that `seed` starts in our evaluation. `options["episode"]` is its index there."""
        super().reset(seed=seed)
        sampled_seed, sampled_index = self.np_random.integers(_SEED_COUNT, size=2).tolist()
        default_index = sampled_index if self.next_episode_index is None else self.next_episode_index
        episode_index = (options or {}).get("episode", default_index)
        self.simulator.start_episode(sampled_seed if seed is None else seed % _SEED_COUNT, episode_index)
        self._frames.clear()
        return self._observe(), {}

    def step(self, action: Any) -> StepTuple:
        """Apply `action` for `action_repeat` frames. Rewards are summed, and `success` flags are set by any frame."""
        step_reward = 0.0
        step_info: dict[str, Any] = {}
        for _ in range(self.action_repeat):
            reward, terminated, truncated, info = self.simulator.advance_frame(action)
            step_reward += reward
            step_info = info | {key: value for key, value in step_info.items() if key.startswith("success") and value}
            if terminated or truncated:
                break
        return self._observe(), step_reward, terminated, truncated, step_info

    def render(self) -> Any:
        """Return the latest image as uint8 [H, W, 3], or None if `render_mode` is None."""
        if self.render_mode is None:
            return None
        # Rendering again would advance a background video.
        return self._frames[-1].copy() if self._frames else self.simulator.render()

    def close(self) -> None:
        """Close the simulator."""
        self.simulator.close()

    def _stack_frames(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        return np.ascontiguousarray(
            np.concatenate([move_channels_first(frame, self._image.channels_last) for frame in frames])
        )

    def _observe(self) -> Any:
        raw_obs = self.simulator.observe(self._keys)
        obs = {key: raw_obs[key] for key in self._keys}
        if "pixels" in obs:
            frame = np.array(obs["pixels"])  # a wrapper may overwrite its array in the next step
            self._frames.extend([frame] * (1 if self._frames else self._frame_stack or 1))
            obs["pixels"] = self._stack_frames(self._frames) if self._frame_stack else frame.copy()
        return obs if len(self._keys) > 1 else obs[self._keys[0]]
