from unittest.mock import Mock

import pytest
from mlflow import MlflowClient
from report_helpers import log_run

from lightning_rl.reports.loading import read_results
from lightning_rl.storage.sweep_manifest import KEY_TAG, ManifestEntry, write_entry

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize(
    ("difference", "expected_label"),
    [
        ({"action_repeat": 2}, "action_repeat=2"),
        ({"tags": {"frames": "200"}}, "frames=100 extended to 200"),
        ({"tags": {"resumed/precision": "float32 then bf16"}}, "precision=float32 then bf16"),
        ({"tags": {"overlay": "Places"}}, "overlay=Places"),
        ({"tags": {"initial_weights": "sha256 1f"}}, "init_checkpoint=sha256 1f"),
        ({"scores": {"train": {"return": 1, "episodes": 3}}}, "episodes=3"),
    ],
)
def test_runs_with_different_settings_are_not_pooled(difference, expected_label):
    log_run(1, 1, action_repeat=4, threads=1)
    log_run(2, 1, action_repeat=4, threads=8)
    log_run(**{"seed": 3, "scores": 1, "action_repeat": 4} | difference)
    first, second, third = sorted(read_results("study").runs, key=lambda run: run.seed)
    assert first.method == second.method != third.method == f"ddqn {expected_label}"


def test_ablation_labels_include_every_varied_setting():
    for disabled_name in "abc":
        log_run(1, 1, **{name: int(name != disabled_name) for name in "abc"})
    assert read_results("study").methods == ["ddqn a=0 b=1 c=1", "ddqn a=1 b=0 c=1", "ddqn a=1 b=1 c=0"]


def test_label_omits_redundant_settings_when_many_vary():
    for value in (0, 1):
        log_run(1, 1, **dict.fromkeys("abcde", value))
    assert read_results("study").methods == ["ddqn a=0", "ddqn a=1"]


def test_per_task_defaults_form_one_variant():
    for env, default in (("Acrobot-v1", 6), ("CartPole-v1", 20)):
        log_run(1, 1, env=env, n_step=default)
        log_run(1, 1, env=env, n_step=1)
    assert read_results("study").methods == ["ddqn n_step=1", "ddqn n_step=6/20"]


def test_format_1_runs_pool_with_current_runs():
    log_run(1, 1, is_format_1=True, width=8, film=True, log_model=True)
    log_run(2, 1, hidden_dim=8, save_video=False)
    log_run(3, 1, is_format_1=True, width=16)
    methods = {run.seed: run.method for run in read_results("study").runs}
    assert methods == {1: "ddqn hidden_dim=8", 2: "ddqn hidden_dim=8", 3: "ddqn hidden_dim=16"}


def test_runs_that_predate_a_setting_pool_with_runs_at_its_original_value():
    log_run(1, 1, algo="issa", is_format_1=True)
    log_run(2, 1, algo="issa", is_format_1=True, reward_scale=1.0)
    assert read_results("study").methods == ["issa"]


@pytest.mark.parametrize("method_name", ["get_experiment_by_name", "search_runs", "get_metric_history"])
def test_mlflow_error_message_omits_credentials(cli, monkeypatch, method_name):
    log_run(1, 1, history={"eval/return": {100: 1}})
    monkeypatch.setattr(MlflowClient, method_name, Mock(side_effect=ConnectionError("http://user:hunter2@tracking")))
    status, _, stderr = cli("report", "study")
    assert status == 2 and "hunter2" not in stderr


def test_scores_of_earlier_policy_are_ignored():
    log_run(1, 5, history={"score/color_hard/return": {50: 900}, "score/color_hard/episodes": {50: 10}})
    assert [score.mode for score in read_results("study").runs[0].scores] == ["train"]


def test_failed_missing_and_duplicate_runs_are_excluded():
    log_run(1, 111)
    log_run(1, 5)
    log_run(2, 999, status="FAILED", tags={KEY_TAG: "key2"})
    log_run(3, 999, status="RUNNING")
    write_entry("study", "key2", ManifestEntry("second", "The loss is NaN."))
    write_entry("study", "key4", ManifestEntry("fourth"))
    results = read_results("study")
    assert [run.scores[0].values["return"] for run in results.runs] == [5]
    assert [(run.label, run.state) for run in results.excluded_runs] == [
        ("ddqn CartPole-v1 seed=1", "duplicate"),
        ("ddqn CartPole-v1 seed=3", "unfinished"),
        ("fourth", "missing"),
        ("second", "failed"),
    ]
    assert "The loss is NaN." in results.excluded_runs[-1].reason
