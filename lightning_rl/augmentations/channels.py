"""Adapts operations on RGB frames to stacks that contain grayscale, depth or alpha channels."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor, nn

from lightning_rl.spaces import FrameFormat


class ExpandToRGB(nn.Module):
    """Repeats each single-channel image of a stack three times, so that every image is an RGB frame.

    Args:
        frame_format: The channels of each step.
    """

    def __init__(self, frame_format: FrameFormat) -> None:
        super().__init__()
        self.step_channel_count = sum(frame_format.channel_groups)
        self.rgb_indices = [index for indices in _list_rgb_indices(frame_format.channel_groups) for index in indices]

    def forward(self, pixels: Tensor) -> Tensor:
        """Map `pixels` [B, kC, H, W] of k steps with n images each to [B, 3kn, H, W]."""
        return pixels.unflatten(1, (-1, self.step_channel_count))[:, :, self.rgb_indices].flatten(1, 2)


def augment_color_channels(augment: Callable[[Tensor], Tensor], pixels: Tensor, frame_format: FrameFormat) -> Tensor:
    """Augment the RGB images of frame stacks, or all images if none is RGB. Depth beside RGB has no color to change.

    Args:
        augment: Maps [B, 3k, H, W] in the dtype of `pixels` to values in [0, 255] of the same shape.
        pixels: uint8 or floating-point values in [0, 255], [B, kC, H, W].
        frame_format: The channels of each step.

    Returns:
        A tensor with the shape of `pixels`.
    """
    step_groups = frame_format.channel_groups
    if set(step_groups) == {3}:
        return augment(pixels)
    groups = step_groups * (pixels.shape[1] // sum(step_groups))
    indices = [index for rgb in _list_rgb_indices(groups) if rgb[0] != rgb[1] or 3 not in groups for index in rgb]
    augmented = augment(pixels[:, indices].contiguous())
    if 3 not in groups:
        return augmented[:, ::3].contiguous()
    result = pixels.to(torch.promote_types(pixels.dtype, augmented.dtype), copy=True)
    result[:, indices] = augmented.to(result.dtype)
    return result


def _list_rgb_indices(channel_groups: tuple[int, ...]) -> list[list[int]]:
    """Return the channels that are the red, green and blue of each group."""
    ends = accumulate(channel_groups)
    return [
        [end - 3, end - 2, end - 1] if size == 3 else [end - 1] * 3
        for size, end in zip(channel_groups, ends, strict=True)
    ]
