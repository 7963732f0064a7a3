"""Backgrounds for the video modes: the benchmark's video clips, or procedural animations."""

import functools
import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import av
import numpy as np
from PIL import Image

from lightning_rl.errors import UsageError
from lightning_rl.runtime.paths import expand_user_path

DEFAULT_VIDEO_ROOT = Path("assets/dmcgb/src/env/data")  # the output directory of `make assets`
_CLIP_SUFFIXES = {".mp4", ".mov", ".avi", ".mkv", ".webm"}


class BackgroundSource(Protocol):
    """A source of one background video for each episode."""

    def iterate_frames(self, rng: np.random.Generator, episode_index: int) -> Iterator[np.ndarray]:
        """Return an infinite iterator of uint8 [H, W, 3] frames, selected by `rng` or `episode_index`."""

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the source of the backgrounds of the first `episode_count` episodes."""


class VideoBackgrounds:
    """A directory of video clips. Frames are decoded on demand, so memory use is independent of the clip count.

    Args:
        video_root: The directory that has a subdirectory for each mode; None for `DEFAULT_VIDEO_ROOT`.
        mode: The mode's name.
        image_size: The height and width that frames are resized to, in pixels.
        subdirectory: The name of the subdirectory with the clips, if it is not `mode`.

    Raises:
        UsageError: If the directory is unreadable or has no clips, or a clip cannot be decoded.
    """

    def __init__(self, video_root: Path | None, mode: str, image_size: int, subdirectory: str | None = None) -> None:
        self.image_size = image_size
        directory = expand_user_path(video_root or DEFAULT_VIDEO_ROOT) / (subdirectory or mode)
        try:
            paths = list(directory.iterdir()) if directory.is_dir() else []
        except OSError as error:
            raise UsageError(f"Cannot read the video directory {directory}: {error.strerror}.") from error
        clip_paths = (path for path in paths if path.suffix.lower() in _CLIP_SUFFIXES and path.name[0] != ".")
        self.clip_paths = sorted(clip_paths, key=_make_natural_sort_key)
        if not self.clip_paths:
            raise UsageError(
                f"Mode {mode} requires the benchmark's video clips, but {directory} contains none. Run `make assets`, "
                "or pass videos=DIR (DIR contains video_easy/ and video_hard/). "
                "Mode video_synthetic requires no download."
            )
        self._digests = [_validate_and_hash_clip(path, path.stat().st_mtime_ns) for path in self.clip_paths]

    def iterate_frames(self, rng: np.random.Generator, episode_index: int) -> Iterator[np.ndarray]:
        """Yield the uint8 [H, W, 3] frames of the clip for `episode_index`, in an infinite loop. `rng` is unused."""
        path = self.clip_paths[self._get_clip_index(episode_index)]
        while True:
            yield from map(self.resize_frame, _decode_frames(path))

    def resize_frame(self, frame: np.ndarray) -> np.ndarray:
        """Resize a uint8 [H, W, 3] `frame` as DMControl-GB does: bilinearly, without antialiasing."""
        import torch  # not at the top, because worker processes need it for this mode only
        from torch.nn import functional as F

        image = torch.from_numpy(frame).permute(2, 0, 1)[None]  # [1, 3, H, W]
        return F.interpolate(image, self.image_size, mode="bilinear")[0].permute(1, 2, 0).numpy()

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return the count, names and combined SHA-256 digest of the clips of the first `episode_count` episodes."""
        clip_indices = sorted({self._get_clip_index(episode_index) for episode_index in range(episode_count)})
        digest = hashlib.sha256("".join(self._digests[index] for index in clip_indices).encode()).hexdigest()[:12]
        names = [self.clip_paths[index].name for index in clip_indices]
        return {"source": f"{len(names)} clips, sha256 {digest}", "clips": len(names), "clip_names": names}

    def _get_clip_index(self, episode_index: int) -> int:
        return (episode_index + 1) % len(self.clip_paths)  # the benchmark starts at clip 1


def _make_natural_sort_key(path: Path) -> list[str]:
    return [token.zfill(12) for token in re.split(r"(\d+)", path.name.lower())]


def _decode_frames(path: Path) -> Iterator[np.ndarray]:
    try:
        with av.open(str(path.resolve())) as container:
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24")
    except (av.FFmpegError, IndexError) as error:
        raise UsageError(f"Cannot decode the video clip {path}: {error}") from error


@functools.cache
def _validate_and_hash_clip(path: Path, mtime_ns: int) -> str:
    """Return the SHA-256 digest of a decodable clip. `mtime_ns` is only part of the cache key."""
    if next(_decode_frames(path), None) is None:
        raise UsageError(f"The video clip {path} has no frames.")
    return hashlib.sha256(path.read_bytes()).hexdigest()


class SyntheticBackgrounds:
    """A viewport that pans and zooms over a texture of warped stripes and fractal noise.

    Training augmentations use overlapping shapes instead, so these backgrounds are also held out from training.

    Args:
        image_size: The height and width of the frames, in pixels.
    """

    def __init__(self, image_size: int) -> None:
        self.image_size = image_size

    def iterate_frames(self, rng: np.random.Generator, episode_index: int) -> Iterator[np.ndarray]:
        """Yield the uint8 [H, W, 3] frames of an infinite animation sampled from `rng`. `episode_index` is unused."""
        texture_size = 3 * self.image_size
        texture = Image.fromarray(_generate_stripe_texture(rng, texture_size))
        angular_frequency, phase = rng.uniform(0.01, 0.06, 3), rng.uniform(0, 2 * np.pi, 3)
        for frame_index in itertools.count():
            x_fraction, y_fraction, zoom = 0.5 + 0.5 * np.sin(phase + angular_frequency * frame_index)
            viewport_size = self.image_size * (1 + 0.5 * zoom)
            left, top = x_fraction * (texture_size - viewport_size), y_fraction * (texture_size - viewport_size)
            box = (left, top, min(left + viewport_size, texture_size), min(top + viewport_size, texture_size))
            yield np.asarray(texture.resize((self.image_size, self.image_size), Image.Resampling.BILINEAR, box))

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        """Return a `source` entry that marks the backgrounds as generated."""
        return {"source": "generated backgrounds"}


def _generate_fractal_noise(rng: np.random.Generator, size: int, spectral_exponent: float) -> np.ndarray:
    """Return standardized [size, size] noise whose amplitude spectrum is 1 / frequency ** `spectral_exponent`."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).clip(1 / size)
    noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(size, size))) / frequency**spectral_exponent, (size, size))
    return (noise - noise.mean()) / noise.std()


def _generate_stripe_texture(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return a uint8 [size, size, 3] image in which three warped stripe patterns index an 8-color palette."""
    rows, columns = np.mgrid[:size, :size] / size
    palette_indices = np.zeros((size, size), np.intp)
    for angle in rng.uniform(0, np.pi, 3):
        distance = rng.uniform(2, 9) * (rows * np.sin(angle) + columns * np.cos(angle))
        stripe_phase = (distance + rng.uniform(0, 0.5) * _generate_fractal_noise(rng, size, 2.2)) % 1
        palette_indices = 2 * palette_indices + (stripe_phase < rng.uniform(0.1, 0.6))
    palette = rng.uniform(0.1, 0.9, (8, 1)) + rng.normal(0, 0.15, (8, 3))
    brightness = 1 + 0.2 * _generate_fractal_noise(rng, size, 1.3)[..., None]
    return (255 * (palette[palette_indices] * brightness).clip(0, 1)).astype(np.uint8)
