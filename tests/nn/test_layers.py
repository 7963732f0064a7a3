"""Layers, compared with reference implementations."""

import torch
from random_pixels import make_random_pixels
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from lightning_rl.nn.image_layers import MotionConv, PixelConv
from lightning_rl.nn.layers import make_mlp


def test_mlp_output_layer_computes_in_float32_under_bf16_autocast():
    network = make_mlp(1, 8, 1)
    nn.init.constant_(network[-1].layer.bias, 300.5)
    with torch.autocast("cpu", torch.bfloat16):
        assert network(torch.zeros(1, 1)).item() == 300.5


def test_pixel_conv_equals_convolution_of_normalized_pixels():
    conv, pixels = PixelConv(9, 4, 3, 2), make_random_pixels(2, 9, 9, 9)
    assert_close(conv(pixels), F.conv2d(pixels / 255 - 0.5, conv.weight, conv.bias, 2))


def test_motion_conv_equals_convolution_of_differences_and_newest_frame():
    conv, pixels = MotionConv(9, 4, 3, 2), make_random_pixels(2, 9, 9, 9)
    first, second, third = (pixels / 255 - 0.5).chunk(3, 1)
    reference_input = torch.cat([conv.GAIN * (second - first), conv.GAIN * (third - second), 2 * third], 1)
    assert_close(conv(pixels), F.conv2d(reference_input, conv.weight, conv.bias, 2))
