"""The Python API. Its keyword arguments are the settings of the command line."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import Logger
from rich.console import Console

from lightning_rl.config import find_ineffective_settings, make_unknown_setting_error, resolve_config
from lightning_rl.config.env_settings import get_setting_name
from lightning_rl.envs.registered_env import get_benchmark_action_repeat
from lightning_rl.errors import UsageError, check_positive_integer
from lightning_rl.evaluation.evaluator import Scores
from lightning_rl.evaluation.external_policy import ExternalPolicy
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds
from lightning_rl.export.trained_policy import TrainedPolicy
from lightning_rl.storage.records import TrainingResult
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.training.builder import TrainingComponents, build_components
from lightning_rl.training.devices import resolve_devices
from lightning_rl.training.extensions import make_extensions
from lightning_rl.training.runner import resume_run, train_run

_POLICY_EVALUATION_SETTINGS = (
    *("modes", "episodes", "seed", "env_kwargs", "wrappers", "env_variants", "observation", "camera"),
    *("action_repeat", "episode_frames", "image_size", "videos", "stock_renderer", "uint32_seeds", "proprioception"),
)


def train(
    *,
    callbacks: Callback | Iterable[Callback] | None = None,
    logger: Logger | Iterable[Logger] | None = None,
    progress: bool = True,
    **settings: Any,
) -> TrainingResult:
    """Train, track and evaluate one run. With several devices, ranks other than 0 exit when training ends.

    Args:
        callbacks: Additional Lightning callbacks. If one stops training, the run finishes and is evaluated.
        logger: One or several Lightning loggers, in addition to MLflow.
        progress: Whether to print progress to standard error.
        **settings: The run's settings, such as `algo`, `env` and `frames`. `algo` can be a subclass of `Method`.

    Returns:
        The run's id, counters and test scores.
    """
    config, extensions = resolve_config(settings), make_extensions(callbacks, logger)
    return _exit_unless_rank_zero(train_run(config, _make_console(progress), extensions=extensions))


def resume(
    run_name: str | Path,
    /,
    *,
    callbacks: Callback | Iterable[Callback] | None = None,
    logger: Logger | Iterable[Logger] | None = None,
    progress: bool = True,
    **overrides: Any,
) -> TrainingResult:
    """Resume a stopped run, or extend a finished one with a larger `frames`.

    Args:
        run_name: A run's id or a unique prefix of it, the path of its directory or checkpoint, or "latest".
        callbacks: As for `train`. Each receives the state that the checkpoint has for it.
        logger: As for `train`.
        progress: Whether to print progress to standard error.
        **overrides: New values for the settings that can change on resume.

    Returns:
        The run's id, counters and test scores.
    """
    directory, extensions = find_run_directory(run_name), make_extensions(callbacks, logger)
    return _exit_unless_rank_zero(resume_run(directory, overrides, _make_console(progress), extensions))


def load(run_name: str | Path, /) -> TrainedPolicy:
    """Load a run's policy.

    Args:
        run_name: A run's id or a unique prefix of it, the path of its directory or checkpoint, or "latest".
    """
    return TrainedPolicy(run_name)


def evaluate(run_name: str | Path, /, *, video_directory: str | Path | None = None, **settings: Any) -> Scores:
    """Evaluate a run's policy on test episodes.

    Args:
        run_name: A run's id or a unique prefix of it, the path of its directory or checkpoint, or "latest".
        video_directory: If given, one video for each mode is written to this directory.
        **settings: Evaluation settings, such as `modes` and `episodes`.

    Returns:
        The scores of each mode.
    """
    return TrainedPolicy(run_name).evaluate(settings, None if video_directory is None else Path(video_directory))


def evaluate_policy(
    policy: Callable[[Any], Any],
    /,
    env: str | Callable[..., Any],
    *,
    frame_stack: int | None = None,
    privileged: bool = False,
    on_episode_start: Callable[[], object] | None = None,
    **settings: Any,
) -> Scores:
    """Evaluate any policy on the test episodes of a run with the same `seed`.

    Args:
        policy: Maps one observation to one action of the environment's action space. For a built-in task or with
            `observation="pixels"`, an observation is uint8 [3 * frame_stack, H, W], oldest frame first.
        env: The environment, as for `train`. A built-in task has the benchmark's action repeat by default.
        frame_stack: The number of consecutive rendered images in an observation; None for 3.
        privileged: Whether rendered images come in a dictionary of `pixels`, `state` and `mask`.
        on_episode_start: Called before each episode, for a policy that has state.
        **settings: `modes`, `episodes`, `seed`, and the settings of the environment.

    Returns:
        The scores of each mode.
    """
    if not callable(policy):
        raise UsageError(f"policy must be a function from an observation to an action, got {type(policy).__name__}.")
    if frame_stack is not None:
        check_positive_integer("frame_stack", frame_stack)
    for name in map(get_setting_name, settings):
        if name not in _POLICY_EVALUATION_SETTINGS:
            raise make_unknown_setting_error("setting for evaluate_policy", name, _POLICY_EVALUATION_SETTINGS)
    config = resolve_config({"algo": "sac", "env": env, **settings})  # a config requires a method
    if messages := find_ineffective_settings(config, config.explicit_names):
        raise UsageError(f"For env={config.run.env}, {' '.join(messages.values())}")
    run = config.run
    if "action_repeat" not in config.explicit_names:
        run = dataclasses.replace(run, action_repeat=get_benchmark_action_repeat(run.env))
    seeds = make_episode_seeds(run.seed, SeedPurpose.TEST, run.episodes, run.uint32_seeds)
    external_policy = ExternalPolicy(policy, on_episode_start, frame_stack, privileged)
    env_configs = {
        mode: dataclasses.replace(run.make_env_config(mode), rejects_running_statistics=True) for mode in run.modes
    }
    return {mode: external_policy.evaluate(env_config, seeds) for mode, env_config in env_configs.items()}


def build(**settings: Any) -> TrainingComponents:
    """Build a method, its dataset and their callbacks for your own `lightning.Trainer`. Seeds torch's generator.

    Args:
        **settings: The run's settings, as for `train`.
    """
    config = resolve_devices(resolve_config(settings))
    if config.run.loggers:
        raise UsageError(f"loggers={list(config.run.loggers)} applies to a stored run. Pass `logger=` to your Trainer.")
    if (config.run.devices, config.run.num_nodes) != (1, 1):
        raise UsageError(
            f"`build` supports one device, got devices={config.run.devices} num_nodes={config.run.num_nodes}. "
            "Pass them to `train` instead."
        )
    if config.run.execution == "auto":  # a trace would bypass hooks and modules that the user's callbacks install
        config = config.replace_run(execution="eager")
    return build_components(config)


def _make_console(progress: bool) -> Console | None:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True) if progress else None


def _exit_unless_rank_zero(result: TrainingResult | None) -> TrainingResult:
    if result is None:
        raise SystemExit(0)
    return result
