"""DrawerWorld on Meta-World 3: a top-down view of a drawer, on a table whose texture depends on the mode."""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from lightning_rl.envs import sawyer
from lightning_rl.envs.base import FrameResult, Observation, make_privileged_space
from lightning_rl.envs.rendering import Renderer, make_fixed_camera
from lightning_rl.envs.sawyer import TABLE_CENTER, SawyerEnv
from lightning_rl.envs.table_textures import PROCEDURAL_TEXTURES, load_table_texture

EPISODE_FRAMES = 200
_STATE_DIM = 17
_HIDDEN_GEOM_GROUP = 4


def make_table_texture(mode: str) -> np.ndarray:
    """Return the tabletop texture of `mode` as uint8 [H, W, 3]."""
    if mode != "train":
        return load_table_texture(mode)
    is_light = (np.indices((300, 300)) // 150).sum(0) % 2 == 1
    is_light[[0, -1]] = is_light[:, [0, -1]] = True
    return np.where(is_light[..., None], (51, 76, 102), (25, 51, 76)).astype(np.uint8)


def _compile_model(xml_path: str, texture: np.ndarray) -> mujoco.MjModel:
    """Compile Meta-World's model with DrawerWorld's tabletop. Only rendering changes; collisions do not."""
    spec = mujoco.MjSpec.from_file(xml_path)
    height, width, _ = texture.shape
    builtin = mujoco.mjtBuiltin.mjBUILTIN_FLAT
    spec.add_texture(name="top", type=mujoco.mjtTexture.mjTEXTURE_2D, builtin=builtin, height=height, width=width)
    material = spec.add_material(name="top", texuniform=True, rgba=[0.6, 0.6, 0.5, 1], specular=0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "top"
    for geom in spec.geoms:
        if geom.material in (sawyer.TABLE_MATERIAL, *sawyer.BACKGROUND_MATERIALS):
            geom.group = _HIDDEN_GEOM_GROUP
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    spec.worldbody.add_geom(
        type=plane, size=[0.41, 0.41, 0.1], pos=TABLE_CENTER, material="top", contype=0, conaffinity=0
    )
    for light in spec.lights:
        light.castshadow = False
    model = spec.compile()
    offset = model.tex_adr[model.texture("top").id]
    model.tex_data[offset : offset + texture.size] = texture.ravel()
    model.mat_reflectance[:] = 0
    return model


class DrawerWorldEnv(SawyerEnv):
    """A DrawerWorld task, truncated after `EPISODE_FRAMES` frames.

    Args:
        name: "drawer_open" or "drawer_close".
        mode: The name of the tabletop texture.
        image_size: The height and width of the images, in pixels.
        stock_renderer: Whether to keep the model's rendering quality settings.
        camera: The name or index of a camera of Meta-World's model; None for the benchmark's top-down view.
    """

    typical_episode_frames = EPISODE_FRAMES

    def __init__(self, name: str, mode: str, image_size: int, stock_renderer: bool, camera: str | None = None) -> None:
        super().__init__(name, lambda xml_path: _compile_model(xml_path, make_table_texture(mode)))
        self.is_open_task, self.mode = name == "drawer_open", mode
        if camera is None:
            viewpoint = mujoco.MjvCamera()
            viewpoint.lookat, viewpoint.distance, viewpoint.azimuth, viewpoint.elevation = TABLE_CENTER, 0.96, 180, -90
        else:
            viewpoint = make_fixed_camera(self.env.model, camera)
        self.renderer = Renderer(self.env.model, self.env.data, viewpoint, image_size, stock_renderer)
        self.observation_space = make_privileged_space(image_size, _STATE_DIM)

    def advance_frame(self, action: Any) -> FrameResult:
        """Apply `action` for one frame. `info` has Meta-World's `success`, and `success_loose` for drawer travel."""
        reward, terminated, truncated, info = super().advance_frame(action)
        drawer_extension = -self.env.data.joint("goal_slidey").qpos[0]
        info["success_loose"] = bool(drawer_extension >= 0.07 if self.is_open_task else drawer_extension <= 0.06)
        return reward, terminated, truncated, info

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the observation's `keys`. `state` has relative positions, velocities and the gripper's opening."""
        obs = self.renderer.render_observation(keys)
        if "state" in keys:
            raw_obs = self.metaworld_observation
            hand, handle, goal = raw_obs[sawyer.HAND], raw_obs[sawyer.OBJECT], raw_obs[sawyer.GOAL]
            previous_hand, previous_handle = raw_obs[sawyer.PREVIOUS_HAND], raw_obs[sawyer.PREVIOUS_OBJECT]
            gripper = raw_obs[sawyer.GRIPPER]
            offsets = [hand - TABLE_CENTER, handle - TABLE_CENTER, handle - hand, goal - handle]
            velocities = np.append(hand - previous_hand, handle[1] - previous_handle[1])
            # Offsets in decimeters and velocities in centimeters per frame have magnitudes near 1.
            obs["state"] = np.concatenate([10 * np.ravel(offsets), 100 * velocities, gripper], dtype=np.float32)
        return obs

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return a `source` entry if the texture is generated."""
        # Reports pool scores by this stored value, so it must not change.
        return {"source": "generated stand-in texture"} if self.mode in PROCEDURAL_TEXTURES else {}
