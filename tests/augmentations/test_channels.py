"""Operations on RGB frames, applied to stacks with other channels."""

import pytest
import torch

from lightning_rl.augmentations.channels import ExpandToRGB, augment_color_channels
from lightning_rl.augmentations.functional import random_conv, random_overlay
from lightning_rl.augmentations.scene_randomization import EXTRA_IMAGE_ROWS, randomize_scene
from lightning_rl.spaces import FrameFormat


def make_channels(count):
    return torch.arange(count, dtype=torch.uint8).view(1, count, 1, 1)


def test_expansion_repeats_single_channels_of_each_step():
    expanded = ExpandToRGB(FrameFormat((1, 3)))(make_channels(8))
    assert expanded.flatten().tolist() == [0, 0, 0, 1, 2, 3, 4, 4, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("channel_groups", "expected"), [((3, 1), [100, 101, 102, 3, 104, 105, 106, 7]), ((1,), list(range(100, 108)))]
)
def test_single_channels_are_augmented_only_without_rgb(channel_groups, expected):
    augmented = augment_color_channels(lambda rgb: rgb + 100, make_channels(8), FrameFormat(channel_groups))
    assert augmented.flatten().tolist() == expected


@pytest.mark.parametrize(
    "augment",
    [
        random_conv,
        lambda rgb: random_overlay(rgb, torch.zeros(1, 3, 4, 4, dtype=torch.uint8)),
        lambda rgb: randomize_scene(rgb, None, torch.zeros(1, 3, 4 + EXTRA_IMAGE_ROWS, 4, dtype=torch.uint8))[0],
    ],
)
def test_float_frames_are_not_quantized(augment):
    torch.manual_seed(0)
    depth = torch.linspace(100.1, 100.4, 16).view(1, 1, 4, 4)
    assert len(augment_color_channels(augment, depth, FrameFormat((1,), 1, "float32")).unique()) >= 4
