"""An environment whose reward arrives one step after the action that earns it.

Select it as `env=delayed_reward_env:Name-v0`.
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class DelayedRewardEnv(gymnasium.Env):
    """Episodes of two steps, on which learning with `n_step=1` requires bootstrapping.

    The first observation shows a side, -1 or 1. The first action has a reward of 0, and the second observation shows
    its accuracy, in [0, 1]. The second action has no effect, and its reward is that accuracy. The optimal return is 1,
    and a policy that ignores the side has an expected return of 0.5.
    """

    IMAGE_SIZE = 40

    def __init__(self, discrete=False, pixels=False):
        self.discrete, self.pixels = discrete, pixels
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,), np.float32)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        if pixels:
            self.observation_space = spaces.Dict(
                pixels=spaces.Box(0, 255, (self.IMAGE_SIZE, self.IMAGE_SIZE, 3), np.uint8),
                state=self.observation_space,
                mask=spaces.Box(0, 1, (self.IMAGE_SIZE, self.IMAGE_SIZE), np.uint8),
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.accuracy = self.np_random.choice([-1, 1]), None
        return self.get_observation(), {}

    def step(self, action):
        if self.accuracy is not None:
            return self.get_observation(), self.accuracy, True, False, {}
        direction = 2 * action - 1 if self.discrete else action[0]
        self.accuracy = float(1 - abs(direction - self.side) / 2)
        return self.get_observation(), 0.0, False, False, {}

    def get_observation(self):
        mask = np.zeros((self.IMAGE_SIZE, self.IMAGE_SIZE), np.uint8)
        if self.accuracy is None:
            state = np.float32([self.side, 0])
            mask[10:30, 16 + 10 * self.side : 24 + 10 * self.side] = 1
        else:
            state = np.float32([0, 2 * self.accuracy - 1])
            mask[5 : 6 + round(29 * self.accuracy)] = 1
        if not self.pixels:
            return state
        pixels = np.where(mask[..., None], (250, 220, 90), (20, 40, 70)).astype(np.uint8)
        return {"pixels": pixels, "state": state, "mask": mask}


gymnasium.register("DelayedReward-v0", DelayedRewardEnv)
gymnasium.register("DiscreteDelayedReward-v0", DelayedRewardEnv, kwargs={"discrete": True})
gymnasium.register("PixelDelayedReward-v0", DelayedRewardEnv, kwargs={"pixels": True})
