"""Environments that end or block their own process. Select one as `env=worker_envs:Name-v0`."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

FAULT_PATH = Path("fault.txt")


class TwoArgumentError(Exception):
    """Unpickling it fails, because its constructor does not accept its `args`."""

    def __init__(self, code, reason):
        super().__init__(f"{reason} ({code})")


class FaultyEnv(gymnasium.Env):
    """A seeded random walk. After `FAULT_STEP` steps, it deletes `FAULT_PATH` and has the fault that the file names."""

    FAULT_STEP = 45
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=1).astype(np.float32)
        return self.position, {}

    def step(self, action):
        self.total_steps += 1
        if self.total_steps == self.FAULT_STEP and FAULT_PATH.exists():
            fault = FAULT_PATH.read_text()
            FAULT_PATH.unlink()
            inject_fault(fault)
        self.position = self.position + action
        return self.position, -abs(self.position.item()), False, False, {}


def inject_fault(fault):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "exit":
        os._exit(3)
    elif fault == "hang":
        time.sleep(600)
    elif fault == "unpicklable":
        raise TwoArgumentError(7, "solver diverged")
    else:
        raise OSError("simulator connection lost")


gymnasium.register("Faulty-v0", FaultyEnv)
