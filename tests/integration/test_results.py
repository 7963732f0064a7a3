"""Extending or reevaluating a run adds to its results, and changes none of them."""

import dataclasses
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from format_1_fixtures import extract_archive
from helpers import make_debug_config
from lightning import Callback
from lightning.pytorch.callbacks import Timer
from run_helpers import get_mlflow_run, resume_silently, train_debug_run

import lightning_rl
from lightning_rl.callbacks.metrics_logger import MetricsLogger
from lightning_rl.reports.loading import read_results
from lightning_rl.storage.results import list_results
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.storage.sweep_manifest import ManifestEntry, write_entry
from lightning_rl.sweeps.job import is_finished, run_job
from lightning_rl.sweeps.spec import read_study
from lightning_rl.tracking.mlflow_client import connect_client
from lightning_rl.training import finalization

pytestmark = pytest.mark.usefixtures("workdir")


def get_weights_digest(run):
    return lightning_rl.load(run).checkpoint.summary.weights_sha256


def read_reported_returns(name="lightning-rl"):
    return {run.method: run.scores[0].values["return"] for run in read_results(name).runs}


def interrupt_extension(monkeypatch, run, stop_frames):
    on_iteration_end = MetricsLogger.on_iteration_end

    def raise_at_stop_frames(self, trainer, history):
        on_iteration_end(self, trainer, history)
        if self.schedule.frames >= stop_frames:
            raise lightning_rl.TrainingError("injected failure")

    with monkeypatch.context() as patch, pytest.raises(lightning_rl.TrainingError, match="injected"):
        patch.setattr(MetricsLogger, "on_iteration_end", raise_at_stop_frames)
        resume_silently(run, frames=9_600_000, checkpoint_seconds=0)


def test_result_persists_through_interrupted_canceled_and_finished_extensions(finished_run, monkeypatch, cli):
    original_score, (reported_run,) = finished_run.scores["train"], read_results("lightning-rl").runs
    assert len(original_score["episode_returns"]) == original_score["episodes"] == 2
    assert np.mean(original_score["episode_returns"]) == original_score["return"]

    interrupt_extension(monkeypatch, finished_run.run, stop_frames=304)
    assert get_weights_digest(finished_run.run) == finished_run.weights_sha256
    assert get_weights_digest(find_run_directory("latest").checkpoint_path) != finished_run.weights_sha256
    assert read_reported_returns() == {"dqn": original_score["return"]}
    (excluded_run,) = read_results("lightning-rl").excluded_runs
    assert excluded_run.label.endswith("extension to frames=9600000")

    assert resume_silently(frames=240) == finished_run
    assert not read_results("lightning-rl").excluded_runs

    extended = resume_silently(frames=320)
    assert get_weights_digest("latest") == extended.weights_sha256 != finished_run.weights_sha256
    assert lightning_rl.evaluate("latest@240")["train"].items() <= original_score.items()
    assert get_weights_digest("latest@240") == finished_run.weights_sha256
    first_run, second_run = read_results("lightning-rl").runs
    assert (first_run.method, second_run.method) == ("dqn frames=240", "dqn frames=240 extended to 320")
    assert (first_run.scores, first_run.final_metrics) == (reported_run.scores, reported_run.final_metrics)
    assert (first_run.curves["eval/return"].x[-1], second_run.curves["eval/return"].x[-1]) == (240, 320)
    assert connect_client().list_artifacts(finished_run.run, "results/240")
    assert f"{finished_run.run[:8]}@240: train" in cli("list", "runs")[1]
    with pytest.raises(lightning_rl.UsageError, match=r"no finished policy at 100 frames\. Choose from: 240, 320"):
        lightning_rl.load("latest@100")


def test_stored_files_are_valid_after_a_kill_between_any_two_writes(finished_run, monkeypatch, workdir):
    """Each atomic rename commits a write, so a copy of the directory after each one is a state that a kill leaves."""
    run_path, replace, snapshots = find_run_directory("latest").path, Path.replace, []

    def replace_and_copy(source, destination):
        replace(source, destination)
        snapshots.append(shutil.copytree(run_path, workdir / f"snapshot{len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_copy)
        resume_silently(episodes=1)
        extended = resume_silently(frames=320)
    assert len(snapshots) > 10
    for snapshot in snapshots:
        results = list_results(find_run_directory(snapshot))
        assert results[0].result == finished_run
        assert get_weights_digest(f"{snapshot}@240") == finished_run.weights_sha256
        assert get_weights_digest(snapshot) == results[-1].result.weights_sha256
    assert [stored.result.scores["train"]["episodes"] for stored in results] == [2, 1, 1]
    assert results[-1].result == extended


def test_reported_score_persists_through_kill_during_evaluation_and_a_different_repetition(monkeypatch):
    original = train_debug_run("dqn", policy_selection="last")
    connect_client().update_run(original.run, "RUNNING")  # the status that a kill leaves
    expected = {"dqn": original.scores["train"]["return"]}
    assert read_reported_returns() == expected and not read_results("lightning-rl").excluded_runs
    monkeypatch.setattr(finalization, "evaluate_modes", Mock(return_value={"train": {"return": -1.0, "episodes": 2}}))
    resume_silently()
    assert read_reported_returns() == expected
    resume_silently()
    assert len(list_results(find_run_directory("latest"))) == 2


def test_extended_copy_does_not_replace_run_with_equal_frames():
    train_debug_run("dqn", name="other")
    shutil.copy(find_run_directory("latest").checkpoint_path, "copy.ckpt")
    train_debug_run("dqn", name="other", frames=320)
    resume_silently("copy.ckpt", frames=320)
    results = read_results("other")
    assert results.methods == ["dqn frames=240", "dqn frames=240 extended to 320", "dqn frames=320"]
    assert not results.excluded_runs


def test_format_1_result_persists_through_interrupted_extension(monkeypatch, workdir):
    extract_archive("sweep", workdir)
    run_id, expected_digest = find_run_directory("latest").path.name, get_weights_digest("latest")
    expected_runs = [(run.id, run.method, run.scores) for run in read_results("stored").runs]
    interrupt_extension(monkeypatch, run_id, stop_frames=208)
    assert get_weights_digest(run_id) == expected_digest
    assert [(run.id, run.method, run.scores) for run in read_results("stored").runs] == expected_runs


def test_early_stop_and_its_continuation_are_separate_results():
    class StopAtStep(Callback):
        def on_train_batch_end(self, trainer, pl_module, *arguments):
            trainer.should_stop = trainer.global_step == 10

    stopped = train_debug_run("dqn", callbacks=[StopAtStep()])
    assert stopped.frames < resume_silently(frames=240).frames
    assert get_weights_digest(f"latest@{stopped.frames}") == stopped.weights_sha256
    expected_methods = {"dqn frames=240 stopped early", "dqn frames=240 continued to 240"}
    assert set(read_results("lightning-rl").methods) == expected_methods


def test_run_that_stopped_early_resumes_after_its_extension_is_canceled(monkeypatch):
    """The extension has deleted the replay file that the checkpoint of the result references."""
    stopped = train_debug_run("dqn", callbacks=Timer({"seconds": 0}), frames=96, keep_replay=True)
    interrupt_extension(monkeypatch, stopped.run, stop_frames=32)
    assert resume_silently(frames=96).frames == 96


def test_sweep_keeps_planned_result_of_extended_run(monkeypatch):
    (planned_run,) = read_study(None, [f"{key}={value}" for key, value in make_debug_config("dqn").items()]).runs
    write_entry("lightning-rl", planned_run.key, ManifestEntry(planned_run.label))
    job_result = run_job(planned_run)
    assert get_mlflow_run(find_run_directory("latest").path.name).info.run_name.startswith(planned_run.label)
    interrupt_extension(monkeypatch, "latest", stop_frames=304)
    assert is_finished(planned_run, find_run_directory("latest"), connect_client())
    assert run_job(planned_run) == job_result

    reevaluated_run = dataclasses.replace(planned_run, config=planned_run.config.replace_run(episodes=1))
    original = find_run_directory("latest")
    assert not is_finished(reevaluated_run, original, connect_client())
    assert run_job(reevaluated_run).scores["train"]["episodes"] == 1
    assert is_finished(reevaluated_run, original, connect_client())
