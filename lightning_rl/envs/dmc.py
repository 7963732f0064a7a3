"""dm_control tasks with pixels, a privileged state and a segmentation mask."""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np
from dm_control import suite
from gymnasium import spaces

from lightning_rl.envs.base import FrameResult, LazyRenderEnv, Observation, make_privileged_space
from lightning_rl.envs.camera_rotation import render_rotated_view
from lightning_rl.envs.rendering import Renderer, make_fixed_camera
from lightning_rl.envs.visual_modes import VisualMode

EPISODE_FRAMES = 1000
_CAMERA_IDS = {"quadruped": 2}  # as in DrQ-v2; every other domain uses camera 0


class DMControlEnv(LazyRenderEnv):
    """A task of the DeepMind Control Suite, truncated after `EPISODE_FRAMES` frames.

    Args:
        domain: The suite's domain name, such as "walker".
        task: The task name within `domain`, such as "walk".
        visual_mode: The modification of the rendered images.
        image_size: The height and width of the images, in pixels.
        stock_renderer: Whether to keep the model's rendering quality settings.
        camera: The name or index of a camera of the model; None for the benchmark's.
    """

    typical_episode_frames = EPISODE_FRAMES
    has_trusted_observations = True
    has_rotated_view = True

    def __init__(
        self,
        domain: str,
        task: str,
        visual_mode: VisualMode,
        image_size: int,
        stock_renderer: bool,
        camera: str | None = None,
    ) -> None:
        # Some tasks generate a random model. A constant seed gives every instance the same one.
        self.env = suite.load(domain, task, task_kwargs={"random": 0})
        self.visual_mode = visual_mode
        physics = self.env.physics
        visual_mode.extend_model(physics)
        viewpoint = make_fixed_camera(physics.model.ptr, camera or str(_CAMERA_IDS.get(domain, 0)))
        self.renderer = Renderer(physics.model.ptr, physics.data.ptr, viewpoint, image_size, stock_renderer)
        visual_mode.attach_renderer(self.renderer)
        action_spec = self.env.action_spec()
        low, high = (np.broadcast_to(bound, action_spec.shape) for bound in (action_spec.minimum, action_spec.maximum))
        is_unbounded = high >= mujoco.mjMAXVAL  # dm_control represents infinity as mjMAXVAL
        low, high = np.where(is_unbounded, -np.inf, low), np.where(is_unbounded, np.inf, high)
        self.action_space = spaces.Box(low, high, dtype=np.float64)
        state_dim = sum(int(np.prod(spec.shape)) for spec in self.env.observation_spec().values())
        self.observation_space = make_privileged_space(image_size, state_dim)
        self._frame_count = 0

    def start_episode(self, seed: int, episode_index: int) -> None:
        """Reset the physics and the visual mode from `seed`."""
        self._seed = seed
        self.env.task.random.seed(seed)
        self._time_step = self.env.reset()
        self._frame_count = 0
        self.renderer.upload_height_fields()
        self.visual_mode.start_episode(np.random.default_rng(seed), episode_index)

    def advance_frame(self, action: Any) -> FrameResult:
        """Apply `action` for one control step. A final step with a discount of 0 is a termination."""
        self._time_step = time_step = self.env.step(action)
        self._frame_count += 1
        terminated = time_step.last() and time_step.discount == 0
        truncated = not terminated and (time_step.last() or self._frame_count >= EPISODE_FRAMES)
        return float(time_step.reward), bool(terminated), bool(truncated), {}

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the observation's `keys`. `state` is the concatenation of dm_control's observations."""
        obs = self.visual_mode.render_observation(keys)
        if "state" in keys:
            arrays = self._time_step.observation.values()
            obs["state"] = np.concatenate([np.ravel(array) for array in arrays], dtype=np.float32)
        return obs

    def observe_rotated_view(self) -> Observation:
        """Render a rotated view. Its angles depend only on the seed and the frame count, so a resume repeats them."""
        return render_rotated_view(self.renderer, np.random.default_rng([self._seed, self._frame_count]))

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the visual mode's provenance for the first `episode_count` episodes."""
        return self.visual_mode.get_provenance(episode_count)

    def close(self) -> None:
        """Free the renderer."""
        self.renderer.close()
