"""The 50 tasks of Meta-World, with pixels, a privileged state and a mask. The mode selects the table's texture."""

import copy
import functools
import math
from collections.abc import Collection
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from lightning_rl.envs import sawyer
from lightning_rl.envs.base import Observation, make_privileged_space
from lightning_rl.envs.layered_rendering import LayeredRenderer
from lightning_rl.envs.model_simplification import decimate_meshes, replace_texture, shrink_textures
from lightning_rl.envs.rendering import Renderer, make_fixed_camera
from lightning_rl.envs.sawyer import SawyerEnv
from lightning_rl.envs.table_textures import load_table_texture
from lightning_rl.spaces import BACKGROUND, GROUND

EPISODE_FRAMES = 500
DEFAULT_CAMERA = "corner4"
_STATE_DIM = 45
_PROPRIOCEPTION_DIM = 4
_FIELD_OF_VIEW_METERS = 1.0  # the approximate width that the default camera sees at the distance of the arm
_ROBOT_CELL_PIXELS, _OBJECT_CELL_PIXELS = 1.6, 0.4  # for mesh decimation; the robot has most faces
_TEXELS_PER_PIXEL = 3
_HALF_ROLL_QUATERNION = np.array([0.0, 0.0, 0.0, 1.0])


@functools.lru_cache(maxsize=2)
def _load_model(xml_path: str, mode: str, simplified_image_size: int | None) -> mujoco.MjModel:
    """Compile a task's model for `mode`, and simplify it unless the size is None. Only rendering changes."""
    model = mujoco.MjModel.from_xml_path(xml_path)
    _roll_cameras_upright(model)
    if simplified_image_size is not None:
        model.light_castshadow[:] = False
        model.mat_reflectance[:] = 0
        shrink_textures(model, 2 ** math.ceil(math.log2(_TEXELS_PER_PIXEL * simplified_image_size)))
        is_robot_geom = model.body_rootid[model.geom_bodyid] == model.body("base").id
        is_robot_mesh = np.isin(range(model.nmesh), model.geom_dataid[is_robot_geom])
        cell_pixels = np.where(is_robot_mesh, _ROBOT_CELL_PIXELS, _OBJECT_CELL_PIXELS)
        decimate_meshes(model, cell_pixels * _FIELD_OF_VIEW_METERS / simplified_image_size)
    if mode != "train":
        texture_id = model.material(sawyer.TABLE_MATERIAL).texid[mujoco.mjtTextureRole.mjTEXROLE_RGB]
        replace_texture(model, texture_id, load_table_texture(mode))
    return model


def _roll_cameras_upright(model: mujoco.MjModel) -> None:
    """Roll each static camera whose up axis points downward by 180 degrees. These are the four `corner` cameras."""
    up_axis = np.empty(3)
    for camera_id in np.flatnonzero(model.cam_bodyid == 0):
        quaternion = model.cam_quat[camera_id]
        mujoco.mju_rotVecQuat(up_axis, np.array([0.0, 1.0, 0.0]), quaternion)
        if up_axis[2] < 0:
            mujoco.mju_mulQuat(quaternion, quaternion.copy(), _HALF_ROLL_QUATERNION)


def _label_static_geoms(model: mujoco.MjModel) -> dict[int, int]:
    """Return the mask label of each geom of the table, its walls and the floor, by geom id."""
    labels = {sawyer.TABLE_MATERIAL: GROUND} | dict.fromkeys(sawyer.BACKGROUND_MATERIALS, BACKGROUND)
    labels_by_id = {mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_MATERIAL, name): labels[name] for name in labels}
    return {
        geom_id: labels_by_id[material_id]
        for geom_id, material_id in enumerate(model.geom_matid.tolist())
        if material_id >= 0 and material_id in labels_by_id
    }


class MetaWorldEnv(SawyerEnv):
    """A Meta-World task, truncated after `EPISODE_FRAMES` frames.

    Args:
        task: Meta-World's name of the task, with underscores and no version, such as "pick_place".
        mode: "train" for the task's own table, or the name of another texture.
        image_size: The height and width of the images, in pixels.
        stock_renderer: Whether to keep the model's shadows, reflections, meshes, textures and quality settings.
        camera: The name or index of a camera of the model; None for `DEFAULT_CAMERA`.
        proprioception: Whether observations have the key `proprioception`, which a policy reads.
    """

    typical_episode_frames = EPISODE_FRAMES

    def __init__(
        self,
        task: str,
        mode: str,
        image_size: int,
        stock_renderer: bool,
        camera: str | None = None,
        proprioception: bool = False,
    ) -> None:
        simplified_image_size = None if stock_renderer else image_size
        super().__init__(task, lambda xml_path: copy.copy(_load_model(xml_path, mode, simplified_image_size)))
        model = self.env.model
        self._initial_positions = model.body_pos.copy(), model.site_pos.copy()
        viewpoint = make_fixed_camera(model, camera or DEFAULT_CAMERA)
        if stock_renderer:
            self.renderer = Renderer(model, self.env.data, viewpoint, image_size, True, _label_static_geoms(model))
        else:
            self.renderer = LayeredRenderer(model, self.env.data, viewpoint, image_size, _label_static_geoms(model))
        self.observation_space = make_privileged_space(image_size, _STATE_DIM)
        if proprioception:
            space = gymnasium.spaces.Box(-np.inf, np.inf, (_PROPRIOCEPTION_DIM,), np.float32)
            self.observation_space["proprioception"] = space

    def start_episode(self, seed: int, episode_index: int) -> None:
        """Reset the arm, and sample the positions of the objects and of the goal from `seed`."""
        super().start_episode(seed, episode_index)
        if isinstance(self.renderer, LayeredRenderer):
            self.renderer.discard_static_layer()

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the observation's `keys`.

        `state` is Meta-World's observation [39], then the offsets from the hand to the object [3] and to the goal [3].
        `proprioception` is the hand's offset from the table's center in decimeters [3], then the gripper's opening.
        """
        obs = self.renderer.render_observation(keys)
        raw_obs = self.metaworld_observation
        hand = raw_obs[sawyer.HAND]
        arrays: list[Any]
        if "state" in keys:
            arrays = [raw_obs, raw_obs[sawyer.OBJECT] - hand, raw_obs[sawyer.GOAL] - hand]
            obs["state"] = np.concatenate(arrays, dtype=np.float32)
        if "proprioception" in keys:
            arrays = [10 * (hand - sawyer.TABLE_CENTER), raw_obs[sawyer.GRIPPER]]
            obs["proprioception"] = np.concatenate(arrays, dtype=np.float32)
        return obs

    def _reset_simulation(self) -> None:
        """Sample a layout, and start it as a new instance of Meta-World's benchmark would.

        Meta-World's `reset` calls `reset_model` twice, because some tasks read the poses that the first call writes to
        the model. So both calls must use one layout, and only the second needs to simulate the hand's approach.
        """
        env = self.env
        env.model.body_pos[:], env.model.site_pos[:] = self._initial_positions
        mujoco.mj_resetData(env.model, env.data)
        mujoco.mj_forward(env.model, env.data)
        env._freeze_rand_vec, env.moves_hand_on_reset = False, False
        env.reset_model()
        env._freeze_rand_vec, env.moves_hand_on_reset = True, True
        env.curr_path_length = 0
        MujocoEnv.reset(env)
