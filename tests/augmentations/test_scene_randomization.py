"""Scene randomization: which pixels it replaces, and its uint8 arithmetic."""

import pytest
import torch
from random_pixels import make_random_pixels

from lightning_rl.augmentations.scene_randomization import (
    EXTRA_IMAGE_ROWS,
    SceneDistribution,
    _add_random_tint,
    randomize_scene,
)
from lightning_rl.spaces import BACKGROUND, FOREGROUND, FrameFormat


def test_randomize_scene_replaces_background_but_not_foreground():
    pixels = torch.full((200, 9, 16, 16), 128, dtype=torch.uint8)
    mask = torch.full((200, 3, 16, 16), BACKGROUND, dtype=torch.uint8)
    mask[..., 8:] = FOREGROUND
    augmented = randomize_scene(pixels, mask, make_random_pixels(5, 3, 16 + EXTRA_IMAGE_ROWS, 16))[0].float()
    assert augmented[..., 10:].std((2, 3)).max() < 1e-3
    replaced_fraction = (augmented[..., :6].std((2, 3)).amin(1) > 30).float().mean()
    assert 0.55 < replaced_fraction < 0.75
    foreground_colors = augmented[..., 0, -1].unflatten(1, (3, 3))  # [B, frames, RGB]
    assert torch.equal(foreground_colors[:, 0], foreground_colors[:, 2])
    assert foreground_colors[:, 0].std(0).min() > 20


def test_foreground_color_scale_of_zero_keeps_only_the_foreground_colors():
    pixels, mask = torch.full((50, 3, 16, 16), 128, dtype=torch.uint8), torch.zeros(50, 1, 16, 16, dtype=torch.uint8)
    mask[..., 8:] = FOREGROUND
    images, distribution = (
        make_random_pixels(5, 3, 16 + EXTRA_IMAGE_ROWS, 16),
        SceneDistribution(foreground_color_scale=0),
    )
    augmented, _ = randomize_scene(pixels, mask, images, distribution=distribution)
    assert (augmented[..., 10:] == 128).all()
    assert (augmented[..., :6] != 128).float().mean() > 0.8


def test_randomize_scene_shifts_mask_and_pixels_equally():
    mask = (make_random_pixels(40, 3, 16, 16) > 127).byte()
    black_images = torch.zeros(1, 3, 16 + EXTRA_IMAGE_ROWS, 16, dtype=torch.uint8)
    augmented, shifted_mask = randomize_scene(255 * mask.repeat_interleave(3, 1), mask, black_images)
    assert not torch.equal(shifted_mask, mask)
    for channel, labels in zip(augmented[:, 0], shifted_mask[:, 0], strict=True):
        assert len(channel[labels == FOREGROUND].unique()) == len(channel[labels == BACKGROUND].unique()) == 1


def test_tint_saturates_instead_of_overflowing():
    frames = make_random_pixels(50, 3, 3, 4, 4)
    torch.manual_seed(0)
    tint = (150 * torch.randn(50, 1, 3, 1, 1)).trunc()
    torch.manual_seed(0)
    assert torch.equal(_add_random_tint(frames, torch.tensor(150)), (frames + tint).clamp(0, 255).byte())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_randomize_scene_shifts_color_and_depth_equally(dtype):
    torch.manual_seed(0)
    pixels = torch.zeros(40, 4, 16, 16, dtype=dtype)
    pixels[:, :, 8, 8] = 255
    black_images = torch.zeros(1, 3, 16 + EXTRA_IMAGE_ROWS, 16, dtype=torch.uint8)
    augmented = randomize_scene(pixels, None, black_images, FrameFormat((3, 1)))[0].float().flatten(2)
    color_indices, depth_indices = augmented[:, :3].sum(1).argmax(1), augmented[:, 3].argmax(1)
    assert torch.equal(color_indices, depth_indices) and len(depth_indices.unique()) > 5
