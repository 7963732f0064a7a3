"""Image augmentations, compared with reference implementations."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from random_pixels import make_random_pixels
from torch.nn import functional as F
from torch.testing import assert_close

from lightning_rl.augmentations.functional import (
    center_crop,
    crop_windows,
    random_conv,
    random_crop,
    random_overlay,
    random_shift,
    transform_colors,
)


@given(st.lists(st.tuples(st.integers(-4, 6), st.integers(-4, 6)), min_size=1, max_size=4))
def test_crop_windows_equals_replicate_padding_and_slicing(offsets):
    pixels = make_random_pixels(len(offsets), 6, 10, 12)
    padded = F.pad(pixels, (4, 4, 4, 4), "replicate")
    expected = [
        image[:, 4 + top : 12 + top, 4 + left : 14 + left] for image, (top, left) in zip(padded, offsets, strict=True)
    ]
    assert torch.equal(crop_windows(pixels, *torch.tensor(offsets).T, (8, 10), margin=4), torch.stack(expected))


def test_shift_and_crops_use_published_offset_ranges():
    column_indices = torch.arange(100, dtype=torch.uint8).expand(400, 3, 100, 100)
    assert set(random_shift(column_indices)[:, 0, 0, 50].tolist()) == set(range(46, 55))
    assert set(random_crop(column_indices, (84, 84))[:, 0, 0, 0].tolist()) == set(range(16))
    assert center_crop(column_indices, (84, 84))[0, 0, 0, 0] == 8


def test_random_overlay_averages_all_frames_with_one_image():
    pixels, image = make_random_pixels(2, 9, 5, 5), make_random_pixels(1, 3, 5, 5).flip(-1)
    assert torch.equal(random_overlay(pixels, image).int(), (pixels.int() + image.repeat(1, 3, 1, 1)) // 2)


def test_random_conv_equals_per_sample_convolutions():
    pixels = make_random_pixels(2, 9, 6, 6)
    torch.manual_seed(0)
    filters = torch.randn(2, 3, 3, 3, 3)
    padded = F.pad(pixels / 255, (1, 1, 1, 1), "replicate").view(2, 3, 3, 8, 8)
    expected = [
        F.conv2d(frames, weight).sigmoid().flatten(0, 1) for frames, weight in zip(padded, filters, strict=True)
    ]
    torch.manual_seed(0)
    assert_close(random_conv(pixels), 255 * torch.stack(expected), atol=1e-3, rtol=0)


def test_transform_colors_is_affine_around_gray_and_clamped():
    color = torch.tensor([90.0, 200.0, 60.0]).view(1, 3, 1, 1)
    matrix = torch.tensor([[[2.0, 0.0, 1.0], [0.0, 2.0, 0.0], [0.0, 0.0, 5.0]]])
    assert transform_colors(color, matrix, torch.tensor([[1.0, 0.0, 0.0]])).flatten().tolist() == [81, 255, 0]
