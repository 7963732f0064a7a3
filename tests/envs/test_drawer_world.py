"""Success criteria and seeding of the DrawerWorld tasks."""

import numpy as np
import pytest

from lightning_rl.envs import EnvConfig, make_action_repeat_env


@pytest.mark.parametrize("name", ["drawer_open", "drawer_close"])
def test_metaworld_scripted_policy_succeeds_for_every_seed(name):
    env = make_action_repeat_env(EnvConfig(name, action_repeat=2))
    from metaworld.policies import SawyerDrawerCloseV3Policy, SawyerDrawerOpenV3Policy

    expert = SawyerDrawerOpenV3Policy() if name == "drawer_open" else SawyerDrawerCloseV3Policy()
    handle_x_positions = []
    for seed in [*range(10), 0]:
        env.reset(seed)
        handle_x_positions.append(env.simulator.metaworld_observation[4])
        env.step(np.zeros(4))
        assert env.episode.success_flags == {"success": 0, "success_loose": 0}
        while not env.step(expert.get_action(env.simulator.metaworld_observation.copy()).clip(-1, 1)).truncated:
            pass
        assert env.episode.success_flags == {"success": 1, "success_loose": 1}
        assert len(env.episode.actions) == 100
    assert len(set(handle_x_positions)) == 10
    assert handle_x_positions[0] == handle_x_positions[-1]


@pytest.mark.parametrize(("name", "expected_success"), [("drawer_open", 0), ("drawer_close", 1)])
def test_constant_action_solves_only_drawer_close(name, expected_success):
    env = make_action_repeat_env(EnvConfig(name, action_repeat=2))
    for seed in range(3):
        env.reset(seed)
        while not env.step(np.array([0, 1, -1, 0])).truncated:
            pass
        assert env.episode.success_flags["success"] == expected_success
