"""ISSA+ with a teacher that it does not train: a controller, a scripted policy, or the policy of another run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from format_1_fixtures import extract_archive
from helpers import (
    ISSA_WITHOUT_RESNET,
    RecordingLogger,
    StopAtFrame,
    fit_components,
    make_debug_config,
    make_initialized_method,
)
from lightning import Callback
from run_helpers import resume_silently, train_debug_run
from teacher_controllers import NoisyIntegrator, ScriptedBanditEnv, TwoKeyBanditEnv, follow_side, rescale_actions

import lightning_rl
from lightning_rl.config import resolve_config
from lightning_rl.errors import UsageError
from lightning_rl.methods.issa_plus import ISSAPlus
from lightning_rl.sweeps.spec import read_study

pytestmark = pytest.mark.usefixtures("workdir")

SHORT_RUN = {"frames": 48, "warmup_frames": 8, "validations": 0, "episodes": 1}
STATE_SAC = SHORT_RUN | {"observation": "state"}


def build_student(teacher, **overrides):
    return lightning_rl.build(**make_debug_config("issa_plus", teacher=teacher, **overrides))


def collect_labeled_states(teacher, **overrides):
    """Return the states and the labels of the first vector steps, in the order of their collection."""
    dataset = build_student(teacher, precision="float32", **overrides).stream
    dataset.collect_iteration()
    replay_buffer = dataset.collector.replay_buffer
    return [replay_buffer.observations[key][: len(replay_buffer)] for key in ("state", "teacher_action")]


class SaveTeacherPolicy(Callback):
    def on_train_batch_start(self, trainer, method, *arguments):
        self.policy = method.get_teacher_policy() or self.policy


@pytest.mark.parametrize(
    ("teacher", "env"), [(follow_side, "toy_envs:PixelBandit-v0"), ("scripted", ScriptedBanditEnv)]
)
def test_label_is_the_controller_action_scaled_to_the_unit_range(teacher, env):
    state, label = collect_labeled_states(teacher, env=env)
    assert torch.equal(label, state)


def test_label_is_clipped_to_the_action_bounds():
    state, label = collect_labeled_states(lambda state: torch.tensor(12 + 100 * state[0], requires_grad=True))
    assert torch.equal(label, state)


def test_student_learns_from_a_controller_that_is_called_once_for_each_observation():
    calls, logger = [], RecordingLogger()
    settings = {"frames": 100, "finetune_fraction": 0, "student_update_every": 2, "warmup_frames": 16}
    components = build_student(lambda state: calls.append(1) or follow_side(state), **settings, validations=0)
    calls.clear()
    fit_components(components, logger=logger)
    assert [phase.name for phase in components.method.phases] == ["distillation"]
    assert len(calls) == components.stream.collector.replay_buffer.write_count
    assert logger.points["eval/teacher_return"] == [(100, 4)]
    result = components.evaluators["train"].evaluate(components.method.get_policy(), range(10))
    assert result.compute_means()["return"] > 3.4


def test_student_critic_bootstraps_from_the_next_teacher_action():
    method, batch = make_initialized_method("issa_plus", teacher=follow_side, reward_scale=1)
    td_target = method.teacher.compute_student_td_target(batch, 0.0, method.student, method.encode_clean)
    next_q = method.student.critic_target(method.encode_clean(batch.next_obs), batch.next_obs["state"]).mean(0)
    torch.testing.assert_close(td_target, batch.reward + batch.discount * next_q)


def test_object_with_reset_is_copied_for_each_episode():
    class StepCounter:
        def reset(self):
            self.step_index = -1

        def __call__(self, state):
            self.step_index += 1
            return 10 + self.step_index

    _, labels = collect_labeled_states(StepCounter())  # of two environments, in alternation
    assert labels[:8, 0].tolist() == [-1, -1, -0.5, -0.5, 0, 0, 0.5, 0.5]


def test_function_with_state_gives_a_warning(capsys):
    build_student(NoisyIntegrator)
    assert not capsys.readouterr().err
    build_student(NoisyIntegrator())
    assert "returned different actions for the same episode" in capsys.readouterr().err


def test_resume_with_stateful_random_controller_is_exact():
    settings = SHORT_RUN | {"teacher": NoisyIntegrator, "env": "toy_envs:VariableLengthPixelBandit-v0"}
    expected = train_debug_run("issa_plus", **settings)
    train_debug_run("issa_plus", **settings, callbacks=StopAtFrame(24), keep_replay=True)
    assert resume_silently(frames=48).weights_sha256 == expected.weights_sha256


def test_local_controller_must_be_passed_again_on_resume_but_not_for_evaluation(monkeypatch):
    train_debug_run("issa_plus", **SHORT_RUN, teacher=lambda state: 12 + state, finetune_fraction=0)
    monkeypatch.setattr("lightning_rl.envs.callables._callables_by_name", {})
    assert lightning_rl.evaluate("latest", episodes=1)["train"]["episodes"] == 1
    with pytest.raises(UsageError, match="Pass it again as teacher="):
        resume_silently(frames=72)
    with pytest.raises(UsageError, match="can be replaced only by a controller"):
        resume_silently(teacher="learned")
    assert resume_silently(frames=72, teacher=follow_side).frames == 72


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        ("teacher_controllers:return_two_values", "returned the shape [2] instead of [1] at step 0"),
        ("teacher_controllers:return_nan", "returned NaN or infinity"),
        ("teacher_controllers:return_none", "returned None, which is not a numeric array"),
        ("teacher_controllers:read_missing_element", "raised IndexError"),
        ("teacher_controllers:missing", "must name a class or a function"),
        ("scripted", "requires an environment with the method `get_scripted_action`"),
        ("scriptd", "teacher=scriptd is not `learned`, `scripted` or `module:function`. No run"),
    ],
)
def test_invalid_teacher_exits_2_before_a_run_is_created(teacher, message, cli):
    exit_status, _, stderr = cli(
        "train", "algo=issa_plus", "env=toy_envs:PixelBandit-v0", "preset=debug", f"teacher={teacher}"
    )
    assert exit_status == 2 and message in stderr
    assert not Path("mlruns/runs").exists()


def test_scripted_policy_is_rejected_if_a_wrapper_changes_the_action_space():
    with pytest.raises(UsageError, match=r"a wrapper of env=.* changes the action space"):
        build_student("scripted", env=ScriptedBanditEnv, wrappers=[rescale_actions])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": follow_side, "teacher_fraction": 0.5}, "it requires teacher=learned"),
        ({"teacher": follow_side, "discount": 0.5, "finetune_fraction": 0}, "or finetune_fraction > 0"),
        ({"teacher": follow_side, "teacher_state_noise_std": 0.5}, "it requires teacher=learned"),
        ({"teacher_learner": "adam", "teacher_tau": 0.5}, "teacher_learner=soap"),
        ({"max_teacher_fraction": 0.5}, "an unset teacher_fraction"),
    ],
)
def test_setting_of_another_teacher_is_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        lightning_rl.build(**make_debug_config("issa_plus", **settings))


def test_default_frames_omit_those_of_the_teacher():
    settings = {"algo": "issa_plus", "env": "walker_walk", "teacher": follow_side}
    assert resolve_config(settings).run.frames == 48_000
    assert resolve_config(settings | {"env": "cheetah_run"}).run.frames == 120_000
    assert resolve_config(settings | {"frames": 1000}).run.frames == 1000


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("issa_plus", {"teacher_learner": "adam"}),
        ("issa", ISSA_WITHOUT_RESNET | {"teacher_learner": "soap"}),
    ],
)
def test_stored_teacher_labels_as_it_acted_in_its_own_run(algo, settings):
    recorder = SaveTeacherPolicy()
    result = train_debug_run(algo, **SHORT_RUN | settings, callbacks=recorder)
    state, label = collect_labeled_states(result.run)
    torch.testing.assert_close(label, recorder.policy(state))


def test_state_policy_receives_its_keys_in_its_own_order():
    trained = lightning_rl.load(train_debug_run("sac", **STATE_SAC, env=TwoKeyBanditEnv).run)
    state, label = collect_labeled_states("latest", env=TwoKeyBanditEnv)
    expected = [trained.act({"joint": row[1:], "state": row[:1]}) for row in state.numpy()]
    np.testing.assert_allclose(12 + 2 * label, expected, rtol=1e-5)
    with pytest.raises(UsageError, match=r"reads 3 elements from joint, state, but the state of env=.* has 1"):
        build_student("latest")


def test_student_pins_its_teacher_and_resumes_after_that_run_is_deleted():
    source = train_debug_run("sac", **STATE_SAC | {"action_repeat": 2})
    settings = make_debug_config("issa_plus", **SHORT_RUN, finetune_fraction=0, progress=False)
    del settings["action_repeat"]
    expected = lightning_rl.train(**settings, teacher="latest")
    config = lightning_rl.load(expected.run).config
    assert (config.method.teacher, config.run.action_repeat) == (f"{source.run}@48", 2)

    shutil.rmtree(f"mlruns/runs/{source.run}")
    lightning_rl.train(**settings, teacher=expected.run, callbacks=StopAtFrame(24), keep_replay=True)
    shutil.rmtree(f"mlruns/runs/{expected.run}")
    assert resume_silently(frames=48).weights_sha256 == expected.weights_sha256


def test_stored_teacher_is_checked_against_the_run(capsys):
    source = train_debug_run("sac", **STATE_SAC | {"action_repeat": 3})
    assert resolve_config({"algo": "issa_plus", "teacher": source.run}).run.action_repeat == 3
    build_student(source.run)
    assert "was trained with action_repeat=3, but this run has 1" in capsys.readouterr().err
    with pytest.raises(
        UsageError, match=r"has actions from \[10.0\] to \[14.0\], but env=.* has actions from \[-1.0\]"
    ):
        build_student(source.run, wrappers=[rescale_actions])


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        (
            "issa_plus",
            {"teacher": follow_side, "finetune_fraction": 0},
            "Use its setting, teacher=teacher_controllers:follow_side",
        ),
        ("sac", {"observation": "state", "frame_stack": 2}, "has frame_stack=2"),
    ],
)
def test_run_without_a_state_teacher_is_rejected(algo, settings, message):
    result = train_debug_run(algo, **SHORT_RUN | settings)
    with pytest.raises(UsageError, match=message):
        build_student(result.run)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("drqv2", "reads images and has no teacher"),
        ("issa", "has a teacher that reads the image"),
        ("issa_plus_finetune", "removed its teacher, and release 0.1 did not store it"),
    ],
)
def test_run_of_release_0_1_without_a_state_teacher_is_rejected(name, message):
    with pytest.raises(UsageError, match=message):
        build_student(extract_archive(name, Path("stored")))


def test_run_of_release_0_1_provides_a_teacher_that_it_has_not_removed():
    directory = extract_archive("issa_plus", Path("stored"))
    state, label = collect_labeled_states(directory)
    source = ISSAPlus.load_from_checkpoint(directory / "checkpoint.ckpt")
    torch.testing.assert_close(label, source.get_teacher_policy()(state))


def test_sweep_rejects_latest():
    with pytest.raises(UsageError, match="teacher=latest names another run"):
        read_study(None, ["algo=issa_plus", "teacher=latest"])
