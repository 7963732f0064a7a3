"""The base class of Gymnasium environments that can step without rendering."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lightning_rl.spaces import BACKGROUND, GROUND

Observation = dict[str, np.ndarray]  # one step of one environment, by observation key
FrameResult = tuple[float, bool, bool, dict[str, Any]]  # reward, terminated, truncated, info


class LazyRenderEnv(gymnasium.Env):
    """Splits `step` into `advance_frame` and `observe`, so that an image is rendered only on request.

    Attributes:
        typical_episode_frames: The episode length that the estimate of a run's duration assumes.
        has_trusted_observations: Whether to omit the check of the first observation against `observation_space`.
        has_rotated_view: Whether `observe_rotated_view` is implemented.
    """

    observation_space: spaces.Dict
    typical_episode_frames: int
    has_trusted_observations = False
    has_rotated_view = False
    render_mode = "rgb_array"
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    @abstractmethod
    def start_episode(self, seed: int, episode_index: int) -> None:
        """Reset the simulator without rendering.

        Args:
            seed: The episode's seed.
            episode_index: The episode's index within an evaluation, which selects the video or the camera angles.
        """

    @abstractmethod
    def advance_frame(self, action: Any) -> FrameResult:
        """Apply `action`, an element of `action_space`, for one frame without rendering."""

    @abstractmethod
    def observe(self, keys: Collection[str]) -> Observation:
        """Return the current observation's `keys`, with `pixels` as uint8 [H, W, 3]."""

    def observe_rotated_view(self) -> Observation:
        """Return the `ROTATED_VIEW_KEYS`: the current state, seen by the camera after a random rotation."""
        raise NotImplementedError

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the source of the visual assets of the first `episode_count` episodes, to be stored with scores."""
        return {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        """Start an episode and return its first observation. `options["episode"]` is the episode index."""
        super().reset(seed=seed)
        self.start_episode(int(self.np_random.integers(2**32)), (options or {}).get("episode", 0))
        return self.observe(self.observation_space.spaces), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Apply `action` for one frame and return Gymnasium's step tuple, with every observation key."""
        frame_result = self.advance_frame(action)
        return self.observe(self.observation_space.spaces), *frame_result

    def render(self) -> Any:
        """Return the current image as uint8 [H, W, 3]."""
        return self.observe(["pixels"])["pixels"]


class LazyRenderWrapper(LazyRenderEnv):
    """Delegates everything to `simulator`. A subclass overrides what it changes."""

    def __init__(self, simulator: LazyRenderEnv) -> None:
        self.simulator = simulator
        self.observation_space, self.action_space = simulator.observation_space, simulator.action_space
        self.typical_episode_frames = simulator.typical_episode_frames

    def start_episode(self, seed: int, episode_index: int) -> None:
        self.simulator.start_episode(seed, episode_index)

    def advance_frame(self, action: Any) -> FrameResult:
        return self.simulator.advance_frame(action)

    def observe(self, keys: Collection[str]) -> Observation:
        return self.simulator.observe(keys)

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        return self.simulator.get_provenance(episode_count)

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()


def make_privileged_space(image_size: int, state_dim: int) -> spaces.Dict:
    """Return the space of square `pixels` of side `image_size`, their `mask`, and a `state` of `state_dim` values."""
    return spaces.Dict(
        pixels=spaces.Box(0, 255, (image_size, image_size, 3), np.uint8),
        state=spaces.Box(-np.inf, np.inf, (state_dim,), np.float32),
        mask=spaces.Box(BACKGROUND, GROUND, (image_size, image_size), np.uint8),
    )
