"""Scene randomization: random colors for each segment of a frame, and a moving image as the background.

Operations on uint8 frames use integer dtypes, because a pass over a uint8 batch costs a tenth of a pass over a float32
batch, and they work in place, because memory bandwidth limits them. Floating-point frames, such as depth, are not
quantized. Every random number is sampled on the frames' device, so that a CUDA graph can capture the augmentation.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rl.augmentations.channels import augment_color_channels
from lightning_rl.augmentations.functional import average_pixels, crop_windows
from lightning_rl.spaces import BACKGROUND, GROUND, FrameFormat

EXTRA_IMAGE_ROWS = 16  # background images have this many more rows than frames, so that they can be translated

KEEP_COLORS_PROBABILITY = 0.05
MAX_BACKGROUND_VELOCITY = 2  # in pixels per frame

# Standard deviations at a strength of 1.
SCENE_TINT_STD = 60
FOREGROUND_TINT_STD = 35
LOG_GAIN_STD = 0.4


@dataclass(frozen=True)
class SceneDistribution:
    """The parameters of `randomize_scene`.

    Attributes:
        background_probability: The probability that an image replaces the background.
        ground_probability: The probability that it also replaces the ground; at most `background_probability`.
        foreground_probability: The probability that the foreground is recolored, given a replaced background.
        max_shift: In pixels. Without a random shift, a student overfits its few episodes.
        foreground_color_scale: Scales the standard deviations of the foreground's tint and of the lighting gain.
    """

    background_probability: float = 0.65
    ground_probability: float = 0.5
    foreground_probability: float = 0.15
    max_shift: int = 2
    foreground_color_scale: float = 1.0


_RGB_FORMAT = FrameFormat()
_DEFAULT_DISTRIBUTION = SceneDistribution()


def randomize_scene(
    pixels: Tensor,
    mask: Tensor | None,
    images: Tensor,
    frame_format: FrameFormat = _RGB_FORMAT,
    distribution: SceneDistribution = _DEFAULT_DISTRIBUTION,
) -> tuple[Tensor, Tensor | None]:
    """Shift and recolor each stack of frames, and replace its background at random.

    Args:
        pixels: [B, kC, H, W]. All channels get the same shift.
        mask: The class label of each pixel, uint8 [B, k, H, W]. If None, the background image is averaged with the
            whole frame instead. A mask requires `frame_format.is_single_rgb`.
        images: The background images, uint8 [N, 3, H + EXTRA_IMAGE_ROWS, W], on the device of `pixels`.
        frame_format: The channels of each step.
        distribution: The probabilities of the changes, and the size of the shift.

    Returns:
        The augmented pixels, and `mask` with the same shift applied.
    """
    top, left = torch.randint(
        -distribution.max_shift, distribution.max_shift + 1, (2, len(pixels)), device=pixels.device
    )
    window = top, left, (pixels.shape[2], pixels.shape[3]), distribution.max_shift
    mask = None if mask is None else crop_windows(mask, *window)
    shifted = crop_windows(pixels, *window)
    return augment_color_channels(
        lambda rgb: _randomize_colors(rgb, mask, images, distribution), shifted, frame_format
    ), mask


def _randomize_colors(pixels: Tensor, mask: Tensor | None, images: Tensor, distribution: SceneDistribution) -> Tensor:
    """Recolor the RGB frames `pixels` [B, 3k, H, W], and replace their background at random."""
    frames = pixels.unflatten(1, (-1, 3))  # [B, k, 3, H, W]
    backgrounds = _sample_moving_backgrounds(images.to(pixels.device), frames.shape)
    uniform_samples = torch.rand(4, len(pixels), 1, 1, 1, 1, device=pixels.device)
    strength_sample, replace_sample, recolor_sample, foreground_sample = uniform_samples
    strength = strength_sample.sqrt() * (recolor_sample > KEEP_COLORS_PROBABILITY)
    replace_background = replace_sample < distribution.background_probability
    # A randomly colored foreground on a random background is often invisible, which gives little training signal.
    foreground_strength = strength * (~replace_background | (foreground_sample < distribution.foreground_probability))
    foreground_strength *= distribution.foreground_color_scale
    augmented = _add_random_tint(frames, FOREGROUND_TINT_STD * foreground_strength)
    if frames.is_floating_point():
        augmented = torch.where(replace_background, average_pixels(augmented, backgrounds), augmented)
    elif mask is None:
        _copy_bytes(augmented, average_pixels(augmented, backgrounds), _to_bitmask(replace_background))
    else:
        is_background, is_ground = (_make_label_bitmask(mask[:, :, None], label) for label in (BACKGROUND, GROUND))
        for segment in (is_background, is_ground):
            _copy_bytes(augmented, _add_random_tint(frames, SCENE_TINT_STD * strength), segment)
        replace_ground = replace_sample < distribution.ground_probability
        is_replaced = (is_background & _to_bitmask(replace_background)) | (is_ground & _to_bitmask(replace_ground))
        _copy_bytes(augmented, backgrounds, is_replaced)
    return _apply_random_gain(augmented, LOG_GAIN_STD * foreground_strength).flatten(1, 2)


def _to_bitmask(condition: Tensor) -> Tensor:
    """Convert booleans to uint8 values of 255 and 0."""
    return 255 * condition.byte()


def _make_label_bitmask(mask: Tensor, label: int) -> Tensor:
    """Return `_to_bitmask(mask == label)` without the comparison kernel, which is slow."""
    return (mask ^ label).clamp_(max=1).sub_(1)


def _copy_bytes(destination: Tensor, source: Tensor, bitmask: Tensor) -> None:
    """Copy uint8 values where `bitmask` is set, in a fifth of the time of `torch.where`. `source` is overwritten."""
    destination.bitwise_xor_(source.bitwise_xor_(destination).bitwise_and_(bitmask))


def _add_random_tint(frames: Tensor, std: Tensor) -> Tensor:
    """Add a Gaussian offset to each color channel of each stack, with saturating arithmetic."""
    tint = (std * torch.randn(len(frames), 1, 3, 1, 1, device=frames.device)).clamp(-255, 255)
    if frames.is_floating_point():
        return (frames + tint).clamp_(0, 255)
    decrement, increment = (-tint).relu().byte(), tint.relu().byte()
    # Clamp before the addition, because uint8 overflow wraps around.
    return frames.clamp_min(decrement).clamp_max_(255 - increment).add_(increment - decrement)


def _apply_random_gain(frames: Tensor, log_std: Tensor) -> Tensor:
    """Simulate colored lighting: scale each channel by a log-normal gain of at most 2."""
    gain = (log_std * torch.randn(len(frames), 1, 3, 1, 1, device=frames.device)).exp().clamp(max=2)
    if frames.is_floating_point():
        return (frames * gain).clamp_(max=255)
    # The fixed-point gain has 6 fractional bits.
    return frames.short().mul_((64 * gain).round().short()).bitwise_right_shift_(6).clamp_(max=255).byte()


def _sample_moving_backgrounds(images: Tensor, shape: torch.Size) -> Tensor:
    """Select one image for each stack, permute its channels, and translate it with horizontal wraparound."""
    (batch_size, frame_count, _, height, width), device = shape, images.device
    unit_displacement = (width + 1) * (frame_count // 2)  # at a velocity of 1; a long stack must stay in the image
    max_velocity = min(MAX_BACKGROUND_VELOCITY, (EXTRA_IMAGE_ROWS * width // 2 - 1) // max(1, unit_displacement))
    velocity_y, velocity_x = torch.randint(-max_velocity, max_velocity + 1, (2, batch_size, 1), device=device)
    max_displacement = max_velocity * unit_displacement
    max_offset = EXTRA_IMAGE_ROWS * width - max_displacement
    center_offsets = torch.randint(max_displacement, max_offset, (batch_size, 1), device=device)
    frame_times = torch.arange(frame_count, device=device) - frame_count // 2
    frame_offsets = center_offsets + (velocity_y * width + velocity_x) * frame_times
    image_indices = torch.randint(len(images), (batch_size, 1, 1), device=device)
    planes = 3 * image_indices + torch.rand(batch_size, 1, 3, device=device).argsort()
    flat_offsets = planes * images[0, 0].numel() + frame_offsets[..., None]
    return images.view(-1).unfold(0, height * width, 1).index_select(0, flat_offsets.flatten()).view(shape)
