"""Small environments with known optimal returns. Select one as `env=toy_envs:Name-v0`."""

import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

# `Pausing-v0` blocks in its step 151 while the first file exists, and creates the second one.
PAUSE_REQUEST_PATH, PAUSED_PATH = Path("pause_requested"), Path("paused")


class PixelBanditEnv(gymnasium.Env):
    """A rectangle is on the left or the right of the image, and the action that matches its side is rewarded.

    The optimal return is 4, and a random policy's expected return is at most 2. With `variable_length`, episodes have
    7 or 31 steps.
    """

    SIZE = 40

    def __init__(self, discrete=False, variable_length=False):
        self.variable_length = variable_length
        self.observation_space = spaces.Dict(
            pixels=spaces.Box(0, 255, (self.SIZE, self.SIZE, 3), np.uint8),
            state=spaces.Box(-1, 1, (1,), np.float32),
            mask=spaces.Box(0, 1, (self.SIZE, self.SIZE), np.uint8),
        )
        self.action_space = spaces.Discrete(2, start=5) if discrete else spaces.Box(10, 14, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps = self.np_random.choice([7, 31]) if self.variable_length else 4
        self.side = self.np_random.choice([-1, 1])
        return self.get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        direction = 2 * (action - 5) - 1 if isinstance(self.action_space, spaces.Discrete) else (action[0] - 12) / 2
        self.remaining_steps -= 1
        reward = 1 - abs(direction - self.side) / 2
        return self.get_observation(), reward, False, self.remaining_steps == 0, {"success": reward > 0.8}

    def get_observation(self):
        mask = np.zeros((self.SIZE, self.SIZE), np.uint8)
        mask[10:30, 16 + 10 * self.side : 24 + 10 * self.side] = 1
        pixels = np.where(mask[..., None], (250, 220, 90), (20, 40, 70)).astype(np.uint8)
        return {"pixels": pixels, "state": np.float32([self.side]), "mask": mask}


class CounterEnv(gymnasium.Env):
    """Observes (episode id, step), with a reward of 1 for each step.

    `fault` is injected after `fault_after_steps` steps, unless the variable TOY_DISABLE_FAULT is set.
    """

    observation_space = spaces.Box(0, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=False, fault=None, fault_after_steps=150):
        self.length, self.terminates, self.fault, self.fault_after_steps = length, terminates, fault, fault_after_steps
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_id = (random.SystemRandom() if self.fault == "unseeded" else random.Random(seed)).randrange(10**6)
        self.steps = 0
        return np.float32([self.episode_id, 0]), {}

    def step(self, action):
        self.steps, self.total_steps = self.steps + 1, self.total_steps + 1
        is_faulty = self.total_steps > self.fault_after_steps and "TOY_DISABLE_FAULT" not in os.environ
        fault = self.fault if is_faulty else None
        if fault == "raises":
            raise OSError("simulator connection lost")
        while fault == "pauses" and PAUSE_REQUEST_PATH.exists():
            PAUSED_PATH.touch()
            time.sleep(0.05)
        obs = np.float32([self.episode_id, np.nan if fault == "nan" else self.steps])
        done = self.steps == self.length
        info = {"success": self.steps == 2}
        return obs, np.nan if fault == "nan_reward" else 1.0, done and self.terminates, done, info


class DictBanditEnv(gymnasium.Env):
    """One step, with a reward of 1 for the action that matches the `target` key of a Dict observation."""

    observation_space = spaces.Dict(target=spaces.Discrete(3, start=1), noise=spaces.Box(-1, 1, (2, 2)))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"target": self.np_random.integers(1, 4), "noise": self.np_random.uniform(-1, 1, (2, 2))}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.obs["target"] - 2), True, False, {}


def make_filtered_bandit(keys):
    return gymnasium.wrappers.FilterObservation(PixelBanditEnv(), keys)


gymnasium.register("PixelBandit-v0", PixelBanditEnv)
gymnasium.register("DiscretePixelBandit-v0", PixelBanditEnv, kwargs={"discrete": True})
gymnasium.register("VariableLengthPixelBandit-v0", PixelBanditEnv, kwargs={"variable_length": True})
gymnasium.register("StateOnlyBandit-v0", make_filtered_bandit, kwargs={"keys": ["state"]})
gymnasium.register("PixelsOnlyBandit-v0", make_filtered_bandit, kwargs={"keys": ["pixels"]})
gymnasium.register("DictBandit-v0", DictBanditEnv)
gymnasium.register("Counter-v0", CounterEnv)
FAULTS = {"Raising": "raises", "Nan": "nan", "NanReward": "nan_reward", "Unseeded": "unseeded", "Pausing": "pauses"}
for name, fault in FAULTS.items():
    gymnasium.register(f"{name}-v0", CounterEnv, kwargs={"fault": fault, "length": 7})
