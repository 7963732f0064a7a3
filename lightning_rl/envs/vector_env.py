"""Several instances of one environment, which give the same results in this process and in worker processes."""

import contextlib
import functools
import logging
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from lightning_rl.envs.action_repeat import ActionRepeatEnv, Episode
from lightning_rl.envs.base import Observation
from lightning_rl.envs.factory import EnvFactory, is_builtin_env, is_rendered_with_opengl
from lightning_rl.envs.host import EnvStep, Host, PendingResults
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.registry import EnvConfig
from lightning_rl.envs.worker_host import WorkerError
from lightning_rl.runtime.opengl import load_opengl
from lightning_rl.spaces import Spaces

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class _Instance:
    """An instance's location, and what is needed to replay its current episode in a new instance."""

    instance_id: int
    host: Host
    seed: int = 0
    episode_index: int = 0
    actions: list[Any] = field(default_factory=list)
    obs: Observation | None = None  # None outside an episode


class VectorEnv:
    """Resets and steps instances of one environment. No instance is reset automatically.

    Args:
        config: The environment's settings.
        env_count: The initial number of instances, at least 1.
        pool: The hosts of the instances. If None, they are in this process.
        render: As in `make_env`.

    Raises:
        UsageError: If the environment cannot be created. The instances that were created are closed.
    """

    def __init__(self, config: EnvConfig, env_count: int, pool: HostPool | None = None, render: bool = False) -> None:
        self.config, self.pool = config, pool or HostPool()
        self._open_arguments = EnvFactory(config, render), is_builtin_env(config)
        self._instances: list[_Instance] = []
        if (self.pool.worker_count or self.pool.isolation == "process") and is_rendered_with_opengl(config):
            load_opengl()  # once here, instead of once in each worker
        self.ensure_env_count(env_count)
        self.spaces: Spaces = self.query_instance(0, operator.attrgetter("spaces"))

    def __len__(self) -> int:
        return len(self._instances)

    @property
    def name(self) -> str:
        """The environment's name."""
        return self.config.name

    @property
    def action_repeat(self) -> int:
        """Frames in one agent step."""
        return self.config.action_repeat

    def ensure_env_count(self, env_count: int) -> None:
        """Create instances until there are at least `env_count`. On an exception, all instances are closed."""
        try:
            pending = []
            while len(self) < env_count:
                instance_id = self.pool.allocate_instance_id()
                self._instances.append(_Instance(instance_id, self.pool.get_host(instance_id)))
                pending.append(self._submit("open_instance", self._instances[-1:], [self._open_arguments]))
            for wait_for_results in pending:
                wait_for_results()
        except Exception:
            self.close()
            raise

    def get_episode_history(self, index: int) -> tuple[int, list[Any]]:
        """Return the seed and the actions of instance `index`'s episode, which determine a seeded simulator's state."""
        instance = self._instances[index]
        return instance.seed, instance.actions

    def get_first_success_step(self, index: int) -> int | None:
        """Return `Episode.first_success_step` of the current episode of instance `index`."""
        return self.query_instance(index, operator.attrgetter("episode.first_success_step"))

    def reset(
        self, indices: Sequence[int], seeds: Sequence[int], keys: Collection[str], episode_indices: Iterable[int] = ()
    ) -> list[Observation]:
        """Start an episode in each of the instances at `indices`.

        Args:
            indices: The instances to reset.
            seeds: The seed of each episode.
            keys: The observation keys to compute.
            episode_indices: The index of each episode within an evaluation; by default, 0.

        Returns:
            The first observation of each episode.
        """
        instances = [self._instances[index] for index in indices]
        reset_arguments = list(zip(seeds, list(episode_indices) or [0] * len(seeds), strict=True))
        for instance, arguments in zip(instances, reset_arguments, strict=True):
            (instance.seed, instance.episode_index), instance.actions, instance.obs = arguments, [], None
        observations = self._submit(
            "reset_instance", instances, [(*arguments, keys) for arguments in reset_arguments]
        )()
        for instance, obs in zip(instances, observations, strict=True):
            instance.obs = obs
        return observations

    def start_step(
        self, indices: Sequence[int], actions: Iterable[Any], keys: Collection[str]
    ) -> Callable[[], list[EnvStep]]:
        """Start one agent step in each of the instances at `indices`. Workers make it while the caller continues.

        Args:
            indices: The instances to step.
            actions: A method's action for each of them. The caller must not modify them afterwards.
            keys: The observation keys to compute after the step.

        Returns:
            A function that waits for the outcome of each step. Call it once, before any other use of these instances.
        """
        instances, argument_lists = (
            [self._instances[index] for index in indices],
            [(action, keys) for action in actions],
        )
        wait_for_results = self._submit("step_instance", instances, argument_lists)

        def finish_step() -> list[EnvStep]:
            steps = wait_for_results()
            for instance, (action, _), step in zip(instances, argument_lists, steps, strict=True):
                instance.actions.append(action)
                instance.obs = step.obs if step.completed_episode is None else None
            return steps

        return finish_step

    def replay_episode(
        self, index: int, seed: int, actions: Iterable[Any], episode_index: int = 0, keys: Collection[str] = ()
    ) -> Episode | None:
        """Reset instance `index` with `seed` and `episode_index`, and apply `actions`, observing only `keys`.

        Returns:
            The episode's record if it ended, in which case any remaining actions are not applied.
        """
        self.reset([index], [seed], keys, [episode_index])
        for action in actions:
            if (episode := self.start_step([index], [action], keys)()[0].completed_episode) is not None:
                return episode
        return None

    def observe(self, index: int, keys: Collection[str]) -> Observation:
        """Return the `keys` of the current observation of instance `index`."""
        obs = self._instances[index].obs or {}
        if obs.keys() >= set(keys):
            return {key: obs[key] for key in keys}
        return self.query_instance(index, operator.methodcaller("observe", keys))

    def query_instance(self, index: int, function: Callable[[ActionRepeatEnv], T]) -> T:
        """Return the result of `function` for instance `index`. It runs in that instance's process."""
        return self._submit("query_instance", [self._instances[index]], [(function,)])()[0]

    def call_simulator(self, method_name: str, *arguments: Any) -> Any:
        """Call the method `method_name` of the first instance's `LazyRenderEnv` with `arguments`."""
        return self.query_instance(0, functools.partial(_call_simulator, method_name, arguments))

    def close(self) -> None:
        """Close all instances. The pool stays open."""
        instances, self._instances = self._instances, []
        with contextlib.ExitStack() as stack:
            for instance in instances:
                stack.callback(self.pool.close_instance, instance.host, instance.instance_id)

    def _submit(self, method_name: str, instances: list[_Instance], argument_lists: list[tuple]) -> PendingResults:
        """Send one request to each host, and return a function that merges the results in the order of `instances`."""
        if self.pool.isolation == "exclusive":
            (exclusive_instance,) = instances
            self._acquire_instance(exclusive_instance, must_restore=method_name != "open_instance")
        calls_by_host: dict[Host, dict[int, tuple]] = {}
        for index, (instance, arguments) in enumerate(zip(instances, argument_lists, strict=True)):
            calls_by_host.setdefault(instance.host, {})[index] = (instance.instance_id, *arguments)
        requests = [(calls, host.submit(method_name, list(calls.values()))) for host, calls in calls_by_host.items()]

        def merge_results() -> list[Any]:
            results: list[Any] = [None] * len(instances)
            for calls, wait_for_results in requests:
                try:
                    host_results = wait_for_results()
                except WorkerError as error:
                    failed_instances = [instances[index] for index in calls]
                    host_results = self._retry_request(error, method_name, failed_instances, calls.values())
                for index, result in zip(calls, host_results, strict=True):
                    results[index] = result
            return results

        return merge_results

    def _acquire_instance(self, instance: _Instance, must_restore: bool) -> None:
        """Make `instance` the only open one. If evaluation has closed it, its episode is replayed."""
        was_closed = self.pool.acquire_exclusive_access(instance.host, instance.instance_id)
        if was_closed and must_restore and not self._recreate_instance(instance):
            logger.warning(
                "%s did not reproduce the episode that an evaluation interrupted, so one stored transition is wrong. "
                "With validations=0, only the end of a phase interrupts an episode.",
                self.name,
            )

    def _retry_request(
        self, error: WorkerError, method_name: str, instances: list[_Instance], argument_lists: Iterable[tuple]
    ) -> list[Any]:
        """Repeat a failed worker's request in a new worker, or raise `error` if that would not give the same result."""
        if not self.pool.defers_failures or method_name == "open_instance":
            raise error
        self.pool.failure = self.pool.failure or error
        with contextlib.suppress(Exception):  # `error` is the cause to report
            if all(map(self._recreate_instance, instances)):
                return instances[0].host.submit(method_name, list(argument_lists))()
        raise error

    def _recreate_instance(self, instance: _Instance) -> bool:
        """Create `instance` again and replay its episode. Return whether that reproduced its last observation."""
        instance.host = self.pool.get_host(instance.instance_id)

        def call_host(method_name: str, *arguments: Any) -> Any:
            return instance.host.submit(method_name, [(instance.instance_id, *arguments)])()[0]

        call_host("open_instance", *self._open_arguments)
        if instance.obs is None:
            return True
        keys = tuple(instance.obs)
        obs = call_host("reset_instance", instance.seed, instance.episode_index, keys)
        for action in instance.actions:
            result, obs, _ = call_host("step_instance", action, keys)
            if result.done:
                call_host("reset_instance", instance.seed, instance.episode_index, ())  # it must accept a step
                return False
        return all(np.array_equal(obs[key], instance.obs[key]) for key in keys)


def _call_simulator(method_name: str, arguments: tuple, env: ActionRepeatEnv) -> Any:
    return getattr(env.simulator, method_name)(*arguments)
