"""`encoder=rectifying`: its training views, its losses and its export."""

import itertools
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import clone_weights, find_changed_weights, fit_components, make_debug_config

import lightning_rl
from lightning_rl.config import resolve_config
from lightning_rl.envs import EnvConfig, dmcgb2_protocol, make_action_repeat_env
from lightning_rl.errors import UsageError
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.export.onnx_model import load_onnx_model, save_onnx_model
from lightning_rl.export.verification import verify_actions
from lightning_rl.methods.components import rectifier_learner
from lightning_rl.methods.issa_plus import ISSAPlus
from lightning_rl.nn.camera_rectifier import CameraRectifier
from lightning_rl.nn.homography import compute_rotation, make_pixel_centers, project_points
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND, ROTATED_VIEW_KEYS, Spaces


def test_training_angles_are_continuous_repeatable_and_in_no_test_list():
    with closing(make_action_repeat_env(EnvConfig("cartpole_swingup", image_size=16))) as env:

        def collect_views(seed):
            env.reset(seed)
            return [env.step(np.zeros(1)) and env.observe(ROTATED_VIEW_KEYS) for _ in range(20)]

        views, repeated_views, other_views = collect_views(1), collect_views(1), collect_views(2)
        assert {key: value.shape for key, value in views[0].items()} == {k: env.spaces.get_shape(k) for k in views[0]}
    np.testing.assert_equal(views, repeated_views)
    angles = np.array([view["rotated_camera"][:3] for view in views + other_views])
    settings = itertools.product(dmcgb2_protocol.CAMERA_MODES, dmcgb2_protocol.GEOMETRY_BY_DOMAIN)
    test_values = np.unique([dmcgb2_protocol.list_camera_angles(mode, domain) for mode, domain in settings])
    assert len(np.unique(angles)) == angles.size and np.abs(angles[..., None] - test_values).min() > 1e-6
    assert 12 < np.abs(angles[:, :2]).max() <= 14 and np.abs(angles[:, 2]).max() > 150


def test_occlusion_relabels_only_ground_above_a_row(monkeypatch):
    monkeypatch.setattr(rectifier_learner, "GROUND_OCCLUSION_PROBABILITY", 1)
    mask = torch.tensor([BACKGROUND, FOREGROUND, GROUND], dtype=torch.uint8).expand(8, 2, 10, 3)
    occluded = rectifier_learner.occlude_far_ground(mask)
    assert torch.equal(occluded[..., :2], mask[..., :2])
    assert (occluded[:, :, :5, 2] == BACKGROUND).all() and (occluded[:, :, -1, 2] == GROUND).all()


def test_colorization_keeps_shading_and_background():
    pixels = torch.tensor([9, 9, 9, 50, 200, 50, 9, 9, 9], dtype=torch.uint8).view(1, 3, 1, 3)
    mask = torch.tensor([[[[FOREGROUND, FOREGROUND, GROUND]]]])
    colorized = rectifier_learner.colorize_foreground(pixels, mask, torch.tensor([[1, 0.25, 0]]))
    assert colorized[0, :, 0].T.tolist() == [[100, 25, 0], [255, 100, 0], [9, 50, 9]]


def render_toy_scene(angles):
    """Return 16 px frames and masks of a bright square above a gray ground, for `angles` [B, 3] in degrees."""
    x, y = project_points(make_pixel_centers(16), compute_rotation(angles.deg2rad()).mT, torch.tensor(1.0)).unbind(-1)
    mask = torch.where(y > 0.4, GROUND, (x.abs() < 0.25) & (y.abs() < 0.25)).byte()
    return torch.tensor([10, 250, 130], dtype=torch.uint8)[mask.long()][:, None].repeat(1, 3, 1, 1), mask


def test_estimator_learns_roll_and_reports_no_rotation_for_training_camera(monkeypatch):
    rectifier = CameraRectifier(16)
    learner = rectifier_learner.RectifierLearner(rectifier)
    # The default shift of 2 px would be a large angle at this image size.
    monkeypatch.setattr(rectifier_learner, "UNROTATED_SCENES", rectifier_learner.ROTATED_SCENES)
    pixels, mask = render_toy_scene(torch.zeros(16, 3))
    for update_index in range(80):
        learner.muon_optimizer.param_groups[0]["lr"] = rectifier_learner.MUON_LR * (1 - update_index / 80)
        angles = (2 * torch.rand(16, 3) - 1) * torch.tensor([1, 1, 180])
        view = *render_toy_scene(angles), torch.cat([angles, torch.full((16, 1), 60)], 1)
        learner.update(
            rectifier, {"pixels": pixels, "mask": mask[:, None], **dict(zip(ROTATED_VIEW_KEYS, view, strict=True))}
        )
    assert rectifier.focal_length == pytest.approx(3**0.5)
    frames, _ = render_toy_scene(torch.tensor([[0.0, 0, 0], [0, 0, 90], [0, 0, -120]]))
    with torch.no_grad():
        estimates, foreground_logits = rectifier.estimate_view(frames)
    assert not estimates[0].any(), rectifier.estimator(frames).rotation_logit
    assert estimates[1:, 2].rad2deg().tolist() == pytest.approx([90, -120], abs=25)
    assert torch.equal(foreground_logits[0] > 0, mask[0, ::2, ::2] == FOREGROUND)


def test_distillation_trains_estimator_and_student_with_separate_optimizers():
    settings = {"env": "cartpole_swingup", "encoder": "rectifying", "image_size": 16, "precision": "float32"}
    settings |= {"frames": 160, "validations": 0, "finetune_fraction": 0}
    with closing(lightning_rl.build(**make_debug_config("issa_plus", **settings))) as components:
        method = components.method
        weights = clone_weights(method.encoder)
        fit_components(components)
    assert find_changed_weights(method.encoder, weights) == weights.keys()
    optimized = [p for optimizer in method.configure_optimizers() for p in optimizer.param_groups[0]["params"]]
    optimizer_counts = Counter(optimized)
    assert {optimizer_counts[parameter] for parameter in method.encoder.parameters()} == {1}


@pytest.mark.slow
def test_exported_policy_rectifies(tmp_path):
    """The ONNX model is converted from the `torch.export` program, so this covers both formats."""
    spaces = Spaces(
        {"pixels": (3, 24, 24), "state": (2,), "mask": (24, 24)},
        1,
        action_low=[-1],
        action_high=[1],
        has_rotated_view=True,
    )
    policy = ISSAPlus(spaces, resolve_config({"algo": "issa_plus", "preset": "dmcgb2"}).method).get_policy()
    deployed, rectifier = DeployedPolicy(policy, spaces).eval().requires_grad_(False), policy.encoder.shared_layers
    pixels = torch.randint(256, (16, 9, 24, 24), dtype=torch.uint8)
    rectifier.color_histogram.pixel_counts.uniform_()
    unrectified_actions = deployed(pixels)
    output_layer = rectifier.estimator.rotation_output.layer
    output_layer.weight.normal_(0, 0.1)
    output_layer.bias[4] -= rectifier.estimator(pixels.view(-1, 3, 24, 24)).rotation_logit.mean()
    is_rectified = (deployed(pixels) - unrectified_actions).abs() > 1e-3
    assert is_rectified.any() and not is_rectified.all()
    save_onnx_model(deployed, tmp_path / "policy.onnx")
    assert verify_actions(deployed, load_onnx_model(tmp_path / "policy.onnx"), pixels) < 1e-4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({}, "a dm_control task"), ({"use_mask": False}, "use_mask=false"), ({"scene_randomization": False}, "ion=false")],
)
def test_unsupported_run_is_rejected_before_training(overrides, message):
    with pytest.raises(UsageError, match=f"encoder=rectifying requires .*{message}"):
        lightning_rl.build(**make_debug_config("issa_plus", encoder="rectifying", **overrides))


def test_foreground_color_scale_is_rejected_because_it_has_no_effect():
    settings = {"env": "cartpole_swingup", "encoder": "rectifying", "foreground_color_scale": 0.5}
    with pytest.raises(UsageError, match="an encoder other than rectifying"):
        lightning_rl.build(**make_debug_config("issa_plus", **settings))
