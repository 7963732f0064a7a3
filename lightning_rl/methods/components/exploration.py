"""Temporally extended epsilon-greedy exploration (Dabney et al., 2021)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.data.replay.buffer import move_to_device


class TemporallyExtendedEpsilonGreedy:
    """Repeats each random action for several steps, because independent random actions accumulate no momentum.

    Args:
        action_count: The number of discrete actions.
        max_repeat: Each random action is repeated for 1 to this many agent steps, sampled uniformly.
    """

    def __init__(self, action_count: int, max_repeat: int) -> None:
        self.action_count = action_count
        self.max_repeat = max_repeat
        self.repeated_actions: list[int] = []
        self.remaining_steps: list[int] = []

    def select_actions(self, greedy_actions: Tensor, epsilon: float, is_episode_start: np.ndarray) -> Tensor:
        """Select one action for each of N environments.

        Args:
            greedy_actions: The actions [N] of the environments that do not explore.
            epsilon: The probability that an environment that is not repeating a random action starts to.
            is_episode_start: Whether each environment was just reset, which cancels its repeat, [N].
        """
        actions = greedy_actions.tolist()
        env_count = len(actions)
        if len(self.repeated_actions) != env_count:
            self.repeated_actions, self.remaining_steps = [0] * env_count, [0] * env_count
        # For a few environments, a Python loop is several times faster than array operations.
        samples = zip(*torch.rand(3, env_count, dtype=torch.float64).tolist(), is_episode_start.tolist(), strict=True)
        for index, (epsilon_sample, action_sample, repeat_sample, was_reset) in enumerate(samples):
            if was_reset:
                self.remaining_steps[index] = 0
            if not self.remaining_steps[index] and epsilon_sample < epsilon:
                self.repeated_actions[index] = int(self.action_count * action_sample)
                self.remaining_steps[index] = int(1 + self.max_repeat * repeat_sample)
            if self.remaining_steps[index]:
                actions[index] = self.repeated_actions[index]
                self.remaining_steps[index] -= 1
        return move_to_device(np.array(actions), greedy_actions.device)

    def state_dict(self) -> dict[str, Any]:
        """Return each environment's repeated action and its remaining steps."""
        return {"repeated_actions": list(self.repeated_actions), "remaining_steps": list(self.remaining_steps)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self.repeated_actions = list(state_dict["repeated_actions"])
        self.remaining_steps = list(state_dict["remaining_steps"])
