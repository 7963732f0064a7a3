"""Lightning's callbacks, loggers and Trainer options take effect on the result of `build`."""

import lightning
import pytest
import torch
from helpers import RecordingLogger, fit_components, make_debug_config, script_validation_returns
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint, Timer
from torch.optim.optimizer import register_optimizer_step_post_hook

import lightning_rl
from lightning_rl.methods.dqn import DQN
from lightning_rl.storage.checkpoint import compute_weights_sha256, read_checkpoint

pytestmark = pytest.mark.usefixtures("workdir")


class LoggingDQN(DQN):
    def update(self, batch):
        self.log("custom/update_count", float(self.updates))
        self.log("custom/epoch_mean", 3.0, on_step=False, on_epoch=True)
        return super().update(batch)


class FloatMetricDQN(DQN):
    def update(self, batch):
        return super().update(batch) | {"constant": 0.25}


def build_debug_run(algo="dqn", **overrides):
    return lightning_rl.build(
        **make_debug_config("dqn" if isinstance(algo, type) else algo, **overrides) | {"algo": algo}
    )


def test_early_stopping_stops_at_first_validation_whatever_its_position():
    components = build_debug_run(validations=3)
    early_stopping = EarlyStopping("eval/return", mode="max", stopping_threshold=-1e6)
    callbacks = [early_stopping, *components.callbacks]
    lightning.Trainer(callbacks=callbacks, max_epochs=1, accelerator="cpu").fit(components.method, components.stream)
    assert components.stream.frames == 80


def test_early_stopping_counts_each_validation_once(monkeypatch):
    components = build_debug_run(validations=6)
    evaluated_frames = script_validation_returns(monkeypatch, components, [1, 5, 4, 3, 9, 9])
    fit_components(components, EarlyStopping("eval/return", mode="max", patience=2))
    assert evaluated_frames == [40, 80, 120, 160]


def test_model_checkpoint_keeps_best_validations(monkeypatch, workdir):
    components = build_debug_run(validations=6)
    script_validation_returns(monkeypatch, components, [1, 5, 4, 3, 9, 2])
    checkpoint = ModelCheckpoint("saved", monitor="eval/return", mode="max", save_top_k=3)
    fit_components(components, checkpoint, enable_checkpointing=True)
    assert sorted(read_checkpoint(path).summary.frames for path in (workdir / "saved").iterdir()) == [80, 120, 200]
    assert checkpoint.best_model_score == 9


def test_monitor_ignores_phase_that_trains_only_teacher():
    components = build_debug_run("issa_plus", validations=0)
    fit_components(components, EarlyStopping("eval/return", mode="max", stopping_threshold=-1e6))
    assert components.stream.frames == components.stream.schedule.phase_ends[1] * components.config.run.num_envs


def test_timer_stops_run_and_its_last_weights_are_validated():
    components = build_debug_run()
    trainer = fit_components(components, Timer({"microseconds": 1}))
    assert components.stream.frames == components.validation.best_frames == 8
    assert "eval/return" in trainer.callback_metrics


def test_trainer_validate_does_not_select_policy():
    components = build_debug_run()
    (metrics,) = lightning.Trainer(callbacks=components.callbacks, accelerator="cpu").validate(components.method)
    assert metrics["eval/return"] > 0 and components.validation.best_frames == 0


def test_every_metric_is_logged_with_frames_as_step():
    components, logger = build_debug_run(LoggingDQN, validations=3), RecordingLogger()
    fit_components(components, LearningRateMonitor("step"), logger=logger, log_every_n_steps=10)
    iteration_frames = components.config.method.update_every
    expected_frames = list(range(10 * iteration_frames, 241, 10 * iteration_frames))
    assert logger.get_steps("custom/update_count") == [frames for frames in expected_frames if frames > 32]
    assert logger.get_steps("lr-Adam") == expected_frames
    assert logger.get_steps("eval/return") == [80, 160, 240]
    assert logger.points["custom/epoch_mean"] == [(240, 3.0)]
    assert components.method.updates == (240 - 32) // iteration_frames * components.config.method.gradient_steps
    assert logger.hyperparameters == components.config.to_dict()


@pytest.mark.parametrize("execution", ["eager", "traced"])
def test_float_metric_is_logged(execution, monkeypatch):
    monkeypatch.setattr("lightning_rl.optim.graph_capture.CALLS_BEFORE_CAPTURE", 2)
    trainer = fit_components(build_debug_run(FloatMetricDQN, execution=execution))
    assert trainer.callback_metrics["train/constant"] == 0.25


def test_trainer_precision_equals_precision_setting():
    digests = {}
    for setting, option in [("float32", "32-true"), ("float32", "bf16-mixed"), ("bf16", "32-true")]:
        components = build_debug_run(precision=setting, frames=80, validations=0)
        fit_components(components, precision=option)
        digests[setting, option] = compute_weights_sha256(components.method), components.method.hparams["precision"]
    assert digests["float32", "bf16-mixed"] == digests["bf16", "32-true"]
    assert digests["float32", "bf16-mixed"][0] != digests["float32", "32-true"][0]


@pytest.mark.parametrize(("algorithm", "norm_type"), [("norm", 2), ("value", float("inf"))])
def test_trainer_clips_gradients_of_every_optimizer_in_every_phase(algorithm, norm_type):
    components, norms = build_debug_run("issa_plus", validations=0), {}

    def record_norm(optimizer, args, kwargs):
        gradients = [weight.grad for weight in optimizer.param_groups[0]["params"] if weight.grad is not None]
        norms.setdefault(optimizer, []).append(torch.nn.utils.get_total_norm(gradients, norm_type).item())

    with register_optimizer_step_post_hook(record_norm):
        trainer = fit_components(components, gradient_clip_val=1e-4, gradient_clip_algorithm=algorithm)
    assert len(norms) >= 4 and trainer.gradient_clip_val == 1e-4
    assert [max(values) for values in norms.values()] == pytest.approx([1e-4] * len(norms), rel=0.01)


@pytest.mark.parametrize(("name", "value"), [("precision", "64-true"), ("val_check_interval", 5)])
def test_trainer_option_that_cannot_take_effect_is_rejected(name, value):
    with pytest.raises(lightning_rl.UsageError, match=f"{name}='?{value}"):
        fit_components(build_debug_run(), **{name: value})


def test_several_devices_are_rejected_because_ranks_would_collect_the_same_episodes():
    with pytest.raises(lightning_rl.UsageError, match="one device, got devices=1 num_nodes=2"):
        build_debug_run(num_nodes=2)
    with pytest.raises(lightning_rl.UsageError, match="The Trainer has 2 ranks"):
        build_debug_run().method.trainer = lightning.Trainer(accelerator="cpu", devices=2)


def test_validation_does_not_change_training_or_module_modes():
    validated, modes = build_debug_run("sac", validations=4, frames=80), []
    record_mode = LambdaCallback(on_validation_start=lambda trainer, method: modes.append(method.training))
    fit_components(validated, record_mode)
    unvalidated = build_debug_run("sac", validations=4, frames=80)
    fit_components(unvalidated, record_mode, limit_val_batches=0)
    assert modes == [True] * 4
    assert compute_weights_sha256(validated.method) == compute_weights_sha256(unvalidated.method)
