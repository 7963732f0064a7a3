"""Images and masks of a Gymnasium MuJoCo environment, from our renderer instead of its own."""

from collections.abc import Collection
from typing import Any

import mujoco

from lightning_rl.envs.base import Observation
from lightning_rl.envs.rendering import Renderer, make_fixed_camera

_TRACKING_CAMERA = "track"  # follows the body in Gymnasium's locomotion models


class MujocoImages:
    """Renders the model of `env`.

    Args:
        env: An unwrapped environment with the attributes `model`, `data` and `mujoco_renderer`.
        camera: The name or index of a camera of the model. If None: the camera that `env` was created with, or else
            the model's camera `track`, or else the default view of `env`.
        image_size: The height and width of the images, in pixels.
        stock_renderer: Whether to keep the model's rendering quality settings.
    """

    def __init__(self, env: Any, camera: str | None, image_size: int, stock_renderer: bool) -> None:
        self._env, self._camera, self._image_size, self._stock_renderer = env, camera, image_size, stock_renderer
        self._renderer = self._make_renderer()

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `pixels` (uint8 [H, W, 3]) and `mask` (uint8 [H, W]), each only if it is in `keys`."""
        if "pixels" not in keys and "mask" not in keys:
            return {}
        if self._renderer.model is not self._env.model or self._renderer.data is not self._env.data:
            self._renderer.close()  # the environment compiled a new model in `reset`
            self._renderer = self._make_renderer()
        if hasattr(self._env, "_render_callback"):  # Gymnasium-Robotics positions the goal marker in it
            self._env._render_callback()
        return self._renderer.render_observation(keys)

    def close(self) -> None:
        """Free the renderer."""
        self._renderer.close()

    def _make_renderer(self) -> Renderer:
        return Renderer(self._env.model, self._env.data, self._make_camera(), self._image_size, self._stock_renderer)

    def _make_camera(self) -> mujoco.MjvCamera:
        model, own_renderer = self._env.model, self._env.mujoco_renderer
        if self._camera is not None:
            return make_fixed_camera(model, self._camera)
        for camera_id in (
            own_renderer.camera_id,
            mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, _TRACKING_CAMERA),
        ):
            if camera_id >= 0:
                return make_fixed_camera(model, str(camera_id))
        camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, camera)
        for name, value in (own_renderer.default_cam_config or {}).items():
            setattr(camera, name, value)
        return camera
