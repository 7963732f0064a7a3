"""Image augmentations on stacks of k RGB frames, [B, 3k, H, W], with uint8 or floating-point values in [0, 255].

Random parameters are sampled independently for each stack, and are shared by its k frames.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_COLOR_TRANSFORM_CENTER = 80  # a dark gray


def to_float_pixels(pixels: Tensor) -> Tensor:
    """Convert `pixels` [B, C, H, W] to channels-last layout and the autocast dtype, or float32 outside autocast.

    Values stay in [0, 255]. A tensor that already has this layout and dtype is returned without a copy.
    """
    device_type = pixels.device.type
    dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else torch.float32
    if pixels.dtype == torch.uint8:  # `to` alone would interleave and convert element by element, which is slower
        pixels = torch.stack(pixels.unbind(1), -1).permute(0, 3, 1, 2)
    return pixels.to(dtype, memory_format=torch.channels_last)


def crop_windows(pixels: Tensor, top: Tensor, left: Tensor, shape: tuple[int, int], margin: int = 0) -> Tensor:
    """Crop a window at a different offset from each sample.

    Args:
        pixels: [B, C, H, W].
        top: The first row of each window, [B].
        left: The first column of each window, [B].
        shape: The height and width of the windows.
        margin: The number of pixels by which a window may exceed the image. The border is replicated there.

    Returns:
        [B, C, *shape].
    """
    batch_size, channel_count, image_height, _ = pixels.shape
    height, width = shape
    device = pixels.device
    if margin:
        left_padding, right_padding = (pixels[..., column, None].expand(-1, -1, -1, margin) for column in (0, -1))
        pixels = torch.cat([left_padding, pixels, right_padding], -1)
    # Each row of a window is contiguous in memory, and copying rows is many times faster than gathering pixels.
    rows = (top.to(device)[:, None, None] + torch.arange(height, device=device)).clamp(0, image_height - 1)
    planes = torch.arange(batch_size * channel_count, device=device).view(batch_size, channel_count, 1)
    row_offsets = (planes * image_height + rows) * pixels.shape[-1] + (left.to(device) + margin)[:, None, None]
    sliding_windows = pixels.reshape(-1).unfold(0, width, 1)
    return sliding_windows.index_select(0, row_offsets.flatten()).view(batch_size, channel_count, height, width)


def random_shift(pixels: Tensor, max_shift: int = 4) -> Tensor:
    """Apply DrQ's random shift, with integer offsets and a replicated border.

    Args:
        pixels: [B, C, H, W].
        max_shift: The maximum offset along each axis, in pixels.

    Returns:
        [B, C, H, W].
    """
    top, left = torch.randint(-max_shift, max_shift + 1, (2, len(pixels)), device=pixels.device)
    return crop_windows(pixels, top, left, (pixels.shape[2], pixels.shape[3]), max_shift)


def random_crop(pixels: Tensor, shape: tuple[int, int]) -> Tensor:
    """Apply RAD's random crop. As in DMControl-GB, the maximum offset is never sampled.

    Args:
        pixels: [B, C, H, W].
        shape: The height and width of the crop.

    Returns:
        [B, C, *shape].
    """
    offset_counts = (max(1, pixels.shape[2 + axis] - shape[axis]) for axis in (0, 1))
    top, left = (torch.randint(count, (len(pixels),), device=pixels.device) for count in offset_counts)
    return crop_windows(pixels, top, left, shape)


def center_crop(pixels: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the central window of `pixels` [B, C, H, W] as a view, [B, C, *shape]."""
    top, left = ((pixels.shape[2 + axis] - shape[axis]) // 2 for axis in (0, 1))
    return pixels[..., top : top + shape[0], left : left + shape[1]]


def random_overlay(pixels: Tensor, images: Tensor) -> Tensor:
    """Average each stack with one randomly selected image.

    Args:
        pixels: [B, 3k, H, W].
        images: uint8 [N, 3, H, W], on the CPU or on the device of `pixels`.

    Returns:
        [B, 3k, H, W], in the dtype of `pixels`.
    """
    overlays = images[torch.randint(len(images), (len(pixels),))].to(pixels.device)[:, None]
    return average_pixels(pixels.unflatten(1, (-1, 3)), overlays).flatten(1, 2)


def average_pixels(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean of `first` and the uint8 `second`. For a uint8 `first`, it is rounded down, without overflow."""
    if first.is_floating_point():
        return (first + second) / 2
    return (first & second) + ((first ^ second) >> 1)


def random_conv(pixels: Tensor) -> Tensor:
    """Apply a random 3 x 3 convolution from RGB to RGB, followed by a sigmoid.

    Args:
        pixels: [B, 3k, H, W].

    Returns:
        Floating-point values in [0, 255], [B, 3k, H, W].
    """
    batch_size, channel_count, height, width = pixels.shape
    filters = torch.randn(3 * batch_size, 3, 3, 3, device=pixels.device)
    frames = pixels.view(batch_size, -1, 3, height, width).transpose(0, 1).reshape(-1, 3 * batch_size, height, width)
    filtered = F.conv2d(F.pad(to_float_pixels(frames), (1, 1, 1, 1), "replicate"), filters / 255, groups=batch_size)
    frames = filtered.sigmoid_().mul_(255).unflatten(1, (batch_size, 3)).transpose(0, 1)
    return frames.reshape(batch_size, channel_count, height, width)


def transform_colors(frames: Tensor, matrix: Tensor, offset: Tensor) -> Tensor:
    """Map each RGB color `c` to `matrix @ (c - 80) + 80 + offset`, clamped to [0, 255].

    Args:
        frames: Floating-point values in [0, 255], [B, 3, ...].
        matrix: [B, 3, 3].
        offset: [B, 3].

    Returns:
        A tensor with the shape of `frames`.
    """
    bias = _COLOR_TRANSFORM_CENTER * (1 - matrix.sum(-1)) + offset
    return torch.baddbmm(bias[..., None], matrix, frames.flatten(2)).clamp_(0, 255).view(frames.shape)
