"""Rendering from a camera that is rotated about its own center, and the rotations that training draws."""

from collections.abc import Collection

import mujoco
import numpy as np

from lightning_rl.envs.base import Observation
from lightning_rl.envs.rendering import Renderer

MAX_TRAINING_PAN_TILT = 14  # in degrees
# With a uniform roll alone, an estimator would classify roll = 0 as no rotation.
LEVEL_PROBABILITY, LEVEL_ROLL_STD = 0.3, 4


def sample_training_angles(rng: np.random.Generator) -> np.ndarray:
    """Draw pan, tilt and roll in degrees from continuous distributions, which are the same for every task."""
    pan, tilt = rng.uniform(-MAX_TRAINING_PAN_TILT, MAX_TRAINING_PAN_TILT, 2)
    roll = rng.normal(0, LEVEL_ROLL_STD) if rng.random() < LEVEL_PROBABILITY else rng.uniform(-180, 180)
    return np.array([pan, tilt, roll])


def render_rotated_view(renderer: Renderer, rng: np.random.Generator) -> Observation:
    """Return the `ROTATED_VIEW_KEYS` of the current state, for angles from `rng`, as a method receives them."""
    angles = sample_training_angles(rng)
    obs = render_rotated_camera(renderer, angles, ("pixels", "mask"))
    field_of_view = renderer.model.cam_fovy[renderer.camera.fixedcamid]
    return {
        "rotated_pixels": np.ascontiguousarray(obs["pixels"].transpose(2, 0, 1)),
        "rotated_mask": obs["mask"],
        "rotated_camera": np.array([*angles, field_of_view], np.float32),
    }


def render_rotated_camera(renderer: Renderer, angles: np.ndarray, keys: Collection[str]) -> Observation:
    """Return `renderer.render_observation(keys)` for a rotated camera, and leave the simulation unchanged.

    Args:
        renderer: Its camera must be one of the model's.
        angles: Pan, tilt and roll in degrees. The orientation is multiplied on the right by Ry(pan) Rx(tilt) Rz(roll),
            so the axes are the camera's own: x points right, y up and z backward.
        keys: The observation keys.
    """
    quaternion, rotation = np.empty(4), np.empty(9)
    mujoco.mju_euler2Quat(quaternion, np.radians(angles), "yxz")  # lower case: each axis moves with the camera
    mujoco.mju_quat2Mat(rotation, quaternion)
    orientation = renderer.data.cam_xmat[renderer.camera.fixedcamid].reshape(3, 3)  # a view
    original = orientation.copy()
    orientation[:] = original @ rotation.reshape(3, 3)
    try:
        return renderer.render_observation(keys)
    finally:
        orientation[:] = original
