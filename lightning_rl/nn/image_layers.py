"""Layers that the encoders apply to frame stacks and feature maps."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.augmentations.functional import to_float_pixels
from lightning_rl.nn.layers import fold_frame_differences, make_linear
from lightning_rl.spaces import DEFAULT_FRAME_STACK


class PixelConv(nn.Conv2d):
    """An unpadded input convolution of `pixels / 255 - 0.5`.

    The normalization is folded into the weight and bias, which saves two passes over the batch.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input` [B, C, H, W], whose values are in [0, 255]."""
        assert self.bias is not None
        weight = self.compute_effective_weight()
        return F.conv2d(to_float_pixels(input), weight / 255, self.bias - 0.5 * weight.sum((1, 2, 3)), self.stride)

    def compute_effective_weight(self) -> Tensor:
        """Return the weight that is applied to the normalized frames."""
        return self.weight


class MotionConv(PixelConv):
    """An input convolution of the newest frame and the scaled frame differences, where a static background cancels.

    Args:
        *args: The arguments of `nn.Conv2d`.
        frame_stack: The number of frames in the input.
    """

    GAIN = 6.0

    def __init__(self, *args: Any, frame_stack: int = DEFAULT_FRAME_STACK) -> None:
        super().__init__(*args)
        self.frame_stack = frame_stack

    def compute_effective_weight(self) -> Tensor:
        """Return the weight for the frames that is equivalent to applying `self.weight` to their differences."""
        *differences, newest_frame = self.weight.chunk(self.frame_stack, 1)
        weight = fold_frame_differences(*(self.GAIN * difference for difference in differences), 2 * newest_frame)
        return weight.contiguous(memory_format=torch.channels_last)


class ChannelsLastFlatten(nn.Module):
    """Flattens [B, C, H, W] to [B, H * W * C], which needs no copy for a channels-last tensor."""

    def forward(self, feature_maps: Tensor) -> Tensor:
        return feature_maps.permute(0, 2, 3, 1).flatten(1)


class RowContrastNorm(nn.Module):
    """Subtracts each row's mean from a backbone's feature maps, then standardizes each frame.

    The color of the sky or the ground is nearly constant along a row, so the subtraction removes most of it.

    Args:
        grid_size: The height and width of the feature maps.
    """

    def __init__(self, grid_size: int) -> None:
        super().__init__()
        self.grid_size = grid_size

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Normalize `feature_maps` [B, frames, grid_size ** 2, channels], and preserve their shape."""
        grid = feature_maps.unflatten(2, (self.grid_size, self.grid_size))  # [B, frames, rows, columns, channels]
        return F.layer_norm((grid - grid.mean(3, keepdim=True)).flatten(2, 3), feature_maps.shape[2:])


class CellwiseProjection(nn.Module):
    """Projects each grid cell of a backbone's output, then concatenates the newest frame and the frame differences.

    Weights that all cells share become invariant to color in far fewer updates than a fully connected layer does.

    Args:
        cell_count: The number of grid cells in the images of one step.
        in_channels: The number of channels of each cell.
        out_channels: The number of channels of each projected cell.
        frame_stack: The number of steps.
        embedding_dim: If given, one linear layer maps the cells of each step to this size before the concatenation.
    """

    def __init__(
        self,
        cell_count: int,
        in_channels: int,
        out_channels: int = 32,
        frame_stack: int = DEFAULT_FRAME_STACK,
        embedding_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.frame_stack = frame_stack
        step_dim = cell_count * out_channels
        self.output_dim = frame_stack * (embedding_dim or step_dim)
        self.reduce = nn.Sequential(make_linear(in_channels, out_channels), nn.ReLU(inplace=True))
        self.embed: nn.Module = nn.Identity()
        if embedding_dim:
            self.embed = nn.Sequential(make_linear(step_dim, embedding_dim), nn.LayerNorm(embedding_dim))

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Map `feature_maps` [B, images, cells of one image, in_channels] to [B, output_dim]."""
        frames = self.embed(self.reduce(feature_maps).unflatten(1, (self.frame_stack, -1)).flatten(2))
        differences = frames[:, 1:] - frames[:, :-1]
        return torch.cat([frames[:, -1:], 2 * differences], 1).flatten(1)
