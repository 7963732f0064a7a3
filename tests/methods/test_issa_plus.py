import pytest
import torch
from helpers import fit_components, make_debug_config, make_initialized_method
from torch import tensor

import lightning_rl
from lightning_rl.config import resolve_config
from lightning_rl.methods.issa_plus import compute_regression_loss


def test_regression_loss_is_quadratic_for_small_errors_and_linear_for_large_errors():
    loss = compute_regression_loss(tensor([[0.02], [1.0]]), torch.zeros(2, 1))
    torch.testing.assert_close(loss, tensor([0.004, 0.975]))


def test_teacher_training_observes_only_state():
    _, batch = make_initialized_method("issa_plus")
    assert list(batch.obs) == ["state"]


@pytest.mark.parametrize(("frames", "expected_limits"), [(10, [None, 10, 20, 30, None, 10]), (None, [None] * 6)])
def test_episode_frame_limit_is_proportional_to_env_group(frames, expected_limits):
    phases = lightning_rl.build(**make_debug_config("issa_plus", short_episode_frames=frames)).method.phases
    limits = [[phase.get_episode_frame_limit(env_index) for env_index in range(6)] for phase in phases]
    assert limits == [expected_limits] * 3


def test_student_episode_limits_apply_only_in_distillation():
    overrides = {"short_episode_frames": 10, "student_episode_frames": 15, "frames_after_success": 4}
    phases = lightning_rl.build(**make_debug_config("issa_plus", **overrides)).method.phases
    limits = [[phase.get_episode_frame_limit(env_index) for env_index in range(3)] for phase in phases]
    assert limits == [[None, 10, 20], [15, 10, 15], [None, 10, 20]]
    assert [phase.frames_after_success for phase in phases] == [None, 4, None]


@pytest.mark.parametrize(("ablation", "is_updated"), [("scene_randomization", True), ("use_mask", False)])
def test_color_histogram_is_updated_whenever_mask_is_used(ablation, is_updated):
    components = lightning_rl.build(**make_debug_config("issa_plus", **{ablation: False}))
    fit_components(components)
    assert components.method.encoder.shared_layers[0].color_histogram.pixel_counts.any() == is_updated


def test_fractions_that_leave_no_distillation_frames_are_rejected():
    with pytest.raises(lightning_rl.UsageError, match=r"must be less than 1, got 0\.84 \+ 0\.2"):
        lightning_rl.build(**make_debug_config("issa_plus", teacher_fraction=0.84, finetune_fraction=0.2))


@pytest.mark.parametrize("env", ["walker_walk", "cheetah_run"])
@pytest.mark.parametrize(("learner", "expected"), [("soap", (1, 0.1)), ("adam", (0.05, 0.05))])
def test_reward_scale_and_state_noise_follow_teacher_learner(env, learner, expected):
    settings = resolve_config({"algo": "issa_plus", "env": env, "teacher_learner": learner}).method
    assert (settings.reward_scale, settings.teacher_state_noise_std) == expected


def test_warmup_frames_do_not_depend_on_teacher():
    settings = {"algo": "issa_plus", "env": "walker_walk"}
    for overrides in ({}, {"teacher": "teacher_controllers:follow_side"}):
        run = resolve_config(settings | overrides).run
        assert run.frames * run.warmup_fraction == pytest.approx(2000)
