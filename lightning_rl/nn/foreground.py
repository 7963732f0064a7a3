"""Per-pixel foreground detection by color, applied before a convolution mixes foreground and background pixels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.nn.layers import fold_frame_differences
from lightning_rl.spaces import FOREGROUND

BIN_COUNT = 16**3  # 4 bits for each RGB channel
HISTOGRAM_MOMENTUM = 0.002
HISTOGRAM_SAMPLE_COUNT = 2  # frame stacks of each training batch that update the histogram
PSEUDOCOUNT = 0.1  # added to each bin's background count, so that a rare color has a low foreground probability


class ForegroundColorHistogram(nn.Module):
    """Estimates each pixel's foreground probability from its color. The output is 0 until `update_counts` is called.

    Attributes:
        pixel_counts: The moving average of the number of pixels per frame stack in each color bin, [2, BIN_COUNT].
            Row 1 counts foreground pixels, and row 0 all others.
    """

    pixel_counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("pixel_counts", torch.zeros(2, BIN_COUNT))

    def update_counts(self, pixels: Tensor, mask: Tensor) -> None:
        """Update `pixel_counts` from a batch.

        Args:
            pixels: uint8 [B, 3k, H, W].
            mask: The class label of each pixel, [B, k, H, W].
        """
        flat_indices = compute_bin_indices(pixels) + BIN_COUNT * (mask == FOREGROUND)
        # Unlike `bincount`, `index_add_` does not read the largest index on the host, which a CUDA graph cannot do.
        batch_counts, ones = torch.zeros_like(self.pixel_counts), self.pixel_counts.new_ones(flat_indices.numel())
        batch_counts.view(-1).index_add_(0, flat_indices.flatten(), ones)
        self.pixel_counts.lerp_(batch_counts / len(pixels), HISTOGRAM_MOMENTUM)

    def get_synchronized_buffers(self) -> list[Tensor]:
        """Return the buffers that are averaged across ranks."""
        return [self.pixel_counts]

    def forward(self, pixels: Tensor) -> Tensor:
        """Map `pixels`, uint8 [B, 3k, H, W], to foreground probabilities [B, k, H, W]."""
        background_counts, foreground_counts = self.pixel_counts
        bin_indices = compute_bin_indices(pixels)
        probabilities = foreground_counts / (foreground_counts + background_counts + PSEUDOCOUNT)
        return probabilities.index_select(0, bin_indices.flatten()).view(bin_indices.shape)


class ForegroundConv(nn.Module):
    """An input convolution with additional channels: the foreground probabilities and their frame differences.

    Args:
        pixel_conv: The convolution of the pixels, without padding. Its output is added to that of the new channels.
    """

    GAIN = 8.0

    def __init__(self, pixel_conv: nn.Conv2d) -> None:
        super().__init__()
        self.pixel_conv = pixel_conv
        self.color_histogram = ForegroundColorHistogram()
        shape = pixel_conv.out_channels, pixel_conv.in_channels // 3, *pixel_conv.kernel_size
        self.weight = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(shape), a=5**0.5))

    def forward(self, pixels: Tensor) -> Tensor:
        """Map `pixels`, uint8 [B, 3k, H, W], to feature maps with the output shape of `pixel_conv`."""
        weight = fold_frame_differences(*(self.GAIN * self.weight).split(1, 1))
        histogram_features = F.conv2d(self.color_histogram(pixels), weight, stride=self.pixel_conv.stride)
        return self.pixel_conv(pixels).add_(histogram_features)


def compute_bin_indices(pixels: Tensor) -> Tensor:
    """Map `pixels`, uint8 [B, 3k, H, W], to the index of each pixel's color bin, int32 [B, k, H, W]."""
    # Convert to int32 before the additions: the ONNX export computes uint8 sums incorrectly.
    red, green, blue = (pixels >> 4).int().unflatten(1, (-1, 3)).unbind(2)
    return blue.add(green, alpha=16).add_(red, alpha=256)
