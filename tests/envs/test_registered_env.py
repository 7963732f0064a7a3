"""The built-in tasks under their Gymnasium ids."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lightning_rl.config import resolve_config
from lightning_rl.envs import EnvConfig, make_action_repeat_env
from lightning_rl.errors import UsageError
from lightning_rl.registration import DMC_TASKS
from lightning_rl.runtime.opengl import load_opengl

IMPORT_SCRIPT = """
import importlib.util, sys
finders = list(sys.meta_path)
import {}
importlib.util.find_spec("gymnasium")
import {}
assert gymnasium.spec("lightning_rl/walker_walk-v0").kwargs == dict(task="walker_walk")
assert sys.meta_path == finders and type(gymnasium.__loader__) is type(lightning_rl.__loader__)
assert not set(sys.modules) & set(["torch", "mujoco"])
"""


@pytest.mark.parametrize("modules", [("gymnasium", "lightning_rl"), ("lightning_rl", "gymnasium")])
def test_import_registers_tasks_in_either_order(modules):
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT.format(*modules)], check=True)


def test_task_names_are_those_of_dm_control():
    load_opengl()
    from dm_control import suite

    assert sorted(DMC_TASKS.values()) == sorted(suite.ALL_TASKS)


@pytest.mark.parametrize(
    ("task", "kwargs"),
    [
        ("cartpole_swingup", {"mode": "video_synthetic"}),
        ("finger_spin", {"observation": "state"}),
        ("walker_walk", {"privileged": True}),
        ("drawer_open", {}),
    ],
)
def test_task_passes_check_env_with_the_benchmark_action_repeat(task, kwargs):
    env = gymnasium.make(f"lightning_rl/{task}-v0", image_size=32, render_mode="rgb_array", **kwargs).unwrapped
    check_env(env, skip_close_check=task == "drawer_open")
    run = resolve_config({"algo": "sac", "env": f"lightning_rl/{task}-v0"}).run
    assert (run.env, run.action_repeat) == (task, env.action_repeat)
    assert isinstance(env.observation_space, gymnasium.spaces.Dict) == ("privileged" in kwargs)


def test_episode_equals_that_of_training():
    env = gymnasium.make("lightning_rl/cartpole_swingup-v0", mode="color_hard", image_size=32)
    reference = make_action_repeat_env(EnvConfig("cartpole_swingup", "color_hard", 8, 32))
    env.reset(seed=5)
    reference.reset(5)
    first_frame = reference.observe(["pixels"])["pixels"]
    obs, reward, *_ = env.step(np.float32([0.5]))
    assert reward == reference.step(np.float32([0.5])).reward
    np.testing.assert_array_equal(obs, np.vstack([first_frame, first_frame, reference.observe(["pixels"])["pixels"]]))


def test_episode_is_truncated_after_1000_frames():
    env = gymnasium.make("lightning_rl/cartpole_swingup-v0", observation="state")
    env.reset(seed=0)
    assert [env.step(np.float32([0]))[3] for _ in range(125)] == [False] * 124 + [True]


@pytest.mark.parametrize("kwargs", [{"mode": "wood"}, {"action_repeat": 0}, {"observation": "depth"}])
def test_invalid_argument_is_rejected(kwargs):
    with pytest.raises(UsageError, match=next(iter(kwargs))):
        gymnasium.make("lightning_rl/walker_walk-v0", **kwargs)


def test_video_directory_of_an_unknown_user_is_rejected():
    with pytest.raises(UsageError, match="Cannot expand the path ~missing_user"):
        gymnasium.make("lightning_rl/walker_walk-v0", mode="video_easy", videos="~missing_user")
