"""The input of an encoder that reads a vector beside its images, and the layers that combine the two."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_rl.errors import UsageError


class PixelsAndVector(NamedTuple):
    """Stacked frames [B, C, H, W], or their intermediate features, and the vector [B, N] beside them."""

    pixels: Tensor
    vector: Tensor

    def detach(self) -> "PixelsAndVector":
        """Return both tensors without their gradient history."""
        return PixelsAndVector(self.pixels.detach(), self.vector.detach())


EncoderInput = Tensor | PixelsAndVector


def attach_vector(pixels: Tensor, obs: Mapping[str, Tensor]) -> EncoderInput:
    """Return `pixels`, or their features, together with the `vector` in `obs` if it has one."""
    return PixelsAndVector(pixels, obs["vector"]) if "vector" in obs else pixels


def map_pixels(function: Callable[[Tensor], Tensor], obs: EncoderInput) -> EncoderInput:
    """Apply `function` to the frames in `obs`, and keep a vector beside them unchanged."""
    return obs._replace(pixels=function(obs.pixels)) if isinstance(obs, PixelsAndVector) else function(obs)


def get_pixels(obs: EncoderInput) -> Tensor:
    """Return `obs` without the vector beside its frames."""
    return obs.pixels if isinstance(obs, PixelsAndVector) else obs


class PixelLayers(nn.Module):
    """Applies `layers` to the frames of a `PixelsAndVector`."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, obs: EncoderInput) -> EncoderInput:
        if not isinstance(obs, PixelsAndVector):
            raise UsageError(
                "The environment has a vector beside its image, and the encoder received only the image. "
                "Pass it the result of Method.get_encoder_input, or omit the vector from policy_keys."
            )
        return map_pixels(self.layers, obs)


class FusionHead(nn.Module):
    """Concatenates the output of `image_head` for the frames and that of `vector_embedding` for the vector."""

    def __init__(self, image_head: nn.Module, vector_embedding: nn.Module) -> None:
        super().__init__()
        self.image_head, self.vector_embedding = image_head, vector_embedding

    def forward(self, obs: PixelsAndVector) -> Tensor:
        image_features = self.image_head(obs.pixels)
        return torch.cat([image_features, self.vector_embedding(obs.vector).to(image_features.dtype)], -1)
