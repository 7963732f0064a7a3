"""The visual modes of DMControl-GB. A mode changes pixels only, never the state or the reward."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from dm_control.mujoco import Physics
from PIL import Image

from lightning_rl.envs.backgrounds import BackgroundSource, SyntheticBackgrounds, VideoBackgrounds
from lightning_rl.envs.base import Observation
from lightning_rl.envs.rendering import Renderer, get_texture_array
from lightning_rl.errors import UsageError

FOREGROUND_COLOR, FLOOR_COLOR, SKY_COLOR = np.array([[0.7, 0.5, 0.3], [0.1, 0.2, 0.3], [0.4, 0.6, 0.8]])
GRID_LINE_COLOR = np.array([0.2, 0.3, 0.4])
CHROMA_KEY_COLOR = np.array([0.2, 0.8, 0.2])
COLOR_STD_BY_MODE = {"color_easy": 0.1, "color_hard": 0.2}


class VisualMode:
    """The mode `train`, which leaves dm_control's images unmodified, and the base class of the test modes."""

    def extend_model(self, physics: Physics) -> None:
        """Add objects to the model of `physics`. It is called before the renderer is created."""

    def attach_renderer(self, renderer: Renderer) -> None:
        """Store `renderer`, and make the modifications of its model that apply to all episodes."""
        self.renderer = renderer

    def start_episode(self, rng: np.random.Generator, episode_index: int) -> None:
        """Select an episode's appearance from `rng` and `episode_index`."""

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `pixels` (uint8 [H, W, 3]) and `mask` (uint8 [H, W]) in this mode, each only if it is in `keys`."""
        return self.renderer.render_observation(keys)

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the source of the visual assets of the first `episode_count` episodes."""
        return {}


class RandomColorMode(VisualMode):
    """Adds Gaussian noise to the colors of the foreground, the floor and the sky, once per episode.

    Args:
        color_std: The standard deviation of the noise, for channel values in [0, 1].
    """

    def __init__(self, color_std: float) -> None:
        self.color_std = color_std

    def attach_renderer(self, renderer: Renderer) -> None:
        """Convert the sky and floor textures of `renderer` to palette indices."""
        super().attach_renderer(renderer)
        # Both textures have few colors, so a new palette recolors them without recompiling the model.
        sky_texture = get_texture_view(renderer.model, "skybox")
        # The blue channel is monotonic along the gradient, and 255 for stars.
        self._sky_indices = Image.fromarray(sky_texture[..., 2].copy())
        floor_texture = get_texture_view(renderer.model, "grid")
        self._floor_indices = (floor_texture[..., 2] > floor_texture[..., 2].min()).astype(np.intp)
        self._floor_indices[[0, -1]] = self._floor_indices[:, [0, -1]] = 2

    def start_episode(self, rng: np.random.Generator, episode_index: int) -> None:
        """Sample the episode's colors from `rng`."""
        self.set_colors(*rng.normal([FOREGROUND_COLOR, FLOOR_COLOR, SKY_COLOR], self.color_std).clip(0, 1))

    def set_colors(self, foreground: np.ndarray, floor: np.ndarray, sky: np.ndarray) -> None:
        """Set the `foreground` material and the `floor` and `sky` textures from RGB colors in [0, 1]."""
        self.renderer.model.material("self").rgba[:3] = foreground
        floor_palette = _quantize_colors(np.array([floor, floor + 0.1, GRID_LINE_COLOR]))
        write_texture(self.renderer, "grid", floor_palette[self._floor_indices])
        sky_palette = _quantize_colors(np.arange(256)[:, None] / (255 * SKY_COLOR[2]) * sky)
        sky_palette[255] = 255
        self._sky_indices.putpalette(sky_palette.tobytes())
        write_texture(self.renderer, "skybox", np.asarray(self._sky_indices.convert("RGB")))

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return a `source` entry that names `color_std`."""
        # Reports pool scores by this stored value, so it must not change.
        return {"source": f"colours resampled at deviation {self.color_std}"}


class ChromaKeyMode(VisualMode):
    """Fills textures with green, then replaces the green pixels of each image with a video frame.

    Args:
        texture_names: The textures to replace.
        backgrounds: The source of the video frames.
    """

    def __init__(self, texture_names: tuple[str, ...], backgrounds: BackgroundSource) -> None:
        self.texture_names = texture_names
        self.backgrounds = backgrounds

    def attach_renderer(self, renderer: Renderer) -> None:
        """Fill the textures of `renderer` with `CHROMA_KEY_COLOR`."""
        super().attach_renderer(renderer)
        for name in self.texture_names:
            write_texture(renderer, name, _quantize_colors(CHROMA_KEY_COLOR))

    def start_episode(self, rng: np.random.Generator, episode_index: int) -> None:
        """Start the background video that `rng` or `episode_index` selects."""
        self._background_frames = self.backgrounds.iterate_frames(rng, episode_index)

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `keys`, and replace the green pixels with the next background frame."""
        obs = super().render_observation(keys)
        if (pixels := obs.get("pixels")) is not None:
            obs["pixels"] = np.where(compute_chroma_key_mask(pixels)[..., None], next(self._background_frames), pixels)
        return obs

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the provenance of the backgrounds of the first `episode_count` episodes."""
        return self.backgrounds.get_provenance(episode_count)


def compute_chroma_key_mask(pixels: np.ndarray) -> np.ndarray:
    """Apply the benchmark's chroma key: hue in [100, 185] degrees, saturation >= 80/255 and value >= 70/255.

    Args:
        pixels: An RGB image, uint8 [H, W, 3].

    Returns:
        A boolean [H, W] mask of the pixels to replace.
    """
    red, green, blue = pixels.transpose(2, 0, 1).astype(np.int32)
    value = np.maximum(green, blue)  # red is never the largest channel at these hues
    chroma = value - np.minimum(np.minimum(red, green), blue)
    # Hue is 120 + 60 (blue - red) / chroma if green >= blue, and 240 + 60 (red - green) / chroma otherwise.
    is_hue_in_range = np.where(green >= blue, 3 * (red - blue) <= chroma, 12 * (green - red) >= 11 * chroma)
    return is_hue_in_range & (red < value) & (255 * chroma >= 80 * value) & (value >= 70)


def get_texture_view(model: mujoco.MjModel, name: str) -> np.ndarray:
    """Return a writable uint8 [H, W, 3] view of the texture `name` of `model`.

    Raises:
        UsageError: If the model has no such texture.
    """
    texture_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, name)
    if texture_id < 0:
        raise UsageError(f"This task's model has no '{name}' texture, so it supports only mode 'train'.")
    return get_texture_array(model, texture_id)


def make_visual_mode(mode: str, image_size: int, video_root: Path | None) -> VisualMode:
    """Create the implementation of a dm_control mode other than DMC-GB2's.

    Args:
        mode: The mode's name.
        image_size: The height and width of background frames, in pixels.
        video_root: The directory that contains `video_easy/` and `video_hard/`; None for the default.
    """
    if mode == "train":
        return VisualMode()
    if mode in COLOR_STD_BY_MODE:
        return RandomColorMode(COLOR_STD_BY_MODE[mode])
    if mode == "video_synthetic":
        return ChromaKeyMode(("skybox", "grid"), SyntheticBackgrounds(image_size))
    texture_names = ("skybox", "grid") if mode == "video_hard" else ("skybox",)
    return ChromaKeyMode(texture_names, VideoBackgrounds(video_root, mode, image_size))


def _quantize_colors(colors: np.ndarray) -> np.ndarray:
    """Convert channel values in [0, 1] to uint8."""
    return (colors.clip(0, 1) * 255 + 1e-4).astype(np.uint8)


def write_texture(renderer: Renderer, name: str, colors: np.ndarray) -> None:
    """Fill the texture `name` of `renderer` with the uint8 `colors`, which are broadcast to [H, W, 3]."""
    get_texture_view(renderer.model, name)[:] = colors
    renderer.upload_texture(renderer.model.texture(name).id)
