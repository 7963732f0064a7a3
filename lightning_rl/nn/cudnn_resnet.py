"""Inference of a frozen ResNet on a GPU, with float16 weights and cuDNN's fused convolution kernels."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class CudnnResNet:
    """A float16 copy of the layers of a `ResNetBackbone`. It is not a module, so no checkpoint contains it.

    Args:
        layers: A convolution, a max pooling, a ReLU and residual blocks without BatchNorm, on a CUDA device.
    """

    def __init__(self, layers: nn.Sequential) -> None:
        half_layers: Any = copy.deepcopy(layers).half()
        self._stem, self._pool, _, *self._blocks = half_layers
        self.device = self._stem.weight.device

    def __call__(self, frames: Tensor) -> Tensor:
        """Map normalized `frames` [N, 3, H, W] to float16 feature maps [N, C, h, w]."""
        with torch.autocast(self.device.type, enabled=False), _use_cudnn_benchmark():
            x = self._pool(_apply_conv_relu(self._stem, frames.to(torch.float16, memory_format=torch.channels_last)))
            for block in self._blocks:
                shortcut = x if block.downsample is None else block.downsample(x)
                x = _apply_conv_relu(block.conv2, _apply_conv_relu(block.conv1, x), shortcut)
        return x


def _apply_conv_relu(conv: Any, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """Compute `relu(conv(x) + shortcut)` in one kernel."""
    options = conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups
    if shortcut is None:
        return torch.cudnn_convolution_relu(x, conv.weight, *options)
    return torch.cudnn_convolution_add_relu(x, conv.weight, shortcut, 1.0, *options)


@contextmanager
def _use_cudnn_benchmark() -> Iterator[None]:
    """Let cuDNN time its kernels for each new input shape, unless the user has requested deterministic results."""
    cudnn = torch.backends.cudnn
    previous_value = cudnn.benchmark
    cudnn.benchmark = previous_value or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = previous_value
