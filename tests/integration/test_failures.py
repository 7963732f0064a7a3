"""A failure leaves the stored files of a run valid, and invalid files are rejected."""

import os
import signal
from pathlib import Path

import pytest
import torch
from run_helpers import (
    assert_interrupted,
    get_checkpoint_frames,
    get_mlflow_run,
    list_latest_files,
    resume_silently,
    train_debug_run,
)

import lightning_rl
from lightning_rl import TrainingError, UsageError
from lightning_rl.callbacks.metrics_logger import MetricsLogger
from lightning_rl.nn import losses
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.storage.serialization import FORMAT_NAME, FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("workdir", "mock_imagenet_weights")


def test_corrupted_record_error_names_file_and_fix(finished_run):
    original, directory = finished_run, find_run_directory("latest")
    directory.record_path.write_text("")
    with pytest.raises(UsageError, match=r"run\.json is corrupted\. Delete it"):
        resume_silently()
    directory.record_path.unlink()
    assert resume_silently(directory.checkpoint_path).weights_sha256 == original.weights_sha256


@pytest.mark.parametrize("failing_write", [3, 4], ids=["replay", "checkpoint"])
def test_full_disk_leaves_previous_checkpoint_intact(failing_write, monkeypatch):
    expected, original_save, written_files = train_debug_run("ddqn_per"), torch.save, []

    def save_until_disk_full(content, file):
        written_files.append(file)
        if len(written_files) < failing_write:
            return original_save(content, file)
        file.write(b"partial content")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_until_disk_full)
        with pytest.raises(TrainingError, match="No space left"):
            train_debug_run("ddqn_per", checkpoint_seconds=0)
    assert get_checkpoint_frames() == 8
    assert resume_silently(checkpoint_seconds=None).weights_sha256 == expected.weights_sha256
    assert not list_latest_files("*.partial")


@pytest.mark.parametrize(
    ("env", "error_type", "message"),
    [
        ("Raising", OSError, "connection lost"),
        ("Nan", TrainingError, "Nan-v0 returned NaN"),
        ("NanReward", TrainingError, "reward of nan"),
    ],
)
def test_environment_failure_stops_run_and_preserves_last_checkpoint(env, error_type, message, monkeypatch):
    with pytest.raises(error_type, match=message):
        train_debug_run("dqn", env=f"toy_envs:{env}-v0", frames=320, update_every=32, checkpoint_seconds=0)
    assert get_mlflow_run(find_run_directory("latest").path.name).info.status == "FAILED"
    assert get_checkpoint_frames() == 288
    monkeypatch.setenv("TOY_DISABLE_FAULT", "1")
    assert resume_silently().frames == 320


def test_nan_loss_stops_run_before_checkpoint_is_written(monkeypatch):
    compute_td_target, factors = losses.compute_td_target, iter([1.0] * 5 + [float("nan")])
    monkeypatch.setattr(losses, "compute_td_target", lambda *args: compute_td_target(*args) * next(factors))
    with pytest.raises(TrainingError, match="critic_loss became NaN"):
        train_debug_run("drqv2", checkpoint_seconds=0)
    assert all(tensor.isfinite().all() for tensor in lightning_rl.load("latest").checkpoint.weights.values())


def test_nan_weights_do_not_overwrite_checkpoint(monkeypatch):
    on_iteration_end = MetricsLogger.on_iteration_end

    def inject_nan(self, trainer, history):
        on_iteration_end(self, trainer, history)
        if self.schedule.frames == 80:
            next(self.method.parameters()).data.fill_(float("nan"))

    monkeypatch.setattr(MetricsLogger, "on_iteration_end", inject_nan)
    with pytest.raises(TrainingError, match="weights became NaN"):
        train_debug_run("dqn", checkpoint_seconds=0)
    assert get_checkpoint_frames() == 72


def test_second_sigint_aborts_iteration_without_checkpoint(monkeypatch):
    def send_two_interrupts(*args):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    previous_handler = signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(MetricsLogger, "on_iteration_end", send_two_interrupts)
    assert_interrupted(train_debug_run, "dqn")
    assert not find_run_directory("latest").checkpoint_path.exists()
    assert signal.getsignal(signal.SIGINT) is previous_handler


def test_invalid_checkpoints_are_rejected_without_executing_code(finished_run):
    class MaliciousPickle:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    content = find_run_directory("latest").checkpoint_path.read_bytes()
    weight = lightning_rl.load("latest").checkpoint.weights["q_network.head.net.0.weight"]
    offset = content.index(weight.numpy().tobytes())
    Path("truncated.ckpt").write_bytes(content[:offset])
    Path("bit_flip.ckpt").write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
    torch.save({"state_dict": {}}, "other_format.ckpt")
    torch.save({"format": FORMAT_NAME, "version": 99}, "newer_version.ckpt")
    torch.save({"format": FORMAT_NAME, "version": FORMAT_VERSION, "weights": MaliciousPickle()}, "malicious.ckpt")
    torch.save({"format": FORMAT_NAME, "version": FORMAT_VERSION, "weights": {}, "spaces": {}}, "other_layout.ckpt")
    torch.save({"pytorch-lightning_version": "2.6.6", "state_dict": {}}, "other_module.ckpt")
    expected_messages = {
        "other_layout": "lacks the entries state_dict, hyper_parameters, phase_index, summary",
        "other_module": "is a Lightning checkpoint without the entries",
        "truncated": "corrupted",
        "bit_flip": "checksum",
        "other_format": "not written by",
        "newer_version": "Upgrade",
        "malicious": "has Python objects",
    }
    for name, message in expected_messages.items():
        for open_run in (lightning_rl.load, resume_silently):
            with pytest.raises(UsageError, match=message):
                open_run(f"{name}.ckpt")
    assert not Path("executed").exists()
