"""A stored run takes callbacks, loggers, a method class, a reward threshold and initial weights."""

import csv
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import RecordingLogger, make_debug_config
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from run_helpers import count_logged_steps, get_mlflow_run, resume_silently, train_debug_run

import lightning_rl
from lightning_rl import UsageError
from lightning_rl.config import resolve_config
from lightning_rl.methods.dqn import DQN
from lightning_rl.methods.sac import SAC
from lightning_rl.storage.checkpoint import compute_weights_sha256
from lightning_rl.storage.run_directory import find_run_directory

pytestmark = pytest.mark.usefixtures("workdir")


class UserDQN(DQN):
    def __init__(self, spaces, settings):
        super().__init__(spaces, settings)
        self.save_hyperparameters()

    def compute_final_metrics(self, policy, replay_buffer, episode_lengths):
        return {"from_numpy": np.mean([1, 2]), "from_torch": torch.tensor(0.5)}


class IterationCounter(Callback):
    def __init__(self, count=0):
        self.count = count

    def on_train_batch_end(self, *args):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state_dict):
        self.count = state_dict["count"]


def test_callbacks_and_logger_add_to_run_without_changing_it():
    expected, logger = train_debug_run("dqn", validations=3), RecordingLogger()
    checkpoint = ModelCheckpoint(monitor="eval/return", mode="max")
    result = train_debug_run("dqn", validations=3, callbacks=[IterationCounter(), checkpoint], logger=logger)
    assert (result.weights_sha256, result.scores) == (expected.weights_sha256, expected.scores)
    assert count_logged_steps(result.run) == count_logged_steps(expected.run)
    assert logger.get_steps("eval/return") == [80, 160, 240] and logger.hyperparameters["algo"] == "dqn"
    assert logger.points["score/train/return"] == [(240, result.scores["train"]["return"])]
    assert checkpoint.best_model_path.startswith(str(find_run_directory(result.run).path / "checkpoints"))

    resume_silently(result.run, frames=400, callbacks=(counter := IterationCounter()))
    assert counter.count == lightning_rl.load(result.run).checkpoint.content["global_step"] == 400 // 8


@pytest.mark.parametrize(
    ("options", "expected_frames"),
    [
        ({"reward_threshold": 1}, 80),
        ({"callbacks": EarlyStopping("eval/return", mode="max", stopping_threshold=1)}, 80),
        ({"callbacks": Timer({"seconds": 0})}, 8),
    ],
    ids=["reward_threshold", "EarlyStopping", "Timer"],
)
def test_stopped_run_is_finished_until_it_is_extended(options, expected_frames):
    settings = {"validations": 3, "keep_replay": True}
    result = train_debug_run("dqn", **settings, **options)
    assert result.frames == expected_frames and result.measures["best_validation_return"] > 1
    assert get_mlflow_run(result.run).info.status == "FINISHED"
    assert resume_silently().weights_sha256 == result.weights_sha256
    changes = {"reward_threshold": 1e6} if "reward_threshold" in options else {"frames": 240}
    assert resume_silently(**changes).weights_sha256 == train_debug_run("dqn", **settings).weights_sha256


def test_run_that_stops_before_its_policy_is_trained_is_evaluated():
    result = train_debug_run("issa_plus", callbacks=Timer({"seconds": 0}))
    assert result.frames < 32 and np.isfinite(result.measures["best_validation_return"])


def test_csv_logger_keeps_rows_of_each_resume():
    directory = find_run_directory(train_debug_run("dqn", validations=1, loggers="csv").run).path
    resume_silently(frames=400)
    rows = [row for path in sorted(directory.glob("csv/*/metrics.csv")) for row in csv.DictReader(path.open())]
    assert [int(row["step"]) for row in rows if row["score/train/return"]] == [240, 400]


def test_tensorboard_logger_continues_curves_on_resume():
    accumulator_module = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    directory = find_run_directory(train_debug_run("dqn", validations=1, loggers=["tensorboard"]).run).path
    resume_silently(frames=400)
    events = accumulator_module.EventAccumulator(str(directory / "tensorboard")).Reload()
    for name in ("eval/return", "score/train/return"):
        assert [event.step for event in events.Scalars(name)] == [240, 400]


def test_missing_tensorboard_is_reported_before_run_is_created(monkeypatch, workdir):
    monkeypatch.setattr("lightning_rl.training.extensions.find_spec", lambda name: None)
    with pytest.raises(UsageError, match="requires TensorBoard"):
        train_debug_run("dqn", loggers="tensorboard")
    assert not (workdir / "mlruns/runs").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [EarlyStopping]}, "callbacks= takes instances"),
        ({"logger": "tensorboard"}, "logger= takes instances"),
        ({"callbacks": IterationCounter(np.int64(0))}, "'IterationCounter' does not load with weights_only=True"),
    ],
)
def test_invalid_callback_or_logger_is_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        train_debug_run("dqn", frames=48, **options)


def test_algo_accepts_class_whose_final_metrics_are_array_scalars():
    class LocalDQN(DQN):
        pass

    result = lightning_rl.train(**make_debug_config("dqn", frames=80) | {"algo": UserDQN}, progress=False)
    assert lightning_rl.load(result.run).config.run.algo == f"{__name__}:UserDQN"
    assert (result.measures["from_numpy"], result.measures["from_torch"]) == (1.5, 0.5)
    assert resolve_config({"algo": SAC}) == resolve_config({"algo": "sac"})
    with pytest.raises(UsageError, match=r"LocalDQN cannot be imported"):
        resolve_config({"algo": LocalDQN})


def test_init_checkpoint_starts_new_run_from_final_policy_and_critics():
    source = train_debug_run("sac", env="Pendulum-v1", frames=80)
    settings = make_debug_config("sac", env="Pendulum-v1", frames=80, seed=2, discount=0.5, init_checkpoint="latest")
    method = lightning_rl.build(**settings).method
    torch.testing.assert_close(method.state_dict(), lightning_rl.load(source.run).checkpoint.weights, rtol=0, atol=0)
    assert not any(optimizer.state for optimizer in method.configure_optimizers())

    result = train_debug_run(**settings)
    assert result.run != source.run and result.updates == source.updates
    assert source.run in lightning_rl.load(result.run).config.run.init_checkpoint
    assert source.weights_sha256[:12] in get_mlflow_run(result.run).data.tags["initial_weights"]


def test_init_checkpoint_copies_matching_layers_to_another_environment(monkeypatch):
    source = lightning_rl.load(train_debug_run("dqn", frames=80).run)
    warnings = []
    monkeypatch.setattr(logging.getLogger("lightning_rl.training.initialization"), "handle", warnings.append)
    method = lightning_rl.build(**make_debug_config("dqn", env="Acrobot-v1", init_checkpoint="latest")).method
    source_layers, layers = source.policy.actor.q_network.net, method.q_network.head.net
    assert compute_weights_sha256(layers[2]) == compute_weights_sha256(source_layers[2])
    assert not torch.equal(layers[0].bias, source_layers[0].bias)
    assert "q_network.head.net.0" in warnings[0].getMessage()
    with pytest.raises(UsageError, match="has no layer with the name and shapes"):
        lightning_rl.build(**make_debug_config("dqn", hidden_dim=7, init_checkpoint="latest"))


def test_example_in_manual_saves_best_method():
    page_text, namespace = (Path(__file__).parents[2] / "docs/lightning.md").read_text("utf-8"), {}
    exec(page_text.partition("```python\n")[2].partition("```")[0], namespace)
    assert compute_weights_sha256(namespace["method"].get_policy()) == compute_weights_sha256(
        namespace["trained"].policy
    )
    assert namespace["checkpoint"].best_model_score == namespace["result"].measures["best_validation_return"]
