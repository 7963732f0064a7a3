"""dm_control environments and their renderer."""

import subprocess
import sys

import numpy as np
import pytest

from lightning_rl.envs import EnvConfig, make_action_repeat_env, make_env
from lightning_rl.spaces import FOREGROUND, GROUND


@pytest.mark.slow
def test_images_match_dm_control_renderer():
    script = """
import numpy as np
from lightning_rl.envs import EnvConfig, make_env
envs = [make_env(EnvConfig("walker_walk", stock_renderer=stock)) for stock in (False, True)]
images = [env.reset(seed=0)[0]["pixels"].astype(float) for env in envs]
from dm_control import suite
physics = suite.load("walker", "walk").physics
with physics.reset_context():
    physics.set_state(envs[0].env.physics.get_state())
print(*(np.abs(image - physics.render(84, 84, 0)).mean() for image in images))
"""
    fast_error, stock_error = map(float, subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert fast_error < 0.6
    assert stock_error < 0.01


def test_reset_and_step_return_elements_of_observation_space():
    env = make_env(EnvConfig("cartpole_swingup"))
    assert env.observation_space.contains(env.reset(seed=0)[0])
    assert env.observation_space.contains(env.step(np.ones(1))[0])


def test_episode_is_truncated_after_1000_frames():
    env = make_action_repeat_env(EnvConfig("cartpole_swingup", action_repeat=3))
    env.reset(0)
    results = [env.step(np.zeros(1)) for _ in range(334)]
    assert [result.truncated for result in results] == [False] * 333 + [True]
    assert not any(result.terminated for result in results)


def test_quadruped_supports_pinned_numpy_version():
    env = make_action_repeat_env(EnvConfig("quadruped_walk"))
    env.reset(0)
    assert env.observe(["state"])["state"].shape == (78,)


def test_mask_labels_cartpole_rails_as_ground():
    env = make_action_repeat_env(EnvConfig("cartpole_swingup"))
    env.reset(0)
    mask = env.observe(["mask"])["mask"]
    assert set(mask[42, :30]) == {GROUND}
    assert mask[42, 42] == FOREGROUND


def test_static_reacher_target_is_not_ground():
    model = make_env(EnvConfig("reacher_easy")).renderer.model
    from lightning_rl.envs.rendering import find_ground_geoms

    assert model.geom("ground").id in find_ground_geoms(model)
    assert model.geom("target").id not in find_ground_geoms(model)
