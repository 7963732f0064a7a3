"""The visual modes of DMC-GB2: a rotated camera, and a video on a screen within the scene."""

import importlib
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from dm_control.mujoco import Physics
from PIL import Image

from lightning_rl.envs.backgrounds import VideoBackgrounds
from lightning_rl.envs.base import Observation
from lightning_rl.envs.camera_rotation import render_rotated_camera
from lightning_rl.envs.dmcgb2_protocol import CAMERA_MODES, GEOMETRY_BY_DOMAIN, get_setting_index, list_camera_angles
from lightning_rl.envs.rendering import Renderer
from lightning_rl.envs.visual_modes import COLOR_STD_BY_MODE, RandomColorMode, VisualMode, write_texture

SCREEN_NAME = "video_screen"  # of the site, its material and its texture
SCREEN_TEXTURE_SIZE = 256


class RotatedCameraMode(VisualMode):
    """Rotates the camera by one of a list of settings in each episode.

    Args:
        camera_angles: The result of `list_camera_angles`.
    """

    def __init__(self, camera_angles: np.ndarray) -> None:
        self.camera_angles = camera_angles

    def start_episode(self, rng: np.random.Generator, episode_index: int) -> None:
        """Select the setting of `episode_index`. `rng` is unused."""
        self._episode_angles = self.camera_angles[get_setting_index(episode_index)]

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `keys` from the rotated camera, so that the mask matches the pixels."""
        return render_rotated_camera(self.renderer, self._episode_angles, keys)


class ScreenVideos(VideoBackgrounds):
    """Video clips that are resized as DMC-GB2 does, with antialiasing."""

    def resize_frame(self, frame: np.ndarray) -> np.ndarray:
        """Resize a uint8 [H, W, 3] `frame` bicubically."""
        return np.asarray(Image.fromarray(frame).resize((self.image_size,) * 2, Image.Resampling.BICUBIC))


class VideoScreenMode(VisualMode):
    """Shows a video on a box behind the agent. The scene's lights shade it.

    Args:
        domain: A key of `GEOMETRY_BY_DOMAIN`.
        videos: The clips, at `SCREEN_TEXTURE_SIZE`.
        color_mode: Sets the colors of the rest of the scene.
        hides_floor: Whether the floor is transparent.
    """

    def __init__(self, domain: str, videos: ScreenVideos, color_mode: VisualMode, hides_floor: bool) -> None:
        self.domain, self.videos, self.color_mode, self.hides_floor = domain, videos, color_mode, hides_floor
        self.screen = GEOMETRY_BY_DOMAIN[domain].screen

    def extend_model(self, physics: Physics) -> None:
        """Recompile the model of `physics` with the screen. It is a site, so the dynamics do not change."""
        xml, assets = importlib.import_module(f"dm_control.suite.{self.domain}").get_model_and_assets()
        root, screen = ElementTree.fromstring(xml), self.screen
        size, position = (" ".join(map(str, values)) for values in (screen.half_sizes, screen.position))
        additions = f"""<mujoco>
            <asset>
                <texture name="{SCREEN_NAME}" type="cube" builtin="flat" width="{SCREEN_TEXTURE_SIZE}"/>
                <material name="{SCREEN_NAME}" texture="{SCREEN_NAME}" specular="0" shininess="0"/>
            </asset>
            <worldbody>
                <site name="{SCREEN_NAME}" material="{SCREEN_NAME}" type="box" size="{size}" pos="{position}"
                      euler="{screen.tilt_degrees} 0 0"/>
            </worldbody>
        </mujoco>"""
        root.extend(ElementTree.fromstring(additions))
        physics.reload_from_xml_string(ElementTree.tostring(root, "unicode"), assets)
        # MuJoCo repeats a square cube texture on all six faces.
        physics.model.tex_height[physics.model.name2id(SCREEN_NAME, "texture")] = SCREEN_TEXTURE_SIZE

    def attach_renderer(self, renderer: Renderer) -> None:
        """Attach `renderer` to this mode and to `color_mode`."""
        super().attach_renderer(renderer)
        self.color_mode.attach_renderer(renderer)

    def start_episode(self, rng: np.random.Generator, episode_index: int) -> None:
        """Sample the colors from `rng`, and start the clip of `episode_index`."""
        self.color_mode.start_episode(rng, episode_index)
        self._video_frames = self.videos.iterate_frames(rng, episode_index)

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `keys`, with the clip's next frame. As in every video mode, the mask is that of the training scene."""
        obs: Observation = {}
        if "pixels" in keys:
            write_texture(self.renderer, SCREEN_NAME, next(self._video_frames))
            self._move_screen()
            self._set_visibility(screen=True, floor=not self.hides_floor)
            obs |= self.renderer.render_observation(["pixels"])
        if "mask" in keys:
            self._set_visibility(screen=False, floor=True)
            obs |= self.renderer.render_observation(["mask"])
        return obs

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the provenance of the clips, whose `source` also names that of the colors."""
        clips, colors = (source.get_provenance(episode_count) for source in (self.videos, self.color_mode))
        return clips | {"source": "; ".join(filter(None, [clips["source"], colors.get("source")]))}

    def _move_screen(self) -> None:
        if self.screen.tracking_offset is not None:
            data = self.renderer.data
            data.site(SCREEN_NAME).xpos[::2] = data.body("torso").subtree_com[::2] + self.screen.tracking_offset

    def _set_visibility(self, screen: bool, floor: bool) -> None:
        model = self.renderer.model
        model.material(SCREEN_NAME).rgba[3], model.material("grid").rgba[3] = screen, floor


def make_dmcgb2_mode(mode: str, domain: str, video_root: Path | None) -> VisualMode:
    """Create the implementation of one of `DMCGB2_MODES`.

    Args:
        mode: The mode's name, which `check_published_geometry` has accepted for the task.
        domain: The task's dm_control domain.
        video_root: The directory that contains `video_easy/` and `video_hard/`; None for the default.
    """
    if mode in CAMERA_MODES:
        return RotatedCameraMode(list_camera_angles(mode, domain))
    prefix, _, difficulty = mode.split("_")
    videos = ScreenVideos(video_root, mode, SCREEN_TEXTURE_SIZE, f"video_{difficulty}")
    color_mode = RandomColorMode(COLOR_STD_BY_MODE[f"color_{difficulty}"]) if prefix == "color" else VisualMode()
    return VideoScreenMode(domain, videos, color_mode, hides_floor=mode == "screen_video_hard")
