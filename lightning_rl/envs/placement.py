"""Choose the processes that host an environment's instances: how many workers, and how instances are isolated."""

import contextlib
import logging
from dataclasses import dataclass

from lightning_rl.envs.factory import is_builtin_env
from lightning_rl.envs.pool import DEFAULT_WORKER_TIMEOUT_SECONDS, HostPool, Isolation
from lightning_rl.envs.probe import Trial, detect_shared_state, run_trial
from lightning_rl.envs.registry import EnvConfig, get_env_family
from lightning_rl.errors import UsageError

logger = logging.getLogger(__name__)

MIN_RENDERED_STEPS = 2000  # below this count of agent steps, starting workers takes more time than they save
MIN_SLOW_STEP_SECONDS = 0.001  # a request to a worker takes about a tenth of this
MIN_SLOW_TOTAL_SECONDS = 10.0
MAX_EVALUATION_WORKERS = 5  # the size of an evaluation batch of images


@dataclass(frozen=True)
class PlacementRequest:
    """The settings and resources from which `make_host_pool` chooses.

    Attributes:
        frames: The approximate number of frames that will be stepped.
        env_count: The number of training environments.
        default_worker_count: The number of workers if `num_workers` is None and the environment is slow.
        num_workers: The setting of that name.
        isolation: The setting `env_isolation`.
        timeout_seconds: The setting `worker_timeout_seconds`.
    """

    frames: int = 0
    env_count: int = 1
    default_worker_count: int = 0
    num_workers: int | None = None
    isolation: Isolation = "auto"
    timeout_seconds: float = DEFAULT_WORKER_TIMEOUT_SECONDS


def is_rendering_slow(config: EnvConfig, frames: int) -> bool:
    """Return whether `config` renders its observations, and `frames` is enough to amortize worker startup."""
    renders = config.observation == "pixels" or (config.observation == "auto" and get_env_family(config.name) != "gym")
    return renders and frames // config.action_repeat >= MIN_RENDERED_STEPS


def choose_worker_count(core_count: int, reserved_core_count: int, env_count: int = 1) -> int:
    """Return the number of workers for a slow environment.

    Args:
        core_count: The cores that this process and its workers may use.
        reserved_core_count: The cores that this process uses while the workers step.
        env_count: The number of training environments.
    """
    if core_count == 1:
        return 0
    return max(0, min(core_count - reserved_core_count, max(env_count, MAX_EVALUATION_WORKERS)))


def make_host_pool(config: EnvConfig, request: PlacementRequest) -> HostPool:
    """Return the pool for the environment `config` under `request`. A user's environment is probed first.

    Raises:
        UsageError: The environment cannot be created, or can be open only once and `request.env_count` exceeds 1.
    """
    worker_count, isolation, is_repeatable = request.num_workers, request.isolation, True
    is_slow = is_rendering_slow(config, request.frames)
    if isolation == "auto" and not is_builtin_env(config):
        with contextlib.closing(HostPool(min(worker_count or 0, 1), request.timeout_seconds)) as pool:
            trial = run_trial(config, pool)
            is_repeatable, has_shared_state = trial.is_repeatable, detect_shared_state(config, pool, trial)
        if has_shared_state:
            isolation = _choose_isolation(config, request)
        elif worker_count is None and request.default_worker_count:
            is_slow = _is_trial_slow(config, request, trial) and _is_reproduced_in_worker(config, request, trial)
    if isolation == "exclusive" and request.env_count > 1:
        raise UsageError(
            f"Only one instance of env={config.name} can be open at a time (env_isolation=exclusive): its instances "
            f"share a simulator or another resource. Set num_envs=1, got num_envs={request.env_count}."
        )
    if worker_count is None:
        worker_count = request.default_worker_count if is_slow else 0
    return HostPool(worker_count, request.timeout_seconds, isolation, is_repeatable)


def select_variant_pool(config: EnvConfig, pool: HostPool, num_workers: int | None) -> HostPool:
    """Return the pool in which to evaluate a mode. A variant is probed, and gets its own pool if it needs isolation.

    Args:
        config: The mode's environment. It is a variant if it has `changes`.
        pool: The pool of the run's environment. Closing it also closes the result.
        num_workers: The setting of that name.
    """
    if not config.changes or pool.isolation != "auto":
        return pool
    request = PlacementRequest(num_workers=num_workers, timeout_seconds=pool.timeout_seconds)
    variant_pool = make_host_pool(config, request)
    if variant_pool.isolation == "auto" and variant_pool.is_repeatable == pool.is_repeatable:
        return pool
    pool.variant_pools.append(variant_pool)
    return variant_pool


def _choose_isolation(config: EnvConfig, request: PlacementRequest) -> Isolation:
    isolation: Isolation = "exclusive"
    with (
        contextlib.closing(HostPool(0, request.timeout_seconds, "process")) as pool,
        contextlib.suppress(UsageError),  # the environment cannot be sent to a worker
    ):
        if not detect_shared_state(config, pool, run_trial(config, pool)):
            isolation = "process"
    logger.warning(
        "Instances of env=%s share state or cannot coexist in one process, so env_isolation=%s is used.",
        config.name,
        isolation,
    )
    return isolation


def _is_trial_slow(config: EnvConfig, request: PlacementRequest, trial: Trial) -> bool:
    total_seconds = trial.step_seconds * request.frames / config.action_repeat
    return trial.step_seconds >= MIN_SLOW_STEP_SECONDS and total_seconds >= MIN_SLOW_TOTAL_SECONDS


def _is_reproduced_in_worker(config: EnvConfig, request: PlacementRequest, trial: Trial) -> bool:
    """A worker imports modules anew, so it lacks any change that the user's program has made to them."""
    with contextlib.closing(HostPool(1, request.timeout_seconds)) as pool:
        try:
            return run_trial(config, pool).trajectories == trial.trajectories
        except Exception:  # the environment works in this process, which is then the default
            return False
