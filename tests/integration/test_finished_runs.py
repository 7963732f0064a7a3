"""A finished run can be extended, scored again, copied and moved."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import ISSA_WITHOUT_RESNET
from run_helpers import (
    assert_interrupted,
    count_logged_steps,
    get_checkpoint_frames,
    get_mlflow_run,
    list_latest_files,
    resume_silently,
    train_debug_run,
)

import lightning_rl
from lightning_rl import UsageError
from lightning_rl.evaluation.video import write_video
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.tracking.mlflow_client import connect_client
from lightning_rl.training import finalization, runner
from lightning_rl.training.devices import RankInfo

pytestmark = pytest.mark.usefixtures("workdir", "mock_imagenet_weights")


@pytest.mark.parametrize("keep_replay", [False, True])
def test_finished_run_can_be_extended(keep_replay, capsys):
    original = train_debug_run(
        "issa", **(ISSA_WITHOUT_RESNET if keep_replay else {}), frames=144, keep_replay=keep_replay
    )
    assert len(list_latest_files("replay-*")) == keep_replay
    extended = lightning_rl.resume(original.run[:6], frames="2e2")
    assert ("refilled" in capsys.readouterr().err) != keep_replay
    assert (extended.run, extended.frames) == (original.run, 200)
    assert extended.updates == original.updates + (7 if keep_replay else 3)
    assert extended.train_seconds > original.train_seconds
    assert resume_silently().weights_sha256 == extended.weights_sha256 != original.weights_sha256
    assert set(count_logged_steps(original.run).values()) == {1}


def test_resume_with_keep_replay_false_deletes_replay_files():
    train_debug_run("dqn", keep_replay=True)
    resume_silently(keep_replay=False)
    assert not list_latest_files("replay-*")
    assert resume_silently(frames=400).frames == 400


def test_extending_copied_directory_does_not_modify_original_run(finished_run, capsys):
    shutil.copytree(find_run_directory("latest").path, "copy")
    extended = resume_silently("copy", frames=400)
    assert extended.run != finished_run.run
    assert get_mlflow_run(finished_run.run).data.tags["frames"] == "240"
    assert get_mlflow_run(extended.run).data.params["frames"] == "240" and "rejected" not in capsys.readouterr().err
    assert resume_silently("copy").run == extended.run


def test_working_directory_may_contain_url_characters(workdir, monkeypatch):
    (project_directory := workdir / "outer/a%20b c").mkdir(parents=True)
    shutil.move("mlruns", project_directory)
    monkeypatch.chdir(project_directory)
    assert connect_client().list_artifacts(train_debug_run("dqn").run)
    assert list(project_directory.parent.iterdir()) == [project_directory]


def test_extended_run_updates_weights_after_learning_rate_decay(finished_run):
    assert finished_run.weights_sha256 != resume_silently(frames=400).weights_sha256


def test_checkpoint_in_user_directory_resumes_without_modifying_it():
    def read_user_files():
        return {path: path.read_bytes() for path in Path("user").rglob("*.*")}

    original = train_debug_run("dqn", keep_replay=True)
    Path("user/model").mkdir(parents=True)
    Path("user/model/code.py").write_text("user content")
    Path("user/config.yaml").write_text("user content")
    shutil.copy(find_run_directory("latest").checkpoint_path, "user/agent.ckpt")
    replay_path = shutil.copy(list_latest_files("replay-*")[0], "user")
    expected_files = read_user_files()
    extended = resume_silently("user/agent.ckpt", frames=320, log_model=True)
    assert read_user_files() == expected_files
    assert extended.run != original.run
    assert get_checkpoint_frames(extended.run) == 320
    assert resume_silently("user/agent.ckpt").weights_sha256 == original.weights_sha256
    with pytest.raises(UsageError, match="only a replay buffer"):
        resume_silently(replay_path)


def test_moved_store_reads_and_writes_artifacts_at_new_path(finished_run, workdir, monkeypatch):
    (workdir / "moved").mkdir()
    shutil.move("mlruns", "moved")
    monkeypatch.chdir("moved")
    result_after_move = train_debug_run("dqn")
    assert all(connect_client().list_artifacts(result.run) for result in (finished_run, result_after_move))
    assert not (workdir / "mlruns").exists()


def test_extension_can_be_reduced_but_not_below_required_frames(finished_run, schedule_sigterm):
    with pytest.raises(UsageError, match="at least 280"):
        resume_silently(frames=260)
    schedule_sigterm(320)
    assert_interrupted(resume_silently, frames="6e6")
    with pytest.raises(UsageError, match="has collected 320"):
        resume_silently(frames=300)
    assert resume_silently(frames=400).frames == 400


def test_finished_status_changes_only_if_further_training_is_interrupted(finished_run, monkeypatch, schedule_sigterm):
    run_id = finished_run.run
    monkeypatch.setattr(finalization, "evaluate_modes", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        resume_silently(episodes=3)
    assert get_mlflow_run(run_id).info.status == "FINISHED"
    schedule_sigterm(300)
    assert_interrupted(resume_silently, frames=400)
    assert get_mlflow_run(run_id).info.status == "KILLED"


def test_evaluating_new_modes_preserves_only_valid_scores(workdir, monkeypatch):
    for name in ("clips", "other_clips"):
        (workdir / name / "video_hard").mkdir(parents=True)
        write_video(workdir / name / "video_hard/0.mp4", [np.zeros((8, 8, 3), np.uint8)])
    settings = {"env": "cartpole_swingup", "frames": 64, "episode_frames": 4, "episodes": 1, "validations": 0}
    original = train_debug_run("drqv2", **settings, modes=["train", "video_hard"], videos="clips")
    assert resume_silently(modes=["color_easy"]).scores.items() > original.scores.items()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(finalization, "evaluate_modes", Mock(side_effect=KeyboardInterrupt))
        resume_silently(videos="other_clips")
    assert list(resume_silently(modes=["train"]).scores) == ["train", "color_easy"]
    assert list(lightning_rl.evaluate("latest")) == ["train", "video_hard", "color_easy"]
    assert lightning_rl.load("latest").config.run.videos == workdir / "other_clips"
    assert list(resume_silently(frames=128, save_video=True).scores) == ["train", "video_hard", "color_easy"]
    video_names = [Path(artifact.path).stem for artifact in connect_client().list_artifacts(original.run, "videos")]
    assert video_names == ["color_easy", "train", "video_hard"]
    assert lightning_rl.load("latest@64").config.run.videos == workdir / "other_clips"


def test_resume_rejects_change_of_fixed_setting(finished_run):
    with pytest.raises(UsageError, match="hidden_dim cannot change on resume: the run has hidden_dim=32, got 64"):
        resume_silently(hidden_dim=64)
    with pytest.raises(UsageError, match="only increase on resume: got frames=200"):
        resume_silently(frames=200)


def test_other_rank_ends_without_error_before_rank_0_discards_an_extension(schedule_sigterm, monkeypatch):
    train_debug_run("dqn")
    schedule_sigterm(320)
    assert_interrupted(resume_silently, frames=400)
    monkeypatch.setattr(runner, "get_rank_info", lambda run: RankInfo(1, 2, torch.device("cpu")))
    directory = find_run_directory("latest")
    assert runner.resume_run(directory, {"frames": 240}) is None
    assert get_checkpoint_frames(directory.checkpoint_path) == 320
