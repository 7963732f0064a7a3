"""Environments with arbitrary spaces, and one whose reward depends on both its camera and its joint angle."""

import copy
import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

IMAGE_SIZE = 32
CONTINUOUS_ACTIONS = spaces.Box(-1, 1, (1,), np.float32)
_env_indices = itertools.count()


class SampledEnv(gymnasium.Env):
    """Observes samples of its space, or the results of `corrupt` for them. Appends (observation, action) to `log`."""

    def __init__(self, observation_space, action_space, log, corrupt):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space
        self.log, self.corrupt = log, corrupt

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.sample_observation(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.log.append((self.obs, action))
        return self.sample_observation(), float(np.sum(action)), False, False, {}

    def sample_observation(self):
        self.obs = self.corrupt(self.observation_space.sample())
        return self.obs


def register_env(observation_space, action_space=CONTINUOUS_ACTIONS, log=None, corrupt=lambda obs: obs):
    """Register a `SampledEnv` with episodes of five steps, and return its id."""
    name, log = f"Sampled{next(_env_indices)}-v0", [] if log is None else log
    gymnasium.register(name, lambda: SampledEnv(observation_space, action_space, log, corrupt), max_episode_steps=5)
    return name


def make_image_space(*shape, dtype=np.uint8, low=0, high=255):
    return spaces.Box(low, high, shape, dtype)


def make_robot_space():
    """Return a space with three cameras of different layouts and sizes, two vectors and two privileged keys."""
    return spaces.Dict(
        front=make_image_space(IMAGE_SIZE + 4, IMAGE_SIZE + 4, 3),
        wrist=make_image_space(20, 24),
        depth=make_image_space(1, IMAGE_SIZE, IMAGE_SIZE, dtype=np.float32, high=10),
        joints=spaces.Box(-3, 3, (2,), np.float32),
        gripper=spaces.Discrete(2),
        state=spaces.Box(-1, 1, (4,), np.float32),
        mask=make_image_space(IMAGE_SIZE + 4, IMAGE_SIZE + 4, high=2),
    )


class CameraAndJointEnv(gymnasium.Env):
    """One step. The camera shows the target's side, and only `joint` gives the arm's angle.

    The reward is 1 - |action - (side - angle) / 2|, and both are -1 or 1. The optimal return is 1, and that of a policy
    that lacks either input is at most 0.5. The `withheld` key is all zeros.
    """

    observation_space = spaces.Dict(
        camera=make_image_space(IMAGE_SIZE, IMAGE_SIZE, 3),
        joint=spaces.Box(-1, 1, (1,), np.float32),
        state=spaces.Box(-1, 1, (1,), np.float32),
    )
    action_space = CONTINUOUS_ACTIONS

    def __init__(self, withheld=None):
        self.withheld = withheld

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.angle = self.np_random.choice([-1, 1], 2)
        camera = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), (20, 40, 70), np.uint8)
        camera[8:24, 12 + 8 * self.side : 20 + 8 * self.side] = 250, 220, 90
        self.obs = {"camera": camera, "joint": np.float32([self.angle]), "state": np.float32([self.side])}
        if self.withheld:
            self.obs[self.withheld] *= 0
        return self.obs, {}

    def step(self, action):
        return self.obs, 1 - abs(float(action[0]) - (self.side - self.angle) / 2), True, False, {}


gymnasium.register("CameraAndJoint-v0", CameraAndJointEnv)
gymnasium.register("CameraOnly-v0", CameraAndJointEnv, kwargs={"withheld": "joint"})
gymnasium.register("JointOnly-v0", CameraAndJointEnv, kwargs={"withheld": "camera"})
gymnasium.register(
    "GrayscaleWithIntegerActions-v0",
    lambda: SampledEnv(make_image_space(16, 16), spaces.Box(0, 9, (1,), np.int64), [], lambda obs: obs // 128),
    max_episode_steps=5,
)
