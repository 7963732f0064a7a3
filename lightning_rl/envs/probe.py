"""Short trials on temporary instances, which show how a user's environment can be run."""

import contextlib
import hashlib
import statistics
import time
from typing import NamedTuple

import numpy as np

from lightning_rl.envs.base import Observation
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.registry import EnvConfig
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.envs.worker_host import WorkerError
from lightning_rl.errors import UsageError

TRAJECTORY_STEP_COUNT = 8
_SEED, _OTHER_SEED = 1, 1001


class Trial(NamedTuple):
    """The outcome of applying the same seeds and actions twice to one new instance.

    Attributes:
        trajectories: For each pass, the rewards, flags and observation digests, and the type of any exception.
        step_seconds: The median duration of an agent step.
    """

    trajectories: tuple[list[object], list[object]]
    step_seconds: float

    @property
    def is_repeatable(self) -> bool:
        """Whether the second pass equals the first."""
        return self.trajectories[0] == self.trajectories[1]


def run_trial(config: EnvConfig, pool: HostPool, with_other_instance: bool = False) -> Trial:
    """Create an instance, step it, and close it.

    Args:
        config: The environment's settings.
        pool: The hosts of the instances.
        with_other_instance: Whether a second instance is created and stepped during the first pass, and then closed.
    """
    durations: list[float] = []
    with contextlib.closing(VectorEnv(config, 1, pool)) as envs:
        trajectories = (
            _record_trajectory(envs, durations, with_other_instance),
            _record_trajectory(envs, durations, False),
        )
    return Trial(trajectories, statistics.median(durations or [0.0]))


def detect_shared_state(config: EnvConfig, pool: HostPool, reference: Trial) -> bool:
    """Return whether a second instance in `pool` cannot be created, or changes what the first one returns.

    Args:
        config: The environment's settings.
        pool: The hosts of the instances.
        reference: A trial of a single instance.
    """
    concurrent_trial = run_trial(config, pool, with_other_instance=True)
    if concurrent_trial.trajectories == reference.trajectories:
        return False
    if concurrent_trial.trajectories[0] == [_SecondInstanceError.__name__]:
        return True
    # The difference is due to the second instance only if each kind of trial repeats.
    return (
        run_trial(config, pool, with_other_instance=True).trajectories == concurrent_trial.trajectories
        and run_trial(config, pool).trajectories == reference.trajectories
    )


class _SecondInstanceError(Exception):
    """A second instance could not be created."""


def _record_trajectory(envs: VectorEnv, durations: list[float], with_other_instance: bool) -> list[object]:
    trajectory: list[object] = []
    keys, spaces, rng = tuple(envs.spaces.shapes), envs.spaces, np.random.default_rng(0)
    try:
        with contextlib.ExitStack() as stack:
            other_envs = _start_other_instance(envs, stack) if with_other_instance else None
            trajectory.append(_hash_observation(envs.reset([0], [_SEED], keys)[0]))
            for step_index in range(1, TRAJECTORY_STEP_COUNT + 1):
                action = (
                    rng.integers(spaces.action_size)
                    if spaces.discrete
                    else rng.uniform(-1, 1, spaces.action_size).astype(np.float32)
                )
                if other_envs and other_envs.start_step([0], [action], ())()[0].result.done:
                    other_envs.reset([0], [_OTHER_SEED + step_index], ())
                start_time = time.perf_counter()
                (step,) = envs.start_step([0], [action], keys)()
                durations.append(time.perf_counter() - start_time)
                trajectory += [step.result, _hash_observation(step.obs)]
                if step.result.done:
                    trajectory.append(_hash_observation(envs.reset([0], [_SEED + step_index], keys)[0]))
    except (UsageError, WorkerError):
        raise
    except Exception as error:  # if it is not due to the other instance, training reports it with a run to resume
        trajectory.append(type(error).__name__)
    return trajectory


def _start_other_instance(envs: VectorEnv, stack: contextlib.ExitStack) -> VectorEnv:
    try:
        other_envs = stack.enter_context(contextlib.closing(VectorEnv(envs.config, 1, envs.pool)))
    except Exception as error:
        raise _SecondInstanceError from error
    other_envs.reset([0], [_OTHER_SEED], ())
    return other_envs


def _hash_observation(obs: Observation) -> bytes:
    return hashlib.sha256(b"".join(values.tobytes() for values in obs.values())).digest()
