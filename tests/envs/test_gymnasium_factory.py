"""Creation of users' environments: arguments, wrappers, time limits and compatibility checks."""

import pickle
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from user_envs import ConstantRewardEnv, make_clipped_env

from lightning_rl.envs import EnvConfig, callables, make_action_repeat_env, make_env, time_limit
from lightning_rl.envs.callables import register_callable
from lightning_rl.errors import UsageError


def run_episode(name, **settings):
    env = make_action_repeat_env(EnvConfig(name if isinstance(name, str) else register_callable(name), **settings))
    env.reset(0)
    while not env.step(np.array(1)).done:
        pass
    return env.episode


@pytest.mark.parametrize("name", ["user_envs:ConstantReward-v0", "user_envs:ConstantRewardEnv"])
def test_env_kwargs_and_wrappers_apply_in_order(name):
    names = ("user_envs:DoubleReward", "user_envs:add_one_to_reward")
    assert run_episode(name, env_kwargs={"reward": 3}, wrappers=names).total_reward == 10 * (2 * 3 + 1)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("user_envs:Series-v0", {"episode_frames": 40}, 10),
        ("user_envs:Series-v0", {"episode_frames": 7, "action_repeat": 2}, 7),
        ("user_envs:Series-v0", {"env_kwargs": {"max_episode_steps": 15, "row_count": 15}}, 15),
        (lambda: ConstantRewardEnv(row_count=30), {}, 20),
        (lambda: ConstantRewardEnv(row_count=30), {"episode_frames": 25}, 25),
        (lambda: wrappers.TimeLimit(ConstantRewardEnv(row_count=30), 25), {}, 25),
    ],
)
def test_episode_ends_at_the_expected_limit(name, settings, expected, monkeypatch):
    warnings = []
    monkeypatch.setattr(time_limit, "DEFAULT_MAX_EPISODE_FRAMES", 20)
    monkeypatch.setattr(time_limit, "_warn_about_default_limit", warnings.append)
    assert run_episode(name, **settings).total_reward == expected
    assert len(warnings) == (expected == 20)


@pytest.mark.parametrize(("episode_frames", "expected"), [(None, (10, 100)), (4, (4, 40))])
def test_true_return_ignores_reward_wrappers(episode_frames, expected):
    episode = run_episode(make_clipped_env, env_kwargs={"reward": 10}, episode_frames=episode_frames)
    assert (episode.total_reward, episode.true_return) == expected


def test_pickled_config_carries_a_closure(monkeypatch):
    reward = 7
    payload = pickle.dumps(config := EnvConfig(register_callable(lambda: ConstantRewardEnv(reward))))
    monkeypatch.setattr(callables, "_callables_by_name", {})
    with pytest.raises(UsageError, match="Pass it again as env="):
        make_env(config)
    assert run_episode(pickle.loads(payload).name).total_reward == 70


def test_unpicklable_closure_works_in_this_process_only():
    lock = threading.Lock()
    name = register_callable(lambda: lock and ConstantRewardEnv())
    assert run_episode(name).total_reward == 10
    with pytest.raises(UsageError, match="Cannot send"):
        pickle.dumps(EnvConfig(name))


@pytest.mark.parametrize("episode_frames", [None, 5])
@pytest.mark.parametrize(
    "name", ["OldResetSignatureEnv", "OldResetResultEnv", "OldStepEnv", "OldBaseClassEnv", "OldBaseClass-v0"]
)
def test_old_gym_api_is_rejected(name, episode_frames):
    with pytest.raises(UsageError, match=r"old Gym API.*GymV21CompatibilityV0"):
        run_episode(f"user_envs:{name}", episode_frames=episode_frames)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("CartPole-v1", {"env_kwargs": {"gravity": 1}}, "Cannot create env=CartPole-v1.*gravity"),
        ("CartPole-v1", {"wrappers": ("gymnasium.wrappers:TimeLimit",)}, "max_episode_steps.*name a function"),
        ("walker_walk", {"env_kwargs": {"gravity": 1}}, "has no arguments"),
        (lambda: None, {}, "must return a gymnasium.Env, got NoneType"),
        (lambda: gymnasium.make_vec("CartPole-v1", 3), {}, "set num_envs=3"),
    ],
)
def test_invalid_environment_is_rejected(name, settings, message):
    with pytest.raises(UsageError, match=message):
        run_episode(name, **settings)


class CustomNormalizer(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.std, self.n = 0, 1, 0


@pytest.mark.parametrize(
    ("wrapper", "fix"),
    [
        (wrappers.NormalizeObservation, "standardize_observations=true"),
        (CustomNormalizer, "standardize_observations=true"),
        (wrappers.NormalizeReward, "reward_scale="),
    ],
)
def test_running_statistics_are_rejected_except_in_stored_runs(wrapper, fix):
    names = (register_callable(wrapper), "gymnasium.wrappers:RecordEpisodeStatistics")
    make_env(EnvConfig("CartPole-v1", wrappers=names))
    with pytest.raises(UsageError, match=f"{wrapper.__name__}.*{fix}"):
        make_env(EnvConfig("CartPole-v1", wrappers=names, rejects_running_statistics=True))


def test_frozen_statistics_are_accepted():
    def make_frozen_env():
        env = wrappers.NormalizeObservation(ConstantRewardEnv())
        env.update_running_mean = False
        return env

    assert run_episode(make_frozen_env, rejects_running_statistics=True).total_reward == 10
