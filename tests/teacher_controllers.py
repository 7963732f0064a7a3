"""Teachers for `toy_envs.PixelBanditEnv`, whose state is [side] and whose best action is 12 + 2 * side."""

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_envs import PixelBanditEnv


def follow_side(state):
    return 12 + 2 * state


class NoisyIntegrator:
    """Its action depends on the number of earlier calls in the episode, and on NumPy's global generator."""

    def __init__(self):
        self.call_count = 0

    def __call__(self, state):
        self.call_count += 1
        return 12 + state * (1 + 0.02 * self.call_count) + 0.1 * np.random.randn(1)


def return_two_values(state):
    return np.zeros(2)


def return_nan(state):
    return np.full(1, np.nan)


def return_none(state):
    return None


def read_missing_element(state):
    return state[5]


class ScriptedBanditEnv(PixelBanditEnv):
    def get_scripted_action(self):
        return np.float32([12 + 2 * self.side])


class TwoKeyBanditEnv(PixelBanditEnv):
    """Adds the policy input `joint`, which precedes `state` in the Dict and follows it in a teacher's input."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict({"joint": spaces.Box(0, 1, (2,), np.float32), **self.observation_space})

    def get_observation(self):
        return super().get_observation() | {"joint": np.float32([0.25, 0.5])}


def rescale_actions(env):
    return gymnasium.wrappers.RescaleAction(env, -1, 1)
