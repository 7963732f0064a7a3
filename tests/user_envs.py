"""Environments and wrappers as users write them: functions, constructor arguments and the old Gym API."""

import gymnasium
import numpy as np
from gymnasium import spaces


class ConstantRewardEnv(gymnasium.Env):
    """Gives `reward` at each step. Like a recorded data set, it fails after `row_count` steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, reward=1.0, row_count=10, size=1, terminates=True, info=None):
        self.reward, self.terminates, self.info = reward, terminates, info or {}
        self.observation_space = spaces.Box(0, 1, (size,), np.float32)
        self.rows = np.linspace(np.zeros(size), np.ones(size), row_count + 1, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = 0
        return self.rows[0], {}

    def step(self, action):
        self.index += 1
        terminated = self.terminates and self.index == len(self.rows) - 1
        return self.rows[self.index], self.reward, terminated, False, dict(self.info)


class SignEnv(gymnasium.Env):
    """One step, with a reward of 1 for the action that says whether a sensor reads above 1000."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, discrete=True):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_above = int(self.np_random.integers(2))
        return np.float32([999 + 2 * self.is_above]), {}

    def step(self, action):
        return np.float32([1000]), 1 - abs(np.asarray(action).item() - self.is_above), True, False, {}


class DoubleReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def add_one_to_reward(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)


def transform_pixels(env, function):
    """Wrap `env` so that `function`, which changes only the layout or the values, is applied to `pixels`."""
    shape = function(env.observation_space["pixels"].low).shape
    space = spaces.Dict({**env.observation_space.spaces, "pixels": spaces.Box(0, 255, shape, np.uint8)})
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs | {"pixels": function(obs["pixels"])}, space)


def invert_pixels(env):
    return transform_pixels(env, np.invert)


def make_clipped_env(**kwargs):
    return gymnasium.wrappers.ClipReward(gymnasium.wrappers.RecordEpisodeStatistics(ConstantRewardEnv(**kwargs)), -1, 1)


class OldResetSignatureEnv(ConstantRewardEnv):
    def reset(self):
        return self.rows[0]


class OldResetResultEnv(ConstantRewardEnv):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class OldStepEnv(ConstantRewardEnv):
    def step(self, action):
        return self.rows[0], 0.0, False, {}


class OldBaseClassEnv:
    def step(self, action):
        return 0, 0.0, False, {}


gymnasium.register("ConstantReward-v0", ConstantRewardEnv)
gymnasium.register("Series-v0", ConstantRewardEnv, max_episode_steps=10, kwargs={"terminates": False})
gymnasium.register("OldBaseClass-v0", OldBaseClassEnv)
