"""ISSA and DIL: gradient routing, the student's independence of the state, and the phase switch."""

import gc
import signal
import weakref
from dataclasses import replace

import pytest
import torch
from helpers import clone_weights, find_changed_weights, fit_components, make_debug_config, make_initialized_method
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn, tensor
from torch.distributions import Normal, kl_divergence

import lightning_rl
from lightning_rl.config import resolve_config
from lightning_rl.errors import SignalInterrupt
from lightning_rl.methods import issa
from lightning_rl.methods.components.state_teacher import StateTeacher
from lightning_rl.nn.losses import compute_imitation_loss
from lightning_rl.optim import graph_capture, step_optimizers

IMAGE_TEACHER = {"teacher_learner": "adam"}
ONLINE_FEATURES = {"num_cached_views": 0, "augment": "shift", "encoder": "resnet18"}


def run_phase_update(method, batch, phase_index=0):
    phase = method.phases[phase_index]
    return phase.update(phase.prepare_batch(batch))


def find_trained_networks(method, batch, monkeypatch):
    """Map each loss of the transfer phase to the networks that receive its gradient and are stepped with it."""
    losses, trained_networks = {}, {}
    networks = {
        "encoder": method.encoder,
        "teacher actor": method.teacher.actor,
        "teacher critic": method.teacher.critic,
        "student actor": nn.ModuleList([method.actor_head, method.student.actor]),
        "student critic": method.student.critic,
    }

    def record_loss(owner, function_name, loss_name):
        compute_loss = getattr(owner, function_name)
        monkeypatch.setattr(owner, function_name, lambda *args: losses.setdefault(loss_name, compute_loss(*args)))

    def receives_gradient(loss, parameters):
        if not parameters:
            return False
        gradients = torch.autograd.grad(loss.sum(), parameters, retain_graph=True, allow_unused=True)
        return any(gradient is not None for gradient in gradients)

    def record_step(total_loss, *optimizers):
        stepped_parameters = {p for optimizer in optimizers for p in optimizer.param_groups[0]["params"]}
        for loss_name in losses.keys() - trained_networks.keys():
            trained_networks[loss_name] = {
                network_name
                for network_name, network in networks.items()
                if receives_gradient(losses[loss_name], [p for p in network.parameters() if p in stepped_parameters])
            }
        step_optimizers(total_loss, *optimizers)

    if not isinstance(method.teacher, StateTeacher):
        record_loss(method.teacher, "compute_critic_loss", "teacher critic")
        record_loss(method.teacher, "compute_actor_loss", "teacher actor")
    record_loss(method.student, "compute_critic_loss", "student critic")
    record_loss(issa, "compute_imitation_loss", "imitation")
    monkeypatch.setattr(issa, "step_optimizers", record_step)
    run_phase_update(method, batch)
    return trained_networks


def test_imitation_loss_is_gaussian_kl_divergence():
    teacher_action, student_action = tensor([[0.5, -1.0]]), tensor([[0.0, 0.0]])
    assert compute_imitation_loss(teacher_action, student_action, 0.5).tolist() == [2.5]
    expected = kl_divergence(Normal(teacher_action, 0.3), Normal(student_action, 0.3)).sum(-1)
    torch.testing.assert_close(compute_imitation_loss(teacher_action, student_action, 0.3), expected)


@pytest.mark.parametrize("settings", [{}, ONLINE_FEATURES], ids=["cached_features", "online_features"])
def test_each_transfer_loss_trains_expected_networks(settings, monkeypatch):
    assert find_trained_networks(*make_initialized_method("issa", **IMAGE_TEACHER, **settings), monkeypatch) == {
        "teacher critic": {"encoder", "teacher critic"},
        "student critic": {"encoder", "student critic"},
        "teacher actor": {"teacher actor"},
        "imitation": {"student actor"},
    }


def test_imitation_trains_encoder_beside_state_teacher(monkeypatch):
    assert find_trained_networks(*make_initialized_method("issa"), monkeypatch) == {
        "student critic": {"encoder", "student critic"},
        "imitation": {"encoder", "student actor"},
    }


@pytest.mark.parametrize(("state_weight", "is_trained"), [(25, True), (0, False)])
def test_state_loss_trains_state_head_only_with_positive_weight(state_weight, is_trained):
    method, batch = make_initialized_method("issa", state_weight=state_weight)
    run_phase_update(method, batch)
    assert all(parameter.grad.any() == is_trained for parameter in method.state_head.parameters())


def test_learning_rates_decay_to_final_scale_in_each_phase():
    method, _ = make_initialized_method("issa", final_lr_scale=0.02, finetune_lr_scale=0.5)
    scales = [phase.lr_schedule(progress) for phase in method.phases for progress in (0.5, 0.75, 1)]
    assert scales == pytest.approx([1, 0.51, 0.02, 0.5, 0.255, 0.01])


def test_state_teacher_update_is_invariant_to_reward_units():
    losses = []
    for unit in (1, 1024):
        method, batch = make_initialized_method("issa")
        method.reward_normalizer.max_reward *= unit
        losses.append(run_phase_update(method, replace(batch, reward=unit * batch.reward)))
    torch.testing.assert_close(*losses)


def test_first_reward_after_phase_switch_has_bounded_td_target():
    method, batch = make_initialized_method("issa", discount=0)
    method.enter_phase(1)
    method.reward_normalizer.max_reward.zero_()
    metrics = run_phase_update(method, replace(batch, reward=torch.ones(8)), 1)
    assert metrics["critic_loss"].item() == pytest.approx(2 * 20**2, rel=0.2)


def test_state_teacher_resumes_and_traces_bit_exactly(workdir, monkeypatch):
    monkeypatch.setattr(graph_capture, "CALLS_BEFORE_CAPTURE", 1)
    settings = make_debug_config("issa", student_batch_size=4)
    expected = lightning_rl.train(**settings, execution="traced", progress=False)

    def interrupt_after_first_refresh(trainer, method, *_):
        if method.updates == 8:
            signal.raise_signal(signal.SIGTERM)

    callbacks = [LambdaCallback(on_train_batch_end=interrupt_after_first_refresh)]
    with pytest.raises(SignalInterrupt):
        lightning_rl.train(**settings, execution="eager", callbacks=callbacks, progress=False)
    assert lightning_rl.resume("latest", progress=False).weights_sha256 == expected.weights_sha256


@pytest.mark.parametrize("env", ["finger_spin", "drawer_open"])
def test_paper_preset_overrides_the_tuned_settings_of_a_task(env):
    settings = {"algo": "issa", "preset": "paper"}
    assert resolve_config(settings | {"env": env}).method == resolve_config(settings).method


@pytest.mark.parametrize("noise_std", [0, 2])
def test_state_teacher_actor_trains_on_states_with_configured_noise(noise_std, monkeypatch):
    method, batch = make_initialized_method("issa", teacher_learner="soap", teacher_state_noise_std=noise_std)
    teacher, actor_inputs = method.teacher, []
    compute_pre_tanh = teacher.actor.compute_pre_tanh
    monkeypatch.setattr(teacher.actor, "compute_pre_tanh", lambda x: actor_inputs.append(x) or compute_pre_tanh(x))
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    teacher.update_from_state(batch, method.reward_normalizer, stddev=0.1, update_count=0)
    torch.testing.assert_close(actor_inputs[-1], teacher.normalize_state(batch.obs).chunk(2)[0] + noise_std)


@pytest.mark.parametrize("teacher_learner", ["soap", "adam"])
def test_transfer_update_trains_both_critics_on_teacher_td_target(teacher_learner, monkeypatch):
    method, batch = make_initialized_method("issa", teacher_learner=teacher_learner)
    monkeypatch.setattr(method.teacher, "compute_td_target", lambda *_: torch.full((8,), 1000.0))
    weights = clone_weights(method)
    metrics = run_phase_update(method, batch)
    assert metrics["critic_loss"].item() == pytest.approx(2e6, rel=0.02)
    assert metrics["teacher_critic_loss"].item() == pytest.approx(2e6, rel=0.02)
    changed_modules = {".".join(name.split(".")[:2]) for name in find_changed_weights(method, weights)}
    assert {"teacher.critic_target", "student.critic_target"} <= changed_modules


def test_state_affects_teacher_action_but_not_student_action():
    method, batch = make_initialized_method("issa")

    def sample_actions():
        torch.manual_seed(0)
        return method.act(batch.obs), method.sample_teacher_action(batch.obs)

    student_action, teacher_action = sample_actions()
    batch.obs.buffer.observations["state"].normal_()
    new_student_action, new_teacher_action = sample_actions()
    assert torch.equal(student_action, new_student_action)
    assert not torch.equal(teacher_action, new_teacher_action)
    assert method.get_policy().observation_keys == ("pixels",)


def test_policy_on_pixels_matches_student_on_cached_features():
    components = lightning_rl.build(**make_debug_config("issa", precision="float32"))
    list(components.stream.collect_iteration())
    method, collector = components.method, components.stream.collector
    obs = collector.replay_buffer.get_transitions(collector._current_indices).obs
    frames = torch.stack([torch.from_numpy(collector.envs.observe(index, ["pixels"])["pixels"]) for index in range(2)])
    expected = method.compute_student_action(method.encode_clean(obs))
    torch.testing.assert_close(method.get_policy()(frames.repeat(1, 3, 1, 1)), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(("algo", "settings"), [("issa", {}), ("issa", IMAGE_TEACHER), ("issa_plus", {})])
def test_phase_switch_releases_teacher_tensors(algo, settings):
    components, weak_references, live_counts = lightning_rl.build(**make_debug_config(algo, **settings)), {}, []

    class TeacherTensorTracker(Callback):
        def on_train_batch_start(self, trainer, method, batch, batch_idx):
            if method.teacher is None:
                if not live_counts:
                    gc.collect()
                live_counts.append(sum(reference() is not None for reference in weak_references.values()))
                return
            moments = [value for state in method.teacher.critic_optimizer.state.values() for value in state.values()]
            weak_references.update({id(t): weakref.ref(t) for t in [*method.teacher.parameters(), *moments]})

    fit_components(components, TeacherTensorTracker())
    assert len(weak_references) > 30
    assert set(live_counts) == {0}
    assert "state" not in components.stream.collector.replay_buffer.observations


def test_backbone_and_reference_policy_stay_frozen():
    components = lightning_rl.build(**make_debug_config("issa"))
    method = components.method
    backbone_weights, actor_weights_at_switch = clone_weights(method.encoder.backbone), {}

    class ActorSnapshot(Callback):
        def on_train_batch_start(self, trainer, method, batch, batch_idx):
            if method.reference_policy is not None and not actor_weights_at_switch:
                actor_weights_at_switch.update(clone_weights(method.student.actor))

    method.train()
    fit_components(components, ActorSnapshot())
    assert not find_changed_weights(method.encoder.backbone, backbone_weights)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in method.modules())
    assert not find_changed_weights(method.reference_policy[-1], actor_weights_at_switch)
    assert find_changed_weights(method.student.actor, actor_weights_at_switch)


def test_reference_loss_decreases_and_critic_does_not_train_shared_layers():
    method, batch = make_initialized_method("issa", reference_kl_weight=1000, learning_rate=1e-4)
    method.enter_phase(1)
    weights = clone_weights(method.encoder)
    method.update_student_critic(method.prepare_batch(batch), method.encode_clean(batch.obs).detach())
    assert {name.split(".")[0] for name in find_changed_weights(method.encoder, weights)} == {"head"}
    losses = [run_phase_update(method, batch, 1)["anchor_loss"].item() for _ in range(40)]
    assert sum(losses[-10:]) < sum(losses[:10])


def test_mixed_action_switches_from_teacher_to_student(monkeypatch):
    method, batch = make_initialized_method("issa", student_action_probability=1)
    monkeypatch.setattr(method, "sample_teacher_action", lambda obs: torch.ones(8, 1))
    monkeypatch.setattr(method, "act", lambda obs: torch.zeros(8, 1))
    for phase_progress, expected_teacher_fraction in ((0.3, 1), (0.71, 0)):
        method.position.phase_progress = phase_progress
        assert method.sample_mixed_action(batch.obs).mean() == expected_teacher_fraction


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_cached_views": 0}, "augment=strong requires cached views"),
        ({"encoder": "small"}, "num_cached_views=1 requires a frozen ResNet encoder, got encoder=small"),
    ],
)
def test_inconsistent_view_settings_are_rejected(settings, message):
    with pytest.raises(lightning_rl.UsageError, match=message):
        lightning_rl.build(**make_debug_config("issa", **settings))


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("issa", {"student_batch_size": 9}, "a batch_size of at least"),
        ("dil", {"teacher_lr": 0.1}, "teacher_learner"),
        ("dil", {"teacher_learner": "soap"}, "transfer_fraction > 0"),
    ],
)
def test_setting_without_effect_is_rejected(algo, settings, message):
    with pytest.raises(lightning_rl.UsageError, match=f"has no effect: it requires {message}"):
        lightning_rl.build(**make_debug_config(algo, **settings))


def test_image_teacher_has_its_own_defaults_except_under_paper_preset():
    default, adam, paper = (
        resolve_config({"algo": "issa", **settings}).method
        for settings in ({}, IMAGE_TEACHER, IMAGE_TEACHER | {"preset": "paper"})
    )
    assert [settings.encoder_lr for settings in (default, adam, paper)] == [2e-3, 3e-4, 1e-4]
    assert [settings.reference_kl_weight for settings in (default, adam, paper)] == [1, 20, 0]


def test_dil_has_no_teacher_and_stores_no_state():
    method, batch = make_initialized_method("dil")
    assert method.get_teacher_policy() is None
    assert "state" not in batch.obs


def test_dil_accepts_env_without_state_and_rejects_transfer_phase():
    method = lightning_rl.build(**make_debug_config("dil", env="toy_envs:PixelsOnlyBandit-v0")).method
    assert method.get_teacher_policy() is None
    with pytest.raises(lightning_rl.UsageError, match=r"transfer_fraction must be 0, got 0\.5"):
        lightning_rl.build(**make_debug_config("dil", transfer_fraction=0.5))


class LinearCritic(nn.Module):
    """Twin critics whose value is `slope` times the sum of the action."""

    def __init__(self, slope):
        super().__init__()
        self.slope = slope

    def forward(self, features, action):
        return self.slope * action.sum(-1).expand(2, -1)


@pytest.mark.parametrize(("settings", "recovers"), [({}, True), ({"saturation_loss_weight": 0}, False)])
def test_dil_actor_recovers_from_saturation_only_with_saturation_loss(settings, recovers):
    method = lightning_rl.build(**make_debug_config("dil", hidden_dim=256, **settings)).method
    student, features = method.student, torch.randn(1, method.encoder.output_dim)
    for slope in (1, -1):
        student.critic = LinearCritic(slope)
        for _ in range(100):
            student.update_actor(features, student.actor(features), stddev=0.1)
    assert (student.actor(features) < 0).all() == recovers
