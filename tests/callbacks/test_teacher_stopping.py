import pytest
from helpers import (
    RecordingLogger,
    StopAtFrame,
    clone_weights,
    find_changed_weights,
    fit_components,
    make_debug_config,
)

import lightning_rl
from lightning_rl.callbacks.teacher_stopping import has_converged

# Teacher training has at most 144 frames, in intervals of 12.
BANDIT_SETTINGS = {"frames": 240, "teacher_fraction": None, "finetune_fraction": 0, "validations": 0}
BANDIT_SETTINGS |= {"warmup_frames": 8, "discount": 0, "update_every": 4, "student_update_every": 40}
BANDIT_SETTINGS |= {"teacher_hidden_dim": 16, "teacher_lr": 0.03, "batch_size": 32}


@pytest.mark.parametrize(
    ("returns", "statistics", "expected"),
    [
        ([0, 100, 101, 99, 102], {}, True),
        ([-500, -100, -101, -99, -102], {"success": 0.8}, True),
        ([0, 100, 101, 99], {}, False),  # the improvement to 100 is within the last three intervals
        ([0, 100, 101, 99, 104], {}, False),
        ([0, 100, 101, 99, 80], {}, False),
        ([0, 100, 101, 99, 102], {"return_std": 30}, False),
        ([0, 100, 101, 99, 102], {"success": 0.6}, False),
        ([0, 0, 0, 0, 0], {}, False),
    ],
)
def test_convergence_requires_a_consistent_improvement_that_has_ended(returns, statistics, expected):
    assert has_converged(returns, {"return_std": 0} | statistics) == expected


def test_teacher_that_does_not_improve_trains_until_max_teacher_fraction(monkeypatch):
    components = lightning_rl.build(**make_debug_config("issa_plus", **BANDIT_SETTINGS))
    monkeypatch.setattr(components.method.teacher, "update_networks", lambda *arguments: {})
    fit_components(components)
    assert len(components.teacher_stopping.returns) == 11
    assert components.stream.schedule.phase_ends == [72, 120]


def test_student_gets_the_frames_of_a_converged_teacher_also_after_a_resume(tmp_path):
    def train_until(frames, resumes=False, **options):
        components = lightning_rl.build(**make_debug_config("issa_plus", **BANDIT_SETTINGS))
        path = tmp_path / "last.ckpt"
        trainer = fit_components(components, StopAtFrame(frames), ckpt_path=path if resumes else None, **options)
        trainer.save_checkpoint(path)
        assert components.stream.frames >= frames
        return components.method

    logger = RecordingLogger()
    expected_weights = clone_weights(train_until(240, logger=logger))
    ((switch_frames, teacher_return),) = logger.points["eval/teacher_return"]
    assert switch_frames == logger.get_steps("eval/teacher_stopping_return")[-1] + 12 < 144
    assert teacher_return > 3.4  # the optimum is 4

    train_until(switch_frames - 30)  # before the decision
    train_until(switch_frames - 8, resumes=True)  # after it
    assert not find_changed_weights(train_until(240, resumes=True), expected_weights)
