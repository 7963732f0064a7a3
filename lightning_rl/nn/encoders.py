"""Encoders, which map a stack of frames [B, C, H, W], a vector or both to features [B, output_dim]."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from lightning_rl.augmentations.channels import ExpandToRGB
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.nn.foreground import ForegroundConv
from lightning_rl.nn.fusion import EncoderInput, FusionHead, PixelLayers, map_pixels
from lightning_rl.nn.image_layers import (
    CellwiseProjection,
    ChannelsLastFlatten,
    MotionConv,
    PixelConv,
    RowContrastNorm,
)
from lightning_rl.nn.layers import make_bounds_normalizer, make_linear, make_projection
from lightning_rl.nn.normalizers import ObservationStandardizer
from lightning_rl.nn.resnet import ResNetBackbone
from lightning_rl.spaces import FrameFormat

ImageShape = tuple[int, int]

VECTOR_EMBEDDING_DIM = 128
_HIDDEN_CHANNELS = 32
_RGB_FORMAT = FrameFormat()


class Encoder(nn.Module):
    """Applies `backbone`, `shared_layers` and `head` in this order. Each defaults to the identity.

    Args:
        output_dim: The size of the features.
        shared_layers: Trainable layers that a second encoder with a different `head` may share, as PAD's auxiliary
            task and ISSA's actor do.
        head: The final trainable layers.
        backbone: Frozen layers that process each frame independently, so that their output can be cached.
        frame_stack: The number of consecutive steps in the input; None for the default of the observation key.
    """

    def __init__(
        self,
        output_dim: int,
        shared_layers: nn.Module | None = None,
        head: nn.Module | None = None,
        backbone: nn.Module | None = None,
        frame_stack: int | None = None,
    ) -> None:
        super().__init__()
        self.output_dim, self.frame_stack = output_dim, frame_stack
        self.backbone = nn.Identity() if backbone is None else backbone
        self.shared_layers = nn.Identity() if shared_layers is None else shared_layers
        self.head = nn.Identity() if head is None else head

    @property
    def has_vector_input(self) -> bool:
        """Whether the input is a `PixelsAndVector`."""
        return isinstance(self.shared_layers, PixelLayers)

    def forward(self, obs: EncoderInput) -> Tensor:
        """Map a batch of observations to features [B, output_dim]."""
        return self.encode_backbone_output(map_pixels(self.backbone, obs))

    def encode_backbone_output(self, backbone_output: EncoderInput) -> Tensor:
        """Map the output of `backbone`, with the vector beside it if there is one, to features [B, output_dim]."""
        return self.head(self.shared_layers(backbone_output))

    def add_vector_input(self, low: Sequence[float], high: Sequence[float], standardize: bool = False) -> None:
        """Make the encoder also read a vector whose elements have the bounds `low` and `high`.

        Concatenated directly, a few joint angles would have little weight among thousands of image features. With
        `standardize`, the vector is scaled by its running statistics instead of its bounds.
        """
        linear = nn.Linear(len(low), VECTOR_EMBEDDING_DIM)  # with a zero bias, LayerNorm would discard the norm
        normalizer = ObservationStandardizer(len(low)) if standardize else make_bounds_normalizer(low, high)
        layers = normalizer, linear, nn.LayerNorm(VECTOR_EMBEDDING_DIM), nn.ReLU()
        self.shared_layers, self.head = PixelLayers(self.shared_layers), FusionHead(self.head, nn.Sequential(*layers))
        self.output_dim += VECTOR_EMBEDDING_DIM

    def get_image_encoder(self) -> "Encoder":
        """Return an encoder of the frames alone, which shares this one's layers."""
        if not (isinstance(self.shared_layers, PixelLayers) and isinstance(self.head, FusionHead)):
            return self
        output_dim = self.output_dim - VECTOR_EMBEDDING_DIM
        return Encoder(output_dim, self.shared_layers.layers, self.head.image_head, self.backbone)


def make_encoder(
    name: str, image_shape: ImageShape, output_dim: int = 256, frame_format: FrameFormat = _RGB_FORMAT
) -> Encoder:
    """Build an image encoder.

    Args:
        name: A key of `ENCODER_BUILDERS`.
        image_shape: The height and width of the frames.
        output_dim: The feature size of the ResNet encoders. The architecture of each other encoder fixes its own.
        frame_format: The channels of the frames.

    Raises:
        UsageError: If `name` is unknown, or if the convolutions reduce `image_shape` to an empty feature map.
    """
    if name not in ENCODER_BUILDERS:
        raise make_unknown_name_error("encoder", name, ENCODER_BUILDERS)
    encoder = ENCODER_BUILDERS[name](image_shape, output_dim, frame_format)
    encoder.frame_stack = frame_format.frame_stack
    if encoder.output_dim == 0:
        raise UsageError(
            f"Images of {image_shape[0]} x {image_shape[1]} px are too small for encoder={name}. Enlarge them with "
            "gymnasium.wrappers.ResizeObservation, or set image_layout=flatten to train an MLP on them."
        )
    return encoder


def _make_small_encoder(image_shape: ImageShape, output_dim: int, frame_format: FrameFormat) -> Encoder:
    make_input_conv = partial(MotionConv, frame_stack=frame_format.frame_stack)
    convs = _make_conv_stack(make_input_conv, frame_format.channel_count, [(4, 4), (3, 2), (3, 1)], _init_orthogonal)
    head = nn.Sequential(*_add_activations(convs[-1:]), ChannelsLastFlatten())
    return Encoder(_compute_flattened_dim(convs, image_shape), _add_activations(convs[:-1]), head)


def _make_conv4_encoder(image_shape: ImageShape, output_dim: int, frame_format: FrameFormat) -> Encoder:
    """Build DrQ-v2's encoder."""
    convs = _make_conv_stack(PixelConv, frame_format.channel_count, [(3, 2)] + [(3, 1)] * 3, _init_orthogonal)
    head = nn.Sequential(*_add_activations(convs[-1:]), ChannelsLastFlatten())
    return Encoder(_compute_flattened_dim(convs, image_shape), _add_activations(convs[:-1]), head)


def _make_conv11_encoder(image_shape: ImageShape, output_dim: int, frame_format: FrameFormat) -> Encoder:
    """Build DMControl-GB's encoder, whose last convolution has no activation."""
    convs = _make_conv_stack(PixelConv, frame_format.channel_count, [(3, 2)] + [(3, 1)] * 10, _init_delta_orthogonal)
    head = nn.Sequential(*_add_activations(convs[-3:-1]), convs[-1], ChannelsLastFlatten())
    return Encoder(_compute_flattened_dim(convs, image_shape), _add_activations(convs[:-3]), head)


def _make_resnet18_encoder(image_shape: ImageShape, output_dim: int, frame_format: FrameFormat) -> Encoder:
    backbone = ResNetBackbone(stage_count=4, grid_size=1)
    image_count = frame_format.frame_stack * len(frame_format.channel_groups)
    shared_layers = nn.Sequential(nn.Flatten(), make_linear(image_count * backbone.out_channels, output_dim))
    return Encoder(output_dim, shared_layers, backbone=_prepend_rgb_expansion(backbone, frame_format))


def _make_spatial_resnet18_encoder(
    image_shape: ImageShape,
    output_dim: int,
    frame_format: FrameFormat,
    *,
    stage_count: int,
    grid_size: int,
    cell_dim: int,
    embedding_dim: int | None = None,
) -> Encoder:
    resnet = ResNetBackbone(stage_count, grid_size)
    cell_count = len(frame_format.channel_groups) * resnet.grid_size**2
    shared_layers = CellwiseProjection(
        cell_count, resnet.out_channels, cell_dim, frame_format.frame_stack, embedding_dim
    )
    head = make_projection(shared_layers.output_dim, output_dim)
    backbone = nn.Sequential(resnet, RowContrastNorm(resnet.grid_size))
    return Encoder(output_dim, shared_layers, head, _prepend_rgb_expansion(backbone, frame_format))


def _prepend_rgb_expansion(backbone: nn.Module, frame_format: FrameFormat) -> nn.Module:
    return backbone if set(frame_format.channel_groups) == {3} else nn.Sequential(ExpandToRGB(frame_format), backbone)


def _make_compact_encoder(image_shape: ImageShape, output_dim: int, frame_format: FrameFormat) -> Encoder:
    """Build the ISSA+ student encoder that receives frame differences and foreground probabilities."""
    conv = _to_channels_last(MotionConv(frame_format.channel_count, 32, 4, 4, frame_stack=frame_format.frame_stack))
    input_layer = ForegroundConv(conv) if frame_format.is_single_rgb else conv  # other frames have no mask
    hidden_convs = _make_student_convs((32, 48, 48, 32), bias=True)
    head = _make_student_head(_compute_flattened_dim([conv, *hidden_convs], image_shape), 128)
    return Encoder(128, _add_activations([input_layer, *hidden_convs]), head)


def _make_batch_norm_encoder(image_shape: ImageShape, output_dim: int, frame_format: FrameFormat) -> Encoder:
    """Build the ISSA+ student encoder that uses BatchNorm instead of `ForegroundConv`."""
    input_conv = _to_channels_last(PixelConv(frame_format.channel_count, 48, kernel_size=4, stride=4))
    convs = [input_conv, *_make_student_convs((48, 64, 64, 64), bias=False)]
    layers = [layer for conv in convs for layer in (conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))]
    return Encoder(256, nn.Sequential(*layers), _make_student_head(_compute_flattened_dim(convs, image_shape), 256))


ENCODER_BUILDERS: dict[str, Callable[[ImageShape, int, FrameFormat], Encoder]] = {
    "small": _make_small_encoder,
    "conv4": _make_conv4_encoder,
    "conv11": _make_conv11_encoder,
    "resnet18": _make_resnet18_encoder,
    "resnet18_layer1": partial(
        _make_spatial_resnet18_encoder, stage_count=1, grid_size=7, cell_dim=24, embedding_dim=128
    ),
    "resnet18_layer2": partial(_make_spatial_resnet18_encoder, stage_count=2, grid_size=6, cell_dim=32),
    "compact": _make_compact_encoder,
    "batch_norm": _make_batch_norm_encoder,
}


def _make_conv_stack(
    make_conv: Callable[..., nn.Conv2d],
    in_channels: int,
    kernel_sizes_and_strides: Sequence[tuple[int, int]],
    init_weight: Callable[[Tensor], None],
) -> list[nn.Conv2d]:
    """Build unpadded convolutions with `_HIDDEN_CHANNELS` outputs and zero biases. `make_conv` builds the first."""
    convs = []
    for kernel_size, stride in kernel_sizes_and_strides:
        conv = make_conv(in_channels, _HIDDEN_CHANNELS, kernel_size, stride)
        assert conv.bias is not None
        nn.init.zeros_(conv.bias)
        init_weight(conv.weight)
        convs.append(_to_channels_last(conv))
        make_conv, in_channels = nn.Conv2d, _HIDDEN_CHANNELS
    return convs


def _make_student_convs(channel_counts: Sequence[int], bias: bool) -> list[nn.Conv2d]:
    """Build the three padded 3 x 3 convolutions that follow a student encoder's input convolution."""
    return [
        _to_channels_last(nn.Conv2d(channel_counts[index], channel_counts[index + 1], 3, stride, padding=1, bias=bias))
        for index, stride in enumerate((2, 1, 2))
    ]


def _make_student_head(input_dim: int, output_dim: int) -> nn.Sequential:
    """Build the layers that output one feature vector, which the student's actor and state head share."""
    return nn.Sequential(ChannelsLastFlatten(), make_linear(input_dim, output_dim), nn.LayerNorm(output_dim), nn.ReLU())


def _add_activations(layers: Sequence[nn.Module]) -> nn.Sequential:
    """Insert a ReLU after each of `layers`."""
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU(inplace=True))))


def _to_channels_last(conv: nn.Conv2d) -> nn.Conv2d:
    return conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _compute_flattened_dim(convs: Sequence[nn.Conv2d], image_shape: ImageShape) -> int:
    """Return the number of output elements per sample of `convs`, or 0 if the image is too small for them."""
    height, width = image_shape
    for conv in convs:
        kernel_size, stride, padding = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        height, width = (max(0, (size + 2 * padding - kernel_size) // stride + 1) for size in (height, width))
    return convs[-1].out_channels * height * width


@torch.no_grad()
def _init_orthogonal(weight: Tensor) -> None:
    weight.copy_(nn.init.orthogonal_(torch.empty(weight.shape), gain=2**0.5))


@torch.no_grad()
def _init_delta_orthogonal(weight: Tensor) -> None:
    """Initialize only the center of a 3 x 3 kernel, which a deep network without skip connections needs to train."""
    weight.zero_()
    _init_orthogonal(weight[:, :, 1, 1])
