"""The float16 ResNet with fused kernels, compared with the float32 layers."""

import pytest
import torch
from random_pixels import make_random_pixels
from torch.nn import functional as F

from lightning_rl.nn.cudnn_resnet import CudnnResNet
from lightning_rl.nn.resnet import ResNetBackbone


def compute_relative_error(actual, expected):
    return (actual.float() - expected).norm() / expected.norm()


def test_layer_order_matches_float32_layers_with_emulated_kernels(monkeypatch):
    def apply_conv_add_relu(x, weight, shortcut, alpha, *options):
        assert torch.backends.cudnn.benchmark
        return (F.conv2d(x, weight, *options) + alpha * shortcut).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda *arguments: F.conv2d(*arguments).relu())
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", apply_conv_add_relu)
    layers, frames = ResNetBackbone(2, 1).layers, torch.randn(1, 3, 16, 16)
    assert compute_relative_error(CudnnResNet(layers)(frames), layers(frames)) < 0.01
    assert not torch.backends.cudnn.benchmark
    assert layers[0].weight.dtype == torch.float32


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
def test_cuda_autocast_matches_float32_and_follows_loaded_weights():
    backbone, pixels = ResNetBackbone(4, 1).cuda(), make_random_pixels(4, 9, 84, 84).cuda()
    for _ in range(2):
        backbone.load_state_dict(ResNetBackbone(4, 1).state_dict())
        with torch.autocast("cuda", torch.bfloat16):
            actual = backbone(pixels)
        assert compute_relative_error(actual, backbone(pixels)) < 0.02
