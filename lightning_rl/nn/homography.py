"""The exact image transform of a pinhole camera that rotates about its center.

A rotation R has the axes of the rotated camera as its columns, in the frame of the original camera: x points right,
y up and z backward. Image points are in the coordinates of `grid_sample`: (x, y) in [-1, 1], with y pointing down.
Images are square. All arithmetic is elementwise, so autocast does not reduce its precision.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_DEPTH = 1e-2  # a ray that points behind the camera is projected far outside the image, instead of being mirrored


def compute_rotation(angles: Tensor) -> Tensor:
    """Return Ry(pan) Rx(tilt) Rz(roll), [B, 3, 3], for `angles` [B, 3]: pan, tilt and roll in radians."""
    sin_pan, sin_tilt, sin_roll = angles.sin().split(1, 1)
    cos_pan, cos_tilt, cos_roll = angles.cos().split(1, 1)
    right = torch.cat([cos_pan, torch.zeros_like(cos_pan), -sin_pan], 1)  # the columns of Ry Rx
    up = torch.cat([sin_pan * sin_tilt, cos_tilt, cos_pan * sin_tilt], 1)
    backward = torch.cat([sin_pan * cos_tilt, -sin_tilt, cos_pan * cos_tilt], 1)
    return torch.stack([cos_roll * right + sin_roll * up, cos_roll * up - sin_roll * right, backward], 2)


def make_pixel_centers(image_size: int) -> Tensor:
    """Return the center of each pixel, [1, image_size, image_size, 2]."""
    centers = (2 * torch.arange(image_size) + 1) / image_size - 1
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1)[None]


def project_points(points: Tensor, rotation: Tensor, focal_length: Tensor) -> Tensor:
    """Map points of the original camera's image to the rotated camera's image.

    Args:
        points: [B, H, W, 2] or [1, H, W, 2].
        rotation: [B, 3, 3]. Its transpose gives the inverse map.
        focal_length: A scalar, 1 / tan(field of view / 2).

    Returns:
        [B, H, W, 2].
    """
    x, y = points.unbind(-1)
    # Each coordinate of the ray (x, -y, -focal_length) along one axis of the rotated camera: [B, H, W].
    right, up, backward = (
        axis[:, 0] * x - axis[:, 1] * y - axis[:, 2] * focal_length for axis in rotation[..., None, None].unbind(2)
    )
    scale = focal_length / (-backward).clamp(min=MIN_DEPTH)
    return torch.stack([right * scale, -up * scale], -1)


def sample_points(images: Tensor, points: Tensor) -> Tensor:
    """Interpolate float32 `images` [B, C, H, W] bilinearly at `points` [B, H, W, 2], and replicate their border."""
    return F.grid_sample(images, points, padding_mode="border", align_corners=False)
