"""Antialiased images in which only the moving bodies are rendered at each step."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import mujoco
import numpy as np
from PIL import Image

from lightning_rl.envs.base import Observation
from lightning_rl.envs.rendering import Renderer
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND

SUPERSAMPLING_FACTOR = 2  # on each axis; in Mesa's software rasterizer, this is faster than multisampling


class _StaticLayer(NamedTuple):
    """The bodies that are welded to the world. Rows are in OpenGL's order, from the bottom."""

    colors: np.ndarray  # uint8 [S, S, 3], at the supersampled size
    depth: np.ndarray  # float32 [S, S]
    is_foreground: np.ndarray  # bool [S, S]
    mask_labels: np.ndarray  # uint8 [H, W], the mask's label where it is not FOREGROUND


class LayeredRenderer(Renderer):
    """Composites the moving bodies by depth over a stored image of the static ones. The depth test also gives the mask.

    The model must have no shadows or reflections. A translucent moving geom, which writes no depth, is visible only in
    front of another moving geom. The arguments are those of `Renderer`; `camera` is one of the model's cameras.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        camera: mujoco.MjvCamera,
        image_size: int,
        geom_labels: Mapping[int, int],
    ) -> None:
        model.vis.quality.offsamples = 0
        super().__init__(model, data, camera, SUPERSAMPLING_FACTOR * image_size, False, geom_labels)
        self._static_layer: _StaticLayer | None = None
        is_fixed_in_body = model.cam_mode[camera.fixedcamid] == mujoco.mjtCamLight.mjCAMLIGHT_FIXED
        self._is_camera_static = is_fixed_in_body and model.cam_bodyid[camera.fixedcamid] == 0

    def discard_static_layer(self) -> None:
        """Render the static bodies again for the next image. Call this after changing their poses in the model."""
        self._static_layer = None

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `pixels` (uint8 [H, W, 3]) and `mask` (uint8 [H, W]), each only if it is in `keys`."""
        obs: Observation = {}
        if "pixels" not in keys and "mask" not in keys:
            return obs
        if self._static_layer is None or not self._is_camera_static:
            self._static_layer = self._render_static_layer()
        static = self._static_layer
        colors, depth = self._render_layer(mujoco.mjtCatBit.mjCAT_DYNAMIC)
        is_moving = depth < static.depth
        if "pixels" in keys:
            image = Image.composite(*map(Image.fromarray, (colors, static.colors, is_moving)))
            obs["pixels"] = np.asarray(image.reduce(SUPERSAMPLING_FACTOR))[::-1].copy()
        if "mask" in keys:
            is_foreground = _is_half_covered(is_moving | static.is_foreground)
            obs["mask"] = np.where(is_foreground, np.uint8(FOREGROUND), static.mask_labels)[::-1].copy()
        return obs

    def _render_static_layer(self) -> _StaticLayer:
        colors, depth = self._render_layer(mujoco.mjtCatBit.mjCAT_STATIC)
        mask = self._render_mask()[::-1]
        mask_labels = np.where(_is_half_covered(mask == GROUND), GROUND, BACKGROUND).astype(np.uint8)
        return _StaticLayer(colors, depth, mask == FOREGROUND, mask_labels)

    def _render_layer(self, category: mujoco.mjtCatBit) -> tuple[np.ndarray, np.ndarray]:
        """Return the colors and the depth of the geoms and sites in `category`."""
        mujoco.mjv_updateScene(self.model, self.data, self._options, None, self.camera, category, self._scene)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = category == mujoco.mjtCatBit.mjCAT_STATIC
        context, shape = self._activate_context(), (self._viewport.height, self._viewport.width)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        mujoco.mjr_render(self._viewport, self._scene, context)
        colors, depth = np.empty((*shape, 3), np.uint8), np.empty(shape, np.float32)
        mujoco.mjr_readPixels(colors, depth, self._viewport, context)
        return colors, depth


def _is_half_covered(samples: np.ndarray) -> np.ndarray:
    """Return, for each pixel, whether at least half of its elements of `samples` (bool [S, S]) are true."""
    return np.asarray(Image.fromarray(samples).convert("L").reduce(SUPERSAMPLING_FACTOR)) >= 127
