"""Evaluation of a policy that is any Python function, in a plain Gymnasium loop."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from lightning_rl.envs import EnvConfig, Episode
from lightning_rl.envs.global_state import CONSTRUCTOR_SEED, GlobalRandomState, use_seeded_generators
from lightning_rl.envs.gymnasium_adapter import GymnasiumAdapter
from lightning_rl.envs.gymnasium_interface import GymnasiumInterface
from lightning_rl.envs.registry import make_simulator
from lightning_rl.errors import UsageError
from lightning_rl.evaluation.evaluator import EvaluationResult
from lightning_rl.spaces import DEFAULT_FRAME_STACK


@dataclass(frozen=True)
class ExternalPolicy:
    """A user-provided policy function, which needs no run or checkpoint.

    Attributes:
        act: Maps one observation to one action of the environment's action space.
        on_episode_start: Called before the first `act` of each episode, if it is not None.
        frame_stack: The number of consecutive rendered images in an observation; None for the default.
        privileged: Whether rendered images come in a dictionary with the `state` and the `mask`.
    """

    act: Callable[[Any], Any]
    on_episode_start: Callable[[], object] | None
    frame_stack: int | None
    privileged: bool

    def evaluate(self, config: EnvConfig, seeds: Sequence[int]) -> dict[str, Any]:
        """Run one episode for each of `seeds` in one instance of the environment `config`, and return the scores."""
        with use_seeded_generators(CONSTRUCTOR_SEED), closing(make_simulator(config)) as simulator:
            if isinstance(simulator, GymnasiumAdapter) or config.observation == "state":
                self._reject_image_arguments(config.name)
            if isinstance(simulator, GymnasiumAdapter):  # the policy receives the environment's own observations
                episodes = [self._run_episode(simulator.env, seed, None, config.action_repeat) for seed in seeds]
            else:
                env: gymnasium.Env = GymnasiumInterface(
                    simulator, config.action_repeat, self.frame_stack or DEFAULT_FRAME_STACK, self.privileged
                )
                if config.episode_frames:
                    env = gymnasium.wrappers.TimeLimit(env, math.ceil(config.episode_frames / config.action_repeat))
                episodes = [self._run_episode(env, seed, {"episode": index}, 1) for index, seed in enumerate(seeds)]
            return config.annotate_score(EvaluationResult(episodes, simulator.get_provenance(len(seeds))).summarize())

    def _reject_image_arguments(self, env_name: str) -> None:
        for name, value in {"frame_stack": self.frame_stack, "privileged": self.privileged}.items():
            if value:
                raise UsageError(
                    f"For env={env_name}, {name}={value} has no effect: it requires the images of a built-in task, or "
                    "observation=pixels."
                )

    def _run_episode(self, env: gymnasium.Env, seed: int, options: dict | None, action_repeat: int) -> Episode:
        GlobalRandomState().seed(seed)
        episode, (obs, _) = Episode(seed), env.reset(seed=seed, options=options)
        if self.on_episode_start is not None:
            self.on_episode_start()
        while True:
            action = _convert_action(self.act(obs), env.action_space)
            for _ in range(action_repeat):
                obs, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
                episode.total_reward += float(reward)
                episode.record_info(info)
                if terminated or truncated:
                    return episode


def _convert_action(action: Any, space: gymnasium.Space) -> Any:
    """Return `action` with the type of `space`. A `Box` action is clipped to the bounds.

    Raises:
        UsageError: If `action` has the wrong shape, is NaN, or is not one of the choices of a discrete `space`.
    """
    converted = action
    with suppress(TypeError, ValueError):
        if isinstance(space, gymnasium.spaces.Box):
            array = np.asarray(action)
            converted = array.clip(space.low, space.high).astype(space.dtype) if array.shape == space.shape else array
        elif isinstance(space, gymnasium.spaces.Discrete):
            converted = np.asarray(action).item()
        if space.contains(converted):
            return converted
    raise UsageError(f"The policy must return one action of {space}, got {action!r:.200}.")
