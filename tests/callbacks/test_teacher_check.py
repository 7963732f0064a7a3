"""The report of a teacher that has not learned."""

import pytest
from helpers import fit_components, make_debug_config

import lightning_rl
from lightning_rl.callbacks import teacher_check
from lightning_rl.data.collector import EpisodeRecord

EPISODES = [EpisodeRecord(0, "teacher", total_reward, 1, None) for total_reward in [-30, -10, *[0] * 8]]


@pytest.mark.parametrize(
    ("means", "has_failed"),
    [
        ({"return": -20}, True),
        ({"return": -19}, False),
        ({"return": 100, "success": 0}, True),
        ({"return": -100, "success": 0.2}, False),
    ],
)
def test_teacher_fails_without_success_or_without_improvement(means, has_failed):
    assert (teacher_check.describe_teacher_failure(means, EPISODES) is not None) == has_failed


def test_failure_is_reported_once_before_distillation(monkeypatch, caplog):
    components = lightning_rl.build(**make_debug_config("issa_plus", validations=8))
    checked_phases = []

    def describe_failure(means, episodes):
        checked_phases.append(components.stream.schedule.phase.name)
        return "evidence"

    monkeypatch.setattr(teacher_check, "MIN_UPDATE_COUNT", 0)
    monkeypatch.setattr(teacher_check, "describe_teacher_failure", describe_failure)
    fit_components(components)
    assert checked_phases == ["teacher_training"]
    assert "The teacher has not learned the task: evidence." in caplog.text
