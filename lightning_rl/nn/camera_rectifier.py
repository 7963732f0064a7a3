"""An encoder's input stage that undoes a rotation of the camera and marks the foreground, whatever its color."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.nn.encoders import Encoder, make_encoder
from lightning_rl.nn.foreground import BIN_COUNT, ForegroundColorHistogram, compute_bin_indices
from lightning_rl.nn.homography import compute_rotation, make_pixel_centers, project_points, sample_points
from lightning_rl.nn.image_layers import ChannelsLastFlatten, MotionConv
from lightning_rl.nn.layers import Float32Layer, make_linear
from lightning_rl.spaces import FrameFormat

PAN_TILT_UNIT = math.radians(10)  # of the estimator's outputs
MASK_STRIDE = 2  # pixels between the foreground logits
PLANE_GROUPS = (3, 1, 1)  # each frame's RGB values and its two foreground probabilities
PROBABILITY_SCALE = 510  # gives a probability the weight among values in [0, 255] that it has in `ForegroundConv`
_CELL_SIZE = 8  # pixels between the features from which the foreground logits are computed


class ViewEstimate(NamedTuple):
    """The output of `ViewEstimator`.

    Attributes:
        angle_code: [B, 4]; see `encode_angles`.
        rotation_logit: [B], the log odds that the camera is rotated at all.
        foreground_logits: [B, H / MASK_STRIDE, W / MASK_STRIDE], rounded up.
    """

    angle_code: Tensor
    rotation_logit: Tensor
    foreground_logits: Tensor


def encode_angles(angles: Tensor) -> Tensor:
    """Map pan, tilt and roll in radians, [B, 3], to a continuous code [B, 4]: pan, tilt, sin(roll) and cos(roll)."""
    pan_and_tilt, roll = angles.split([2, 1], 1)
    return torch.cat([pan_and_tilt / PAN_TILT_UNIT, roll.sin(), roll.cos()], 1)


def decode_angles(angle_code: Tensor) -> Tensor:
    """Invert `encode_angles`. The sine and the cosine need not be normalized."""
    pan_and_tilt, sine, cosine = angle_code.split([2, 1, 1], 1)
    return torch.cat([pan_and_tilt * PAN_TILT_UNIT, torch.atan2(sine, cosine)], 1)


def compute_adaptive_foreground(pixels: Tensor, foreground_logits: Tensor) -> Tensor:
    """Give each pixel the mean foreground probability of the newest frame's pixels of the same color.

    This turns a coarse segmentation of one frame into a segmentation of the whole stack at full resolution.

    Args:
        pixels: uint8 [B, 3k, H, W].
        foreground_logits: The `ViewEstimate.foreground_logits` of the newest frame.

    Returns:
        [B, k, H, W], which is 0 for a color that the newest frame lacks.
    """
    bin_indices = compute_bin_indices(pixels).long()
    height, width = pixels.shape[2:]
    weights = F.interpolate(foreground_logits.sigmoid()[:, None], scale_factor=MASK_STRIDE)[:, 0, :height, :width]
    weights, newest_indices = weights.flatten(1), bin_indices[:, -1].flatten(1)
    zeros = weights.new_zeros(pixels.shape[0], BIN_COUNT)
    sums, counts = (zeros.scatter_add(1, newest_indices, values) for values in (weights, torch.ones_like(weights)))
    return (sums / (counts + 1)).gather(1, bin_indices.flatten(1)).view(bin_indices.shape)


class ViewEstimator(nn.Module):
    """Estimates the camera's rotation and a coarse foreground mask from one frame of `image_size` pixels a side."""

    def __init__(self, image_size: int) -> None:
        super().__init__()
        convs = [MotionConv(3, 16, 4, 4, frame_stack=1), nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 1, 1)]
        self.shared_layers = nn.Sequential(*(layer for conv in convs for layer in (conv, nn.ReLU(inplace=True))))
        self.rotation_layers = nn.Sequential(
            nn.Conv2d(32, 32, 3, 2, 1),
            nn.ReLU(inplace=True),
            ChannelsLastFlatten(),
            make_linear(32 * math.ceil(image_size // 4 / 4) ** 2, 128),
            nn.LayerNorm(128),
            nn.ReLU(),
        )
        rotation_output = nn.Linear(128, 5)
        with torch.no_grad():  # an untrained estimator reports no rotation
            rotation_output.weight.zero_()
            rotation_output.bias.copy_(torch.tensor([0, 0, 0, 1, -1]))
        self.rotation_output = Float32Layer(rotation_output)
        logits_per_side = _CELL_SIZE // MASK_STRIDE
        mask_conv = nn.Conv2d(32, logits_per_side**2, 1)
        # The padding covers the pixels that the first convolution omits at some image sizes.
        self.mask_output = nn.Sequential(mask_conv, nn.PixelShuffle(logits_per_side), nn.ZeroPad2d((0, 2, 0, 2)))
        self.mask_size = math.ceil(image_size / MASK_STRIDE)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, frames: Tensor) -> ViewEstimate:
        """Map `frames`, uint8 [B, 3, H, W], to float32 estimates."""
        features = self.shared_layers(frames)
        output = self.rotation_output(self.rotation_layers(features))
        foreground_logits = self.mask_output(features)[:, 0, : self.mask_size, : self.mask_size]
        return ViewEstimate(output[:, :4], output[:, 4], foreground_logits.float())


class CameraRectifier(nn.Module):
    """Maps a stack of frames to the planes that the unrotated camera would have given.

    The foreground probabilities are computed before the warp. A lookup of interpolated colors would be discontinuous
    in the angles, so rounding differences between runtimes would change an exported policy's actions.

    Args:
        image_size: The height and width of the frames.

    Attributes:
        focal_length: 1 / tan(field of view / 2). Training copies it from the environment's camera.
    """

    focal_length: Tensor
    pixel_centers: Tensor

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.estimator = ViewEstimator(image_size)
        self.color_histogram = ForegroundColorHistogram()
        self.register_buffer("focal_length", torch.ones(()))
        self.register_buffer("pixel_centers", make_pixel_centers(image_size), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map `pixels`, uint8 [B, 3k, H, W], to rectified float32 planes [B, 5k, H, W]."""
        angles, foreground_logits = self.estimate_view(pixels)
        points = project_points(self.pixel_centers, compute_rotation(angles), self.focal_length)
        return sample_points(self.compute_planes(pixels, foreground_logits), points)

    def estimate_view(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return one rotation for each stack in `pixels`, and the foreground logits of its newest frame.

        The frames' estimates are averaged, because separate warps would turn their errors into apparent motion. The
        angles, [B, 3] in radians, are exactly 0 unless a rotation is more probable than none.
        """
        frame_count = pixels.shape[1] // 3
        estimate = self.estimator(pixels.reshape(-1, 3, *pixels.shape[2:]))
        angle_code, rotation_logit, foreground_logits = (x.unflatten(0, (-1, frame_count)) for x in estimate)
        is_rotated = rotation_logit.mean(1, keepdim=True) > 0
        return torch.where(is_rotated, decode_angles(angle_code.mean(1)), 0), foreground_logits[:, -1]

    def compute_planes(self, pixels: Tensor, foreground_logits: Tensor) -> Tensor:
        """Return each frame's `PLANE_GROUPS`, as float32 [B, 5k, H, W]; see `compute_adaptive_foreground`."""
        probabilities = self.color_histogram(pixels), compute_adaptive_foreground(pixels, foreground_logits)
        frames = pixels.unflatten(1, (-1, 3)).float()
        return torch.cat([frames, *(x.mul_(PROBABILITY_SCALE)[:, :, None] for x in probabilities)], 2).flatten(1, 2)


def make_rectifying_encoder(image_size: int, frame_stack: int) -> Encoder:
    """Build an encoder whose `shared_layers` is a `CameraRectifier`, and whose `head` encodes the rectified planes."""
    plane_format = FrameFormat(PLANE_GROUPS, frame_stack, "float32")
    plane_encoder = make_encoder("compact", (image_size, image_size), frame_format=plane_format)
    return Encoder(plane_encoder.output_dim, CameraRectifier(image_size), plane_encoder, frame_stack=frame_stack)
