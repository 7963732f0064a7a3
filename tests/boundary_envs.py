"""Environments that depend on process-wide state. Select one as `env=boundary_envs:Name-v0`."""

import random
import struct
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

SIMULATOR = {"time": 0}
DEVICE_PATH = Path("device.lock")


class TenStepEnv(gymnasium.Env):
    """Observes its step count, and terminates after `length` steps. It stores its seed as a signed 32-bit integer."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    length = 10

    def __init__(self):
        self.simulator = {"time": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.packed_seed = struct.pack("i", seed)
        self.simulator["time"] = 0
        return np.float32([0]), {}

    def step(self, action):
        self.simulator["time"] += 1
        step_count = self.simulator["time"]
        return np.float32([step_count]), self.compute_reward(action), step_count >= self.length, False, {}

    def compute_reward(self, action):
        return 1.0


class GlobalNoiseEnv(TenStepEnv):
    """Its reward comes from the global generators of Python, NumPy and torch."""

    def compute_reward(self, action):
        import torch

        return random.gauss(0, 1) + np.random.randn() + torch.rand(()).item()


class NumpyNoiseEnv(TenStepEnv):
    """Its reward comes from NumPy's global generator, which it seeds in `reset` if `reseeds` is set."""

    def __init__(self, reseeds=False):
        super().__init__()
        self.reseeds = reseeds

    def reset(self, *, seed=None, options=None):
        if self.reseeds:
            np.random.seed(seed)
        return super().reset(seed=seed)

    def compute_reward(self, action):
        return np.random.randn()


class TorchDynamicsEnv(TenStepEnv):
    """Its reward is a gradient of 1.001, which bfloat16 would round to 1."""

    def compute_reward(self, action):
        import torch

        position = torch.ones(1, 1, requires_grad=True)
        return torch.autograd.grad(position @ torch.tensor([[1.001]]), position)[0].item()


class LevelsEnv(TenStepEnv):
    """Has ten levels, and level k pays k. The next starts at each `reset`, or after each completed episode."""

    def __init__(self, advances_on_reset):
        super().__init__()
        self.advances_on_reset, self.length = advances_on_reset, 1 if advances_on_reset else 20
        self.level = -1 if advances_on_reset else 0

    def reset(self, *, seed=None, options=None):
        self.level += self.advances_on_reset
        return super().reset(seed=seed)

    def compute_reward(self, action):
        if self.simulator["time"] < self.length:
            return 0.0
        reward = self.level % 10
        self.level += not self.advances_on_reset
        return reward


class SharedSimulatorEnv(TenStepEnv):
    """All instances in a process step one simulator."""

    def __init__(self):
        self.simulator = SIMULATOR


class ProcessExclusiveEnv(TenStepEnv):
    """Only one instance can be open in a process."""

    is_open = False

    def __init__(self):
        super().__init__()
        if ProcessExclusiveEnv.is_open:
            raise RuntimeError("the device is already open")
        ProcessExclusiveEnv.is_open = True

    def close(self):
        ProcessExclusiveEnv.is_open = False


class MachineExclusiveEnv(TenStepEnv):
    """Only one instance can be open, in any process."""

    def __init__(self, action_bound=1.0):
        super().__init__()
        self.action_space = spaces.Box(-float(action_bound), float(action_bound), (1,), np.float32)
        DEVICE_PATH.touch(exist_ok=False)

    def close(self):
        DEVICE_PATH.unlink()


class ActionClearingEnv(TenStepEnv):
    """Pays 1 for a nonzero action, which it then overwrites with 0."""

    def compute_reward(self, action):
        reward, action[:] = float(action.any()), 0
        return reward


class SlowEnv(TenStepEnv):
    """A step takes 2 ms."""

    reward = 1.0

    def compute_reward(self, action):
        time.sleep(0.002)
        return self.reward


for env_class in TenStepEnv.__subclasses__():
    gymnasium.register(f"{env_class.__name__.removesuffix('Env')}-v0", env_class)
gymnasium.register("TenStep-v0", TenStepEnv)
gymnasium.register("ReseedingNumpyNoise-v0", NumpyNoiseEnv, kwargs={"reseeds": True})
gymnasium.register("ResetLevels-v0", LevelsEnv, kwargs={"advances_on_reset": True})
gymnasium.register("CompletionLevels-v0", LevelsEnv, kwargs={"advances_on_reset": False})
