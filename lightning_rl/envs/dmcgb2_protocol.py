"""The modes of DMC-GB2 (Almuzairee et al., 2024) as data: names, camera angles and video screens.

It imports no simulator, so that a config can be validated with it. Training does not read it.
"""

from dataclasses import dataclass

import numpy as np

from lightning_rl.errors import UsageError
from lightning_rl.registration import DMC_TASKS

CAMERA_MODES = ("rotate_easy", "rotate_hard", "shift_easy", "shift_hard", "rotate_shift_easy", "rotate_shift_hard")
SCREEN_MODES = ("screen_video_easy", "screen_video_hard", "color_video_easy", "color_video_hard")
DMCGB2_MODES = (*CAMERA_MODES, *SCREEN_MODES)
_MODES_WITH_GEOMETRY = set(DMCGB2_MODES) - {"rotate_easy", "rotate_hard"}

SETTING_COUNT = 100
# Coprime with `SETTING_COUNT` and near its golden section: 100 episodes use each setting once, and fewer are spread
# evenly over the list.
SETTING_STRIDE = 61
EASY_SHIFT_DIVISOR = 1.5
_TASKS_WITH_ANOTHER_CAMERA = ("cartpole_two_poles", "cartpole_three_poles")


@dataclass(frozen=True)
class Screen:
    """A box behind the agent that shows a video. Lengths are in meters.

    Attributes:
        half_sizes: Along x, y and z.
        position: The center.
        tilt_degrees: The rotation about the x axis.
        tracking_offset: The center's x and z relative to the torso's subtree center of mass; None if it is static.
    """

    half_sizes: tuple[float, float, float]
    position: tuple[float, float, float]
    tilt_degrees: float = 0
    tracking_offset: tuple[float, float] | None = None


@dataclass(frozen=True)
class DomainGeometry:
    """The published geometry of one domain.

    Attributes:
        camera_name: The name of camera 0, to which the other attributes apply.
        pan_limits: The minimum and maximum pan in `shift_hard`, in degrees.
        tilt_limits: The minimum and maximum tilt in `shift_hard`, in degrees.
        screen: The screen of `SCREEN_MODES`.
    """

    camera_name: str
    pan_limits: tuple[float, float]
    tilt_limits: tuple[float, float]
    screen: Screen


_LARGE_SCREEN = (1.86, 0.1, 1.86)
_SMALL_SCENE = DomainGeometry("cam0", (-6, 6), (-6, 12), Screen((0.66, 0.1, 0.66), (0, 0.5, 0.05), -27))
GEOMETRY_BY_DOMAIN = {
    "ball_in_cup": _SMALL_SCENE,
    "cartpole": DomainGeometry("fixed", (-8, 8), (-10, 10), Screen(_LARGE_SCREEN, (0, 0.5, 1))),
    "cheetah": DomainGeometry("side", (-10, 10), (-10, 10), Screen(_LARGE_SCREEN, (0, 1.6, -0.7), 0, (-0.05, 0.15))),
    "finger": _SMALL_SCENE,
    "walker": DomainGeometry("side", (-10, 10), (-10, 10), Screen(_LARGE_SCREEN, (0, 1.96, -0.7), -30, (0, -1.07))),
}


def check_published_geometry(task: str, mode: str) -> None:
    """Raise `UsageError` if `mode` requires limits or a screen that DMC-GB2 does not define for the `task`."""
    if mode not in _MODES_WITH_GEOMETRY:
        return
    if DMC_TASKS[task][0] not in GEOMETRY_BY_DOMAIN or task in _TASKS_WITH_ANOTHER_CAMERA:
        quantity = "screen position" if mode in SCREEN_MODES else "pan and tilt limits"
        raise UsageError(
            f"env={task} does not support mode '{mode}': DMC-GB2 publishes its {quantity} only for the domains "
            f"{', '.join(GEOMETRY_BY_DOMAIN)} (cartpole with one pole). "
            "rotate_easy and rotate_hard require no published geometry."
        )


def check_published_camera(domain: str, mode: str, camera: str | None) -> None:
    """Raise `UsageError` if `mode` uses the geometry of `domain` with a `camera` that it was not defined for."""
    if mode in _MODES_WITH_GEOMETRY and camera not in (None, "0", GEOMETRY_BY_DOMAIN[domain].camera_name):
        raise UsageError(f"DMC-GB2 defines mode '{mode}' for camera 0 only, got camera={camera}.")


def list_camera_angles(mode: str, domain: str) -> np.ndarray:
    """Return the pan, tilt and roll of each setting of one of `CAMERA_MODES`, in degrees, as [SETTING_COUNT, 3]."""
    angles, is_easy = np.zeros((SETTING_COUNT, 3)), mode.endswith("easy")
    if "shift" in mode:
        geometry = GEOMETRY_BY_DOMAIN[domain]
        corners = np.stack([np.take(geometry.pan_limits, [0, 1, 1, 0]), np.take(geometry.tilt_limits, [0, 0, 1, 1])], 1)
        sides = np.linspace(corners, np.roll(corners, -1, 0), SETTING_COUNT // 4, endpoint=False, axis=1)  # [4, 25, 2]
        angles[:, :2] = sides.reshape(-1, 2) / (EASY_SHIFT_DIVISOR if is_easy else 1)
    if "rotate" in mode:
        max_roll = 90 if is_easy else 180
        angles[:, 2] = np.linspace(-max_roll, max_roll, SETTING_COUNT, endpoint=False)
    return angles


def get_setting_index(episode_index: int) -> int:
    """Return the row of `list_camera_angles` that the episode `episode_index` of an evaluation uses."""
    return SETTING_STRIDE * episode_index % SETTING_COUNT
