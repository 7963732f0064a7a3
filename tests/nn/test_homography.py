"""The image transform of a rotated camera, against hand-solved cases and against MuJoCo's rendering."""

from contextlib import closing

import numpy as np
import pytest
import torch

from lightning_rl.envs import EnvConfig, make_env
from lightning_rl.methods.components.rectifier_learner import simulate_rectification
from lightning_rl.nn.camera_rectifier import CameraRectifier
from lightning_rl.nn.homography import compute_rotation, project_points, sample_points
from lightning_rl.spaces import FOREGROUND


def to_radians(*degrees):
    return torch.tensor([degrees], dtype=torch.float32).deg2rad()


@pytest.mark.parametrize(
    ("angles", "point", "expected_point"),
    [
        ((45, 0, 0), (0, 0), (2, 0)),  # the camera turns left, so the scene moves right
        ((0, 45, 0), (0, 0), (0, 2)),  # it turns up, so the scene moves down
        ((0, 0, 90), (1, 0), (0, 1)),  # it rolls counterclockwise, so the scene turns clockwise
        ((45, 0, 90), (0, 0), (0, 2)),  # the roll is applied last
        ((45, 0, 0), (-1, 1), (2 / 3, 2 * 2**0.5 / 3)),  # with perspective
    ],
)
def test_points_move_as_in_a_pinhole_camera(angles, point, expected_point):
    projected = project_points(torch.tensor([[[point]]]), compute_rotation(to_radians(*angles)), torch.tensor(2.0))
    assert projected.flatten().tolist() == pytest.approx(expected_point, abs=1e-6)


def test_rectified_and_simulated_views_match_mujoco():
    with closing(make_env(EnvConfig("walker_walk"))) as env:
        from lightning_rl.envs.camera_rotation import render_rotated_camera

        def render_foreground(*angles):
            mask = render_rotated_camera(env.renderer, np.array(angles), ["mask"])["mask"]
            return torch.from_numpy(mask == FOREGROUND).float()[None, None]

        env.start_episode(3, 0)
        unrotated, rotated = render_foreground(0, 0, 0), render_foreground(-9, -14, 170)
    rectifier, angles = CameraRectifier(84), to_radians(-9, -14, 170)
    rectifier.focal_length.fill_(1 / np.tan(np.radians(22.5)))

    def rectify(estimate):
        points = project_points(rectifier.pixel_centers, compute_rotation(estimate), rectifier.focal_length)
        return sample_points(rotated, points), points.abs().amax(-1) < 1

    def compute_error(image, expected, region=1):
        return float(((image - expected).abs() * region).sum() / (expected * region).sum())

    rectified, is_visible = rectify(angles)
    assert (unrotated * ~is_visible).sum() > 10  # the rotated camera loses a part of the walker
    assert compute_error(rectified, unrotated, is_visible) < 0.25  # only edge pixels differ
    estimate = angles + to_radians(2, -2, 5)
    displaced, _ = rectify(estimate)
    assert compute_error(displaced, unrotated, is_visible) > 0.7
    assert compute_error(simulate_rectification(rectifier, unrotated, angles, estimate), displaced) < 0.25
