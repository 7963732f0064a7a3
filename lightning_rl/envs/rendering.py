"""Fast offscreen rendering of small MuJoCo images."""

import atexit
import functools
import importlib
import os
from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from lightning_rl.envs.base import Observation
from lightning_rl.errors import UsageError
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND

_RenderFlag = mujoco.mjtRndFlag
_MASK_ENABLED_FLAGS = [int(_RenderFlag.mjRND_SEGMENT), int(_RenderFlag.mjRND_IDCOLOR)]
_MASK_DISABLED_FLAGS = [
    int(getattr(_RenderFlag, f"mjRND_{name}")) for name in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE")
]
_GROUND_GEOM_TYPES = (int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD))
_MAX_GEOMS = 2000


@functools.cache
def _get_gl_context() -> mujoco.GLContext:
    """Return the process's only OpenGL context. With several, a renderer could write to or free another's buffers."""
    # `mujoco.GLContext` is selected on import, which a user's environment can do before MUJOCO_GL is set.
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    module = importlib.import_module(f"mujoco.{backend}") if backend in ("egl", "osmesa") else mujoco
    return module.GLContext(8, 8)


def _register_context_cleanup(context: mujoco.GLContext) -> None:
    """Free `context` before the exit handlers that are registered so far, such as dm_control's, which terminates EGL.

    Freeing it after that, or in its finalizer after the EGL module is cleared, would print a traceback.
    """
    atexit.unregister(context.free)
    atexit.register(context.free)


def make_fixed_camera(model: mujoco.MjModel, name: str) -> mujoco.MjvCamera:
    """Return the camera of `model` whose name or decimal index is `name`.

    Raises:
        UsageError: If the model has no such camera.
    """
    names = [model.camera(index).name for index in range(model.ncam)]
    indices = {str(index): index for index in range(model.ncam)} | {name: index for index, name in enumerate(names)}
    if name not in indices:
        choices = ", ".join(f"{index} ({name})" if name else str(index) for index, name in enumerate(names))
        raise UsageError(f"camera={name} is not in the model. Its cameras are: {choices or 'none'}.")
    camera = mujoco.MjvCamera()
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, indices[name]
    return camera


class Renderer:
    """Renders the RGB image and the segmentation mask of one camera.

    Args:
        model: The MuJoCo model. Its visualization settings are modified in place.
        data: The simulation state to render.
        camera: The viewpoint.
        image_size: The height and width of the images, in pixels.
        stock_renderer: Whether to keep the model's quality settings. Otherwise the framebuffer, the shadow map and
            the mesh resolution are reduced to match `image_size`.
        geom_labels: The mask label of each geom that is not `FOREGROUND`, by id; None for `find_ground_geoms`.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        camera: mujoco.MjvCamera,
        image_size: int,
        stock_renderer: bool,
        geom_labels: Mapping[int, int] | None = None,
    ) -> None:
        self.model, self.data, self.camera = model, data, camera
        framebuffer, quality = model.vis.global_, model.vis.quality
        if stock_renderer:
            framebuffer.offwidth = max(framebuffer.offwidth, image_size)
            framebuffer.offheight = max(framebuffer.offheight, image_size)
        else:
            framebuffer.offwidth = framebuffer.offheight = image_size
            quality.shadowsize = 256 * max(1, round(image_size / 84))
            quality.numslices, quality.numstacks, quality.numquads = 12, 6, 1
        self._context: mujoco.MjrContext | None = None  # created for the first image, because that is slow
        self._scene = mujoco.MjvScene(model, _MAX_GEOMS)
        self._options = mujoco.MjvOption()
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        geom_labels = geom_labels or dict.fromkeys(find_ground_geoms(model), GROUND)
        self._labels = {(int(mujoco.mjtObj.mjOBJ_GEOM), geom_id): label for geom_id, label in geom_labels.items()}
        self._viewport = mujoco.MjrRect(0, 0, image_size, image_size)

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `pixels` (uint8 [H, W, 3]) and `mask` (uint8 [H, W]), each only if it is in `keys`."""
        obs: Observation = {}
        if "pixels" in keys or "mask" in keys:
            categories = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(self.model, self.data, self._options, None, self.camera, categories, self._scene)
        if "pixels" in keys:
            obs["pixels"] = self._render_image()
        if "mask" in keys:
            obs["mask"] = self._render_mask()
        return obs

    def upload_texture(self, texture_id: int) -> None:
        """Copy the model's texture `texture_id` to OpenGL."""
        mujoco.mjr_uploadTexture(self.model, self._activate_context(), texture_id)

    def upload_height_fields(self) -> None:
        """Copy the model's height fields to OpenGL."""
        if self._context is not None:  # a new context copies them itself
            for height_field_id in range(self.model.nhfield):
                mujoco.mjr_uploadHField(self.model, self._activate_context(), height_field_id)

    def close(self) -> None:
        """Free this renderer's OpenGL resources."""
        if self._context is not None:
            self._activate_context().free()
            self._context = None

    def _activate_context(self) -> mujoco.MjrContext:
        _get_gl_context().make_current()
        if self._context is None:
            _register_context_cleanup(_get_gl_context())
            self._context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        return self._context

    def _render_image(self) -> np.ndarray:
        context = self._activate_context()
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        mujoco.mjr_render(self._viewport, self._scene, context)
        image = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(image, None, self._viewport, context)
        return image[::-1].copy()  # OpenGL's first row is the bottom one

    def _render_mask(self) -> np.ndarray:
        # Segmentation renders a geom with the color value `segid + 1`, so the red channel becomes the class label.
        for geom in self._scene.geoms[: self._scene.ngeom]:
            geom.segid = (self._labels.get((geom.objtype, geom.objid), FOREGROUND) - 1) % 256  # -1 would not be drawn
        flags = self._scene.flags
        previous_flags = flags.copy()
        flags[_MASK_ENABLED_FLAGS], flags[_MASK_DISABLED_FLAGS] = True, False
        mask = self._render_image()[..., 0]
        flags[:] = previous_flags
        return mask.clip(BACKGROUND, GROUND)


def get_texture_array(model: mujoco.MjModel, texture_id: int) -> np.ndarray:
    """Return a writable uint8 [H, W, C] view of the texture `texture_id` of `model`."""
    shape = model.tex_height[texture_id], model.tex_width[texture_id], model.tex_nchannel[texture_id]
    return model.tex_data[model.tex_adr[texture_id] :][: np.prod(shape)].reshape(shape)


def find_ground_geoms(model: mujoco.MjModel) -> list[int]:
    """Return the ids of the geoms of `model` that a mask labels `GROUND`.

    These are planes, height fields, and static geoms with the material `decoration`, such as cartpole's rails.
    """
    material_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_MATERIAL, "decoration")
    is_static_decoration = (model.geom_matid == material_id) & (model.geom_bodyid == 0) & (material_id >= 0)
    return np.flatnonzero(is_static_decoration | np.isin(model.geom_type, _GROUND_GEOM_TYPES)).tolist()
