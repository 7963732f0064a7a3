"""The rectifier's use of its estimates, and its foreground probabilities."""

import pytest
import torch

from lightning_rl.nn.camera_rectifier import (
    CameraRectifier,
    ViewEstimate,
    compute_adaptive_foreground,
    encode_angles,
    make_rectifying_encoder,
)


def rectify_stack(pixels, rolls, rotation_logits):
    """Return the rectified RGB channels of one stack, given the estimate of each frame."""
    rectifier = CameraRectifier(16)
    angle_code = encode_angles(torch.tensor([[0, 0, roll] for roll in rolls]).deg2rad())
    estimate = ViewEstimate(angle_code, torch.tensor(rotation_logits), torch.zeros(3, 8, 8))
    rectifier.estimator.forward = lambda frames: estimate
    return rectifier(pixels).unflatten(1, (3, 5))[:, :, :3].flatten(1, 2)


def test_stack_is_rectified_by_circular_mean_of_its_estimates_only_if_rotation_is_detected():
    pixels, rolls = torch.randint(256, (1, 9, 16, 16), dtype=torch.uint8), [170.0, 180.0, -170.0]
    flipped = rectify_stack(pixels, rolls, [3.0, -1.0, -1.0])
    torch.testing.assert_close(flipped, pixels.flip(2, 3).float(), atol=0.01, rtol=0)
    torch.testing.assert_close(rectify_stack(pixels, rolls, [-3.0, 1.0, 1.0]), pixels.float(), atol=0.01, rtol=0)


def test_adaptive_foreground_spreads_probability_to_pixels_of_the_same_color():
    older, newest = [[200, 0, 0, 0], [0, 0, 0, 99]], [[200, 200, 0, 0], [200, 0, 200, 0]]
    pixels = torch.tensor([[older] * 3 + [newest] * 3], dtype=torch.uint8)
    probabilities = compute_adaptive_foreground(pixels, torch.tensor([[[20.0, -20.0]]]))  # the left half
    # Three of the four bright pixels are in the left half, and one of the four black ones. The pseudocount is 1.
    expected = [[[0.6, 0.2, 0.2, 0.2], [0.2, 0.2, 0.2, 0]], [[0.6, 0.6, 0.2, 0.2], [0.6, 0.2, 0.6, 0.2]]]
    torch.testing.assert_close(probabilities[0], torch.tensor(expected))


@pytest.mark.parametrize(("image_size", "frame_stack"), [(16, 1), (35, 4), (84, 3)])
def test_encoder_supports_other_sizes_and_rectifies_in_float32_under_autocast(image_size, frame_stack):
    encoder = make_rectifying_encoder(image_size, frame_stack)
    pixels = torch.randint(256, (2, 3 * frame_stack, image_size, image_size), dtype=torch.uint8)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        planes = encoder.shared_layers(pixels)
    torch.testing.assert_close(planes[:, :3], pixels[:, :3].float(), atol=0.01, rtol=0)
    assert encoder.head(planes).shape == (2, encoder.output_dim)
