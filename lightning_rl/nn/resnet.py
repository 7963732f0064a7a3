"""A frozen ResNet-18 backbone with ImageNet weights."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models import resnet18

from lightning_rl.errors import UsageError
from lightning_rl.nn.cudnn_resnet import CudnnResNet

logger = logging.getLogger(__name__)

WEIGHTS_REPOSITORY = "timm/resnet18.tv_in1k"  # torchvision's original ImageNet weights
WEIGHTS_FILENAME = "model.safetensors"


def fetch_imagenet_weights() -> Path:
    """Return the path of the weights in the Hugging Face cache, after downloading them if they are not cached.

    Raises:
        UsageError: If the download fails.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached_path = try_to_load_from_cache(WEIGHTS_REPOSITORY, WEIGHTS_FILENAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    logger.warning("Fetching the ImageNet weights (%s, 47 MB).", WEIGHTS_REPOSITORY)
    try:
        return Path(hf_hub_download(WEIGHTS_REPOSITORY, WEIGHTS_FILENAME))
    except Exception as error:  # huggingface_hub propagates any exception of its HTTP client
        raise UsageError(
            f"Cannot fetch the ImageNet weights ({type(error).__name__}). Check the network, or download "
            f"https://huggingface.co/{WEIGHTS_REPOSITORY}/resolve/main/{WEIGHTS_FILENAME} "
            "and pass pretrained_weights_path=FILE."
        ) from error


class ResNetBackbone(nn.Module):
    """The first stages of a frozen ResNet-18, applied to each RGB frame independently.

    Args:
        stage_count: The number of residual stages, from 1 to 4.
        grid_size: The height and width to which the feature maps are average-pooled.

    Attributes:
        out_channels: The number of channels of the feature maps.
        has_weights: Whether pretrained weights or a state dict have been loaded.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, stage_count: int, grid_size: int) -> None:
        super().__init__()
        self.stage_count = stage_count
        self.grid_size = grid_size
        self.out_channels = 32 * 2**stage_count
        self.layers = _make_fused_layers(stage_count).requires_grad_(False).train()
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.has_weights = False
        self._cudnn_layers: CudnnResNet | None = None
        self.register_load_state_dict_post_hook(_mark_weights_loaded)

    def load_assets(self, pretrained_weights_path: Path | None) -> dict[str, str]:
        """Load the pretrained weights unless `has_weights` is true, as it is after a restore. Return no tags."""
        if not self.has_weights:
            self.load_pretrained_weights(pretrained_weights_path)
        return {}

    def load_pretrained_weights(self, path: Path | None = None) -> None:
        """Load the weights of a torchvision ResNet-18.

        Args:
            path: A safetensors file, or None for the ImageNet weights in `WEIGHTS_REPOSITORY`.

        Raises:
            UsageError: If the file cannot be fetched or read, or contains other tensors.
        """
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        path = path or fetch_imagenet_weights()
        try:
            self.layers.load_state_dict(_make_fused_layers(self.stage_count, load_file(str(path))).state_dict())
        except (OSError, SafetensorError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise UsageError(f"Cannot load ResNet-18 weights in safetensors format from {path}: {cause}") from error
        _mark_weights_loaded(self)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map `pixels` [B, 3k, H, W] in [0, 255] to features [B, k, grid_size ** 2, out_channels]."""
        if not self.has_weights:
            raise RuntimeError("The ResNet-18 has random weights. Call load_pretrained_weights() or load a checkpoint.")
        frames = (pixels.reshape(-1, 3, *pixels.shape[2:]) - self.mean) / self.std
        if frames.is_cuda and torch.is_autocast_enabled("cuda") and not frames.requires_grad:
            if self._cudnn_layers is None or self._cudnn_layers.device != frames.device:
                self._cudnn_layers = CudnnResNet(self.layers)
            feature_maps = self._cudnn_layers(frames).bfloat16()
        else:
            feature_maps = self.layers(frames.contiguous(memory_format=torch.channels_last))
        feature_maps = F.adaptive_avg_pool2d(feature_maps, self.grid_size)
        return feature_maps.permute(0, 2, 3, 1).reshape(-1, pixels.shape[1] // 3, self.grid_size**2, self.out_channels)


def _make_fused_layers(stage_count: int, state_dict: dict[str, Tensor] | None = None) -> nn.Sequential:
    """Build the first stages with each BatchNorm fused into its convolution, so training mode updates no statistics."""
    resnet = resnet18().eval()
    if state_dict is not None:
        resnet.load_state_dict(state_dict)
    stages = (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)[:stage_count]
    blocks = [block for stage in stages for block in stage]
    for block in blocks:
        block.conv1, block.bn1 = fuse_conv_bn_eval(block.conv1, block.bn1), nn.Identity()
        block.conv2, block.bn2 = fuse_conv_bn_eval(block.conv2, block.bn2), nn.Identity()
        if block.downsample is not None:
            block.downsample = fuse_conv_bn_eval(*block.downsample)
    # Max pooling commutes with ReLU, and pooling first leaves the ReLU a quarter of the elements.
    return nn.Sequential(fuse_conv_bn_eval(resnet.conv1, resnet.bn1), resnet.maxpool, resnet.relu, *blocks)


def _mark_weights_loaded(backbone: ResNetBackbone, incompatible_keys: Any = None) -> None:
    backbone.has_weights, backbone._cudnn_layers = True, None
