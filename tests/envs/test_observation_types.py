"""The settings `observation` and `camera`, and wrappers around built-in tasks."""

import gymnasium
import numpy as np
import pytest

from lightning_rl.envs import EnvConfig, make_action_repeat_env
from lightning_rl.envs.factory import is_rendered_with_opengl
from lightning_rl.envs.registry import make_simulator
from lightning_rl.errors import UsageError
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND


def start_episode(name, **settings):
    env = make_action_repeat_env(EnvConfig(name, image_size=32, **settings))
    env.reset(3, 1)
    return env


@pytest.mark.parametrize("name", ["cartpole_swingup", "toy_envs:PixelBandit-v0"])
def test_state_observation_is_the_privileged_state(name):
    env, pixel_env = start_episode(name, observation="state"), start_episode(name)
    action = np.float32([0.5])
    assert env.step(action) == pixel_env.step(action)
    assert list(env.spaces.shapes) == ["vector"]
    np.testing.assert_array_equal(env.observe(["vector"])["vector"], pixel_env.observe(["state"])["state"])


def test_mujoco_pixels_are_lazy_and_leave_the_dynamics_unchanged(monkeypatch):
    env, reference = start_episode("HalfCheetah-v5", observation="pixels"), gymnasium.make("HalfCheetah-v5")
    reference.reset(seed=3)
    assert env.spaces.shapes == {"pixels": (3, 32, 32), "state": (17,), "mask": (32, 32)}
    assert env.spaces.policy_observation_keys == ("pixels",)
    for _ in range(3):
        obs = env.observe(["pixels", "mask"])
        expected_state, expected_reward, *_ = reference.step(np.full(6, 0.5, np.float32))
        assert env.step(np.full(6, 0.5, np.float32)).reward == pytest.approx(expected_reward)
    assert set(np.unique(obs["mask"])) >= {FOREGROUND, GROUND} and obs["pixels"].std() > 10

    monkeypatch.delattr("mujoco.mjr_render")
    env.step(np.zeros(6, np.float32))
    np.testing.assert_allclose(env.observe(["state"])["state"], reference.step(np.zeros(6))[0], rtol=1e-6)
    assert not np.allclose(expected_state, env.observe(["state"])["state"])


def test_mujoco_camera_follows_the_body():
    simulator = make_simulator(EnvConfig("HalfCheetah-v5", observation="pixels", image_size=32))
    simulator.start_episode(0, 0)
    cheetah = simulator.simulator.env.unwrapped
    cheetah.set_state(cheetah.data.qpos + 20 * np.eye(9)[0], cheetah.data.qvel)
    assert (simulator.observe(["mask"])["mask"] == FOREGROUND).sum() > 10


def test_model_without_camera_uses_the_default_view():
    mask = start_episode("InvertedPendulum-v5", observation="pixels").observe(["mask"])["mask"]
    assert set(np.unique(mask)) == {BACKGROUND, FOREGROUND}


def test_other_environments_are_rendered_by_their_own_method():
    env = start_episode("CartPole-v1", observation="pixels")
    assert env.spaces.shapes == {"pixels": (3, 32, 32), "state": (4,)}
    first_pixels = env.observe(["pixels"])["pixels"]
    for _ in range(8):
        env.step(np.array(1))
    assert (env.observe(["pixels"])["pixels"] != first_pixels).any()


def test_camera_is_selected_by_name_or_index():
    default, by_index, by_name = (
        start_episode("cartpole_swingup", camera=camera).observe(["pixels"])["pixels"]
        for camera in (None, "1", "lookatcart")
    )
    np.testing.assert_array_equal(by_index, by_name)
    assert (default != by_index).any()


def test_wrappers_apply_to_builtin_task_and_keep_its_mode():
    env = start_episode("cartpole_balance", mode="color_hard", wrappers=("user_envs:DoubleReward",))
    reference = start_episode("cartpole_balance", mode="color_hard")
    assert env.step(np.float32([0.5])).reward == 2 * reference.step(np.float32([0.5])).reward
    np.testing.assert_equal(env.observe(["pixels", "state", "mask"]), reference.observe(["pixels", "state", "mask"]))
    assert env.simulator.get_provenance(1) == reference.simulator.get_provenance(1) != {}


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("toy_envs:PixelsOnlyBandit-v0", {"observation": "state"}, "has only images"),
        ("toy_envs:Counter-v0", {"observation": "pixels"}, "requires render_mode='rgb_array'"),
        ("cartpole_swingup", {"camera": "7"}, r"cameras are: 0 \(fixed\), 1 \(lookatcart\)"),
        ("CartPole-v1", {"camera": "0"}, "camera=0 has no effect"),
        ("CartPole-v1", {"observation": "pixels", "stock_renderer": True}, "stock_renderer=True has no effect"),
        ("toy_envs:PixelBandit-v0", {"observation": "pixels"}, "observation=pixels has no effect"),
    ],
)
def test_unavailable_observation_is_rejected(name, settings, message):
    with pytest.raises(UsageError, match=message):
        start_episode(name, **settings)


@pytest.mark.parametrize(("name", "camera"), [("CartPole-v1", None), ("Hopper-v5", "track")])
def test_wrappers_receive_rendered_pixels(name, camera):
    env = start_episode(name, observation="pixels", camera=camera, wrappers=("user_envs:invert_pixels",))
    reference = start_episode(name, observation="pixels", camera=camera)
    action = np.array(1) if env.spaces.discrete else np.full(3, 0.5, np.float32)
    assert env.step(action) == reference.step(action)
    expected = reference.observe(reference.spaces.shapes)
    np.testing.assert_equal(env.observe(env.spaces.shapes), expected | {"pixels": 255 - expected["pixels"]})


@pytest.mark.parametrize(
    ("name", "observation", "expected"),
    [
        ("walker_walk", "state", True),
        ("Hopper-v5", "pixels", True),
        ("Hopper-v5", "auto", False),
        ("CartPole-v1", "pixels", False),
    ],
)
def test_opengl_is_required_only_for_our_renderer(name, observation, expected):
    assert is_rendered_with_opengl(EnvConfig(name, observation=observation)) == expected
