"""A stopped run resumes bit for bit."""

import os
import shutil
import signal
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import ALGOS, DISCRETE_ALGOS, ISSA_WITHOUT_RESNET, fit_components, make_debug_config
from lightning.pytorch.callbacks import LambdaCallback
from process_helpers import fork_command, wait_until
from run_helpers import (
    assert_interrupted,
    count_logged_steps,
    get_checkpoint_frames,
    get_mlflow_run,
    resume_silently,
    train_debug_run,
)
from toy_envs import PAUSE_REQUEST_PATH, PAUSED_PATH

import lightning_rl
from lightning_rl import UsageError
from lightning_rl.storage.checkpoint import compute_weights_sha256
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.tracking.mlflow_client import connect_client

pytestmark = pytest.mark.usefixtures("workdir", "mock_imagenet_weights")
WALKER_SETTINGS = {"env": "walker_walk", "buffer_size": 40, "image_size": 40, "episode_frames": 14}
WALKER_SETTINGS |= {"validations": 0, "episodes": 1, "modes": ["train"]}


def list_switch_frames(run_id):
    """Return the frame count at the end of each phase but the last."""
    points = sorted(connect_client().get_metric_history(run_id, "run/phase"), key=lambda point: point.step)
    return [point.step for point, next_point in pairwise(points) if point.value != next_point.value]


@pytest.mark.parametrize(
    ("algo", "overrides"),
    [(algo, ISSA_WITHOUT_RESNET if algo == "dil" else {}) for algo in ALGOS if algo != "ddqn"]  # it has DQN's state
    + [("sac", {"env": "Pendulum-v1", "standardize_observations": True})]
    + [("svm_rfe", {"gate": "td"}), ("drq", WALKER_SETTINGS)],
)
@pytest.mark.slow_for("dqn", "ddqn_per", "drq", "dil", "svea", "pad", "drqv2")
def test_resume_before_at_and_after_each_phase_switch_is_bit_exact(algo, overrides, schedule_sigterm):
    # The replay buffer of the discrete methods wraps around after 200 frames, and ISSA+ has three phases.
    frames = 240 if algo in (*DISCRETE_ALGOS, "issa_plus") else 144 if algo == "issa" else 96
    overrides = overrides | {"frames": frames}
    expected = train_debug_run(algo, **overrides)
    switch_frames = list_switch_frames(expected.run)
    assert bool(switch_frames) == (algo in ("issa", "issa_plus"))
    stop_frames = sorted({16, frames - 24, *(switch + offset for switch in switch_frames for offset in (-8, 0, 8))})
    schedule_sigterm(*stop_frames)
    assert_interrupted(train_debug_run, algo, **overrides)
    for _ in stop_frames[1:]:
        assert_interrupted(resume_silently)
    resumed = resume_silently()
    assert resumed.weights_sha256 == expected.weights_sha256
    assert (resumed.scores, resumed.updates) == (expected.scores, expected.updates)
    step_counts = count_logged_steps(resumed.run)
    assert step_counts == count_logged_steps(expected.run)
    assert set(step_counts.values()) == {1}
    assert get_mlflow_run(resumed.run).info.status == "FINISHED"


@pytest.mark.slow
def test_metaworld_student_of_the_scripted_teacher_resumes_bit_exact(schedule_sigterm):
    overrides = {"env": "metaworld_reach", "proprioception": True, "modes": "train", "frames": 120, "image_size": 40}
    overrides |= {"student_episode_frames": 16, "episodes": 1, "validations": 0, "episode_frames": 20}
    expected = train_debug_run("issa_plus", **overrides)
    schedule_sigterm(56)  # in the second episode of each environment
    assert_interrupted(train_debug_run, "issa_plus", **overrides)
    resumed = resume_silently()
    assert (resumed.weights_sha256, resumed.scores) == (expected.weights_sha256, expected.scores)


def test_nondeterministic_environment_restarts_its_episode(schedule_sigterm, capsys):
    schedule_sigterm(100)
    assert_interrupted(train_debug_run, "dqn", env="toy_envs:Unseeded-v0")
    assert lightning_rl.resume("latest").frames == 240
    assert "its episode restarts" in capsys.readouterr().err


def test_precision_change_is_recorded_in_tag(schedule_sigterm):
    schedule_sigterm(200)
    assert_interrupted(train_debug_run, "dqn", precision="float32")
    tags = get_mlflow_run(resume_silently(precision="bf16").run).data.tags
    assert tags["resumed/precision"] == "float32 then bf16"
    assert "resumed/accelerator" not in tags


def test_moved_run_directory_resumes_and_missing_replay_file_is_named(schedule_sigterm, workdir):
    expected = train_debug_run("svm_rfe")
    schedule_sigterm(100)
    assert_interrupted(train_debug_run, "svm_rfe")
    moved_directory = Path(shutil.move(find_run_directory("latest").path, workdir / "moved"))
    replay_path = next(moved_directory.glob("replay-*"))
    backup_path = replay_path.rename(workdir / "backup")
    with pytest.raises(UsageError, match=f"{replay_path.name} is missing"):
        resume_silently(moved_directory)
    backup_path.rename(replay_path)
    assert resume_silently(moved_directory / "checkpoint.ckpt").weights_sha256 == expected.weights_sha256


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_subprocess_stopped_by_signal_resumes_bit_exact(signal_number):
    settings = make_debug_config("ddqn_per", env="toy_envs:Pausing-v0", frames=336)
    PAUSE_REQUEST_PATH.touch()
    with fork_command("train", *(f"{key}={value}" for key, value in settings.items())) as process:
        wait_until(lambda: PAUSED_PATH.exists() or not process.is_alive())
        with pytest.raises(UsageError, match="still running"):
            resume_silently()
        os.kill(process.pid, signal_number)
        PAUSE_REQUEST_PATH.unlink()
    directory = find_run_directory("latest")
    if signal_number == signal.SIGKILL:
        assert not directory.checkpoint_path.exists()  # so the run restarts from frame 0
    else:
        assert process.exitcode == 128 + signal_number
        assert f"lightning-rl resume {directory.path.name}" in Path("stderr.txt").read_text()
        assert get_checkpoint_frames() == 304
    resumed, reference = resume_silently(), lightning_rl.build(**settings)
    fit_components(reference)
    assert resumed.weights_sha256 == compute_weights_sha256(reference.method.get_policy())


def test_resume_does_not_read_pretrained_weights_file(schedule_sigterm, resnet_weights_path):
    schedule_sigterm(120)
    weights_path = Path(shutil.copy(resnet_weights_path, "weights.safetensors"))
    assert_interrupted(train_debug_run, "issa", frames=144, pretrained_weights_path=weights_path)
    weights_path.unlink()
    assert lightning_rl.resume("latest").frames == 144


@pytest.mark.parametrize("signal_number", [signal.SIGUSR1, signal.SIGUSR2])
def test_time_limit_signal_saves_before_the_previous_handler_runs(signal_number):
    def requeue_job(*arguments):  # as the handler of submitit does
        raise SystemExit(get_checkpoint_frames())

    def send_signal(trainer, *arguments):
        if trainer.train_dataloader.frames == 80:
            signal.raise_signal(signal_number)

    previous_handler = signal.signal(signal_number, requeue_job)
    try:
        with pytest.raises(SystemExit, match=r"^80$"):
            train_debug_run("dqn", callbacks=LambdaCallback(on_train_batch_start=send_signal))
    finally:
        assert signal.signal(signal_number, previous_handler) is requeue_job
    assert get_mlflow_run(find_run_directory("latest").path.name).info.status == "KILLED"
