"""Encoding of RGB frames as an H.264 MP4 file that browsers support."""

import math
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np
import torch

from lightning_rl.augmentations.channels import ExpandToRGB
from lightning_rl.spaces import FrameFormat

MAX_VIDEO_FRAMES = 500
_FRAMES_PER_SECOND = 30
_MIN_VIDEO_SIZE = 300  # smaller frames get nearest-neighbor upscaling, because video players would blur them


def write_video(path: Path, frames: Iterable[np.ndarray]) -> bool:
    """Encode the first `MAX_VIDEO_FRAMES` frames as a video.

    Args:
        path: The output file.
        frames: RGB images, uint8 [H, W, 3].

    Returns:
        Whether a file was written; False if `frames` is empty.
    """
    frames = islice(frames, MAX_VIDEO_FRAMES)
    if (first_frame := next(frames, None)) is None:
        return False
    scale = math.ceil(_MIN_VIDEO_SIZE / max(first_frame.shape[:2]))
    height, width = (scale * size // 2 * 2 for size in first_frame.shape[:2])  # H.264 requires even dimensions
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", _FRAMES_PER_SECOND, {"preset": "ultrafast", "crf": "24"})
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        for frame in chain([first_frame], frames):
            video_frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
            container.mux(stream.encode(video_frame.reformat(width, height, interpolation="POINT")))
        container.mux(stream.encode())
    return True


def tile_images(pixels: np.ndarray, frame_format: FrameFormat) -> np.ndarray:
    """Return the n images in one step's `pixels` [C, H, W], of `frame_format`, side by side as uint8 [H, nW, 3]."""
    images = ExpandToRGB(frame_format)(torch.from_numpy(pixels)[None])[0].byte().split(3)
    return torch.cat(images, 2).permute(1, 2, 0).contiguous().numpy()
