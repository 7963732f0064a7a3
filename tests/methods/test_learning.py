"""Every built-in method learns a task with a known optimal return."""

import pytest
import torch
from delayed_reward_env import DelayedRewardEnv
from helpers import ALGOS, DISCRETE_ALGOS, ISSA_WITHOUT_RESNET, fit_components, make_debug_config
from huggingface_hub import try_to_load_from_cache

import lightning_rl
from lightning_rl.nn.resnet import WEIGHTS_REPOSITORY

TRAINING_SETTINGS = {"frames": 600, "update_every": 2, "batch_size": 16, "validations": 0, "learning_rate": 2e-3}
VALIDATION_SETTINGS = {"validations": 15, "validation_episodes": 8, "policy_selection": "last"}
BANDIT_SETTINGS = TRAINING_SETTINGS | {"discount": 0}
BANDIT_RETURN_THRESHOLD = 3.4  # the optimum is 4
DELAYED_REWARD_RETURN_THRESHOLD = 0.85  # the optimum is 1; a constant action gets up to 0.75 on the evaluation seeds

# For each implementation of a TD update: the environment, and the settings that the task requires.
DELAYED_REWARD_TASKS = {
    "dqn": ("DiscreteDelayedReward-v0", {"frames": 300}),
    "ddqn": ("DiscreteDelayedReward-v0", {"frames": 300}),
    "sac": ("DelayedReward-v0", {"reward_scale": 1, "tau": 0.2}),
    "drqv2": ("DelayedReward-v0", {"reward_scale": 1, "tau": 0.2}),
    "issa": (
        "PixelDelayedReward-v0",
        {"teacher_learner": "adam", "tau": 0.5, "transfer_fraction": 0.8, "teacher_feature_scale": 0},
    ),
    "issa_plus": ("PixelDelayedReward-v0", {"teacher_learner": "adam", "tau": 0.2}),
}
ISSA_PLUS_SETTINGS = {
    "student_update_every": 2,
    "student_batch_size": 16,
    "finetune_fraction": 0.1,
    "teacher_fraction": 0.5,
}


def train_and_evaluate(settings, episode_count=20, stop_return=None):
    """Return the trained policy's mean return. Training ends early if validation episodes reach `stop_return`."""
    if stop_return is not None and settings["algo"] not in ("issa", "issa_plus"):  # these must complete every phase
        settings = settings | VALIDATION_SETTINGS | {"reward_threshold": stop_return}
    components = lightning_rl.build(**settings)
    fit_components(components)
    result = components.evaluators["train"].evaluate(components.method.get_policy(), range(episode_count))
    return result.compute_means()["return"]


def make_pixel_bandit_config(algo):
    overrides = {"reward_scale": 1}  # with discount=0, values are already small
    if algo in DISCRETE_ALGOS:
        overrides = {"env": "toy_envs:DiscretePixelBandit-v0", "frames": 300}
    if algo == "svm_rfe":  # SVM-RFE requires vector observations, so use the random admission filter
        overrides["gate"] = "random"
    if algo == "issa_plus":
        overrides |= ISSA_PLUS_SETTINGS
    return make_debug_config(algo, **BANDIT_SETTINGS | overrides)


def make_delayed_reward_config(algo):
    env_id, overrides = DELAYED_REWARD_TASKS[algo]
    if algo == "issa_plus":
        overrides = overrides | ISSA_PLUS_SETTINGS
    task_settings = {"env": f"delayed_reward_env:{env_id}", "n_step": 1, "discount": 0.9, "frame_stack": 1}
    return make_debug_config(algo, **TRAINING_SETTINGS | task_settings | overrides)


@pytest.mark.parametrize("first_action", [0, 1])
@pytest.mark.parametrize("second_action", [0, 1])
def test_delayed_reward_depends_on_first_action_only_and_arrives_at_second_step(first_action, second_action):
    env = DelayedRewardEnv(discrete=True)
    (side, _), _ = env.reset(seed=0)
    is_correct = first_action == (side > 0)
    assert env.step(first_action)[1:3] == (0, False)
    assert env.step(second_action)[1:3] == (float(is_correct), True)


@pytest.mark.parametrize("algo", DELAYED_REWARD_TASKS)
@pytest.mark.slow_for("issa", "issa_plus")
def test_method_bootstraps_delayed_reward(algo):
    assert train_and_evaluate(make_delayed_reward_config(algo), stop_return=0.93) > DELAYED_REWARD_RETURN_THRESHOLD


@pytest.mark.parametrize("algo", ["issa", "issa_plus"])
def test_method_bootstraps_delayed_reward_with_soap_teacher(algo):
    settings = make_delayed_reward_config(algo) | {"teacher_learner": "soap", "teacher_hidden_dim": 32}
    settings.pop("teacher_feature_scale", None)
    assert train_and_evaluate(settings) > DELAYED_REWARD_RETURN_THRESHOLD


@pytest.mark.parametrize("algo", [algo for algo in ALGOS if algo not in ("dqn", "ddqn", "issa", "issa_plus")])
def test_method_reaches_return_threshold_on_pixel_bandit(algo):
    """The excluded methods, or `ddqn_per` with the same code, learn from pixels in another test of this module."""
    settings = make_pixel_bandit_config(algo) | {"frame_stack": 1}
    assert train_and_evaluate(settings, stop_return=3.7) > BANDIT_RETURN_THRESHOLD


@pytest.mark.parametrize("algo", ["dqn", "svm_rfe"])  # between them, each of DQN's options is on and off
def test_method_learns_with_dict_observations_and_negative_action_start(algo):
    settings = make_debug_config(algo, **BANDIT_SETTINGS, env="toy_envs:DictBandit-v0")
    assert train_and_evaluate(settings, episode_count=50) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("algo", ALGOS)
def test_method_reaches_return_threshold_on_cuda(algo, precision, workdir):
    settings = make_pixel_bandit_config(algo) | {"accelerator": "cuda", "precision": precision, "episodes": 20}
    if algo in ("issa", "dil") and not try_to_load_from_cache(WEIGHTS_REPOSITORY, "model.safetensors"):
        settings |= ISSA_WITHOUT_RESNET
    assert lightning_rl.train(**settings, progress=False).scores["train"]["return"] > BANDIT_RETURN_THRESHOLD


@pytest.mark.parametrize(
    ("algo", "overrides"),
    [
        ("sac", {"frames": 300}),
        ("issa_plus", {"teacher_learner": "adam", "frames": 560, "teacher_fraction": 0.4, "finetune_fraction": 0}),
    ],
)
@pytest.mark.slow_for("issa_plus")
def test_method_combines_camera_and_joint_angle(algo, overrides):
    """The optimal return is 1, and at most 0.5 with only one of the two inputs."""
    settings = make_pixel_bandit_config(algo) | {"env": "space_envs:CameraAndJoint-v0", "frame_stack": 1} | overrides
    assert train_and_evaluate(settings, episode_count=40, stop_return=0.95) > 0.8
