"""Hosts, which own environment instances and execute requests on them."""

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from lightning_rl.envs.action_repeat import ActionRepeatEnv, Episode
from lightning_rl.envs.base import Observation
from lightning_rl.envs.global_state import CONSTRUCTOR_SEED, GlobalRandomState, suspend_agent_state
from lightning_rl.spaces import StepResult

PendingResults = Callable[[], list[Any]]  # call it once, to wait for the results of a request


class EnvStep(NamedTuple):
    """The outcome of one agent step, the observation after it, and the episode's record if the step ended it."""

    result: StepResult
    obs: Observation
    completed_episode: Episode | None


class Host(Protocol):
    """Executes the methods of a `LocalHost`, in this process or in another one."""

    def submit(self, method_name: str, argument_lists: Sequence[tuple]) -> PendingResults:
        """Request one call of the `LocalHost` method `method_name` for each element of `argument_lists`."""

    def close(self) -> None:
        """Close all instances."""


class LocalHost:
    """Owns environment instances in this process. Each has an `instance_id`, which the caller chooses.

    An instance of a user's environment has its own state of the global generators, which each episode's seed
    initializes, and runs outside the agent's autocast and `no_grad`.
    """

    def __init__(self) -> None:
        self._instances: dict[int, ActionRepeatEnv] = {}
        self._random_states: dict[int, GlobalRandomState] = {}  # for the instances of users' environments
        self._agent_random_state = GlobalRandomState()

    def submit(self, method_name: str, argument_lists: Sequence[tuple]) -> PendingResults:
        """Defer the calls until their results are read, so that an exception surfaces where a worker's would."""
        return functools.partial(self.execute, method_name, argument_lists)

    def execute(self, method_name: str, argument_lists: Sequence[tuple]) -> list[Any]:
        """Call the method `method_name` for each of `argument_lists`, which start with ids of one environment."""
        method = getattr(self, method_name)
        if argument_lists[0][0] not in self._random_states:
            return [method(*arguments) for arguments in argument_lists]
        results = []
        with suspend_agent_state(self._agent_random_state):
            for arguments in argument_lists:
                random_state = self._random_states[arguments[0]]
                random_state.restore()
                results.append(method(*arguments))
                random_state.save()
        return results

    def open_instance(self, instance_id: int, make_instance: Callable[[], ActionRepeatEnv], is_builtin: bool) -> None:
        """Create an instance with `make_instance`. `is_builtin` is the result of `is_builtin_env`."""
        if is_builtin:
            self._instances[instance_id] = make_instance()
            return
        random_state = GlobalRandomState()
        with suspend_agent_state(self._agent_random_state):
            random_state.seed(CONSTRUCTOR_SEED)
            self._instances[instance_id] = make_instance()
            random_state.save()
        self._random_states[instance_id] = random_state

    def reset_instance(self, instance_id: int, seed: int, episode_index: int, keys: Collection[str]) -> Observation:
        """Start an episode, and return the `keys` of its first observation."""
        env = self._instances[instance_id]
        if instance_id in self._random_states:
            self._random_states[instance_id].seed(seed)
        env.reset(seed, episode_index)
        return env.observe(keys)

    def step_instance(self, instance_id: int, action: np.ndarray, keys: Collection[str]) -> EnvStep:
        """Make one agent step with `action`, and observe `keys`."""
        env = self._instances[instance_id]
        result = env.step(action)
        return EnvStep(result, env.observe(keys), env.episode if result.done else None)

    def query_instance(self, instance_id: int, function: Callable[[ActionRepeatEnv], Any]) -> Any:
        """Return the result of `function` for the instance."""
        return function(self._instances[instance_id])

    def close_instance(self, instance_id: int) -> None:
        """Close the instance if it is open."""
        self._random_states.pop(instance_id, None)
        if (env := self._instances.pop(instance_id, None)) is not None:
            env.close()

    def close(self) -> None:
        """Close all instances."""
        with contextlib.ExitStack() as stack:  # an exception from one instance leaves no other open
            for instance_id in self._instances:
                stack.callback(self.execute, "close_instance", [(instance_id,)])
