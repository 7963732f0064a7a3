"""Layers and layer factories that stay accurate under bfloat16 autocast."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MAX_NORMALIZED_RANGE = 1e6  # a wider observation range is treated as unbounded


class TwinLinear(nn.Module):
    """Two independent, orthogonally initialized linear layers, evaluated in one batched matrix product.

    Args:
        in_features: The input size of each layer.
        out_features: The output size of each layer.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        weights = [nn.init.orthogonal_(torch.empty(in_features, out_features)) for _ in range(2)]
        self.weight = nn.Parameter(torch.stack(weights))
        self.bias = nn.Parameter(torch.zeros(2, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        """Map [B, in_features] or [2, B, in_features] to [2, B, out_features]."""
        return torch.baddbmm(self.bias, x.expand(2, -1, -1), self.weight)


def call_in_float32(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `function(x)` with autocast disabled. bfloat16 would round a value near 300 to a multiple of 2."""
    if not torch.is_autocast_enabled(x.device.type):
        return function(x)
    with torch.autocast(x.device.type, enabled=False):
        return function(x.float())


class Float32Layer(nn.Module):
    """Evaluates `layer` in float32, also under autocast."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return call_in_float32(self.layer, x)


def make_linear(in_features: int, out_features: int) -> nn.Linear:
    """Build a linear layer from `in_features` to `out_features` with orthogonal weights and zero biases."""
    layer = nn.Linear(in_features, out_features)
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def make_mlp(
    *dims: int, layer: Callable[[int, int], nn.Module] = make_linear, layer_norm: bool = False
) -> nn.Sequential:
    """Build a multilayer perceptron with ReLU activations and a linear float32 output layer.

    Args:
        *dims: The input size, the size of each hidden layer, and the output size.
        layer: Builds one layer from its input and output sizes.
        layer_norm: Whether to apply LayerNorm, without affine parameters, before each activation.
    """
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(dims[:-1]):
        layers.append(layer(in_features, out_features))
        if layer_norm:
            layers.append(nn.LayerNorm(out_features, elementwise_affine=False))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers, Float32Layer(layer(*dims[-2:])))


def make_projection(in_features: int, out_features: int) -> nn.Module:
    """Build SAC-AE's bounded projection of image features: a linear layer, LayerNorm and tanh.

    Args:
        in_features: The size of the encoder's output.
        out_features: The size of the projection. If 0, the result is the identity.
    """
    if out_features == 0:
        return nn.Identity()
    return nn.Sequential(make_linear(in_features, out_features), nn.LayerNorm(out_features), nn.Tanh())


def fold_frame_differences(*weights: Tensor) -> Tensor:
    """Convert convolution weights for frame differences to equivalent weights for the frames (f1, ..., fk).

    Args:
        *weights: The weights for f2 - f1, f3 - f2 and so on, and last the weight for fk. Each is
            [out_channels, C, kH, kW].

    Returns:
        [out_channels, kC, kH, kW].
    """
    *difference_weights, newest_frame_weight = weights
    if not difference_weights:
        return newest_frame_weight
    inner_weights = [older - newer for older, newer in pairwise(difference_weights)]
    return torch.cat([-difference_weights[0], *inner_weights, difference_weights[-1] + newest_frame_weight], 1)


class RunningNormalizer(nn.BatchNorm1d):
    """Standardizes [B, num_features] by running statistics, which only `update_statistics` modifies."""

    def __init__(self, num_features: int) -> None:
        super().__init__(num_features, eps=1e-3, momentum=0.01, affine=False)

    def update_statistics(self, x: Tensor) -> None:
        """Update the running mean and variance from `x` [B, num_features]. A no-op in evaluation mode."""
        super().forward(x)

    def forward(self, input: Tensor) -> Tensor:
        return F.batch_norm(input, self.running_mean, self.running_var, eps=self.eps)


class Affine(nn.Module):
    """Computes `x * scale + offset` elementwise, with constant `scale` and `offset`."""

    scale: Tensor
    offset: Tensor

    def __init__(self, scale: Tensor | float, offset: Tensor | float = 0.0) -> None:
        super().__init__()
        self.register_buffer("scale", torch.as_tensor(scale, dtype=torch.float32))
        self.register_buffer("offset", torch.as_tensor(offset, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.offset, x, self.scale)


def make_bounds_normalizer(
    lower_bounds: Sequence[float], upper_bounds: Sequence[float], gain: float = 1.0, normalize: bool = True
) -> Affine:
    """Build the transform that maps the bounded elements of a vector, except one-hot ones, to [-1, 1].

    Args:
        lower_bounds: The lower bound of each element.
        upper_bounds: The corresponding upper bounds.
        gain: A factor on every element of the result.
        normalize: If False, only `gain` is applied.
    """
    low, high = torch.tensor([lower_bounds, upper_bounds], dtype=torch.float64)
    is_one_hot = (low == 0) & (high == 1)
    is_bounded = (high - low > 0) & (high - low < MAX_NORMALIZED_RANGE)
    is_normalized = is_bounded & ~is_one_hot & normalize
    scale = gain * torch.where(is_normalized, 2 / (high - low), 1)
    return Affine(scale, torch.where(is_normalized, -scale * (low + high) / 2, 0))
