"""Start or resume a run, train it and finalize it."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Collection, Mapping
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.loggers.logger import DummyLogger
from rich.console import Console

from lightning_rl.callbacks.checkpoint import CheckpointWriter
from lightning_rl.callbacks.progress_bar import ProgressBar, format_duration
from lightning_rl.config import Config, normalize_key, resolve_stored_config
from lightning_rl.config.env_settings import get_setting_name, is_replaceable
from lightning_rl.errors import SignalInterrupt, UsageError
from lightning_rl.runtime.egl_devices import select_egl_device
from lightning_rl.runtime.process import use_torch_threads
from lightning_rl.runtime.signals import defer_time_limit_handlers
from lightning_rl.settings import Scope
from lightning_rl.storage.checkpoint import Checkpoint, read_run_checkpoint
from lightning_rl.storage.records import RunRecord, RunSummary, TrainingResult
from lightning_rl.storage.results import cancel_extension, find_resume_checkpoint
from lightning_rl.storage.run_directory import RunDirectory, ensure_writable_run_directory
from lightning_rl.tracking.result_tags import append_resumed_value
from lightning_rl.training.builder import TrainingComponents, build_components
from lightning_rl.training.checks import estimate_replay_bytes
from lightning_rl.training.description import describe_policy
from lightning_rl.training.devices import RankInfo, get_rank_info, make_trainer, resolve_devices
from lightning_rl.training.extensions import (
    NO_EXTENSIONS,
    TrainerExtensions,
    check_logger_packages,
    log_scores,
    make_loggers,
    set_checkpoint_directory,
)
from lightning_rl.training.finalization import finalize_run
from lightning_rl.training.run_state import make_checkpoint, restore_rank_state
from lightning_rl.training.strategy import UnwrappedDDPStrategy
from lightning_rl.training.time_estimate import estimate_iteration_seconds
from lightning_rl.training.tracked_run import TrackedRun, track_run

_STOP_CONDITIONS = ("frames", "reward_threshold")  # a resume that sets one continues a run that stopped early


def train_run(
    config: Config,
    console: Console | None = None,
    tags: Mapping[str, str] | None = None,
    extensions: TrainerExtensions = NO_EXTENSIONS,
) -> TrainingResult | None:
    """Train and evaluate a new run.

    Args:
        config: The run's config.
        console: The console for progress output, or None for no such output.
        tags: Additional MLflow tags.
        extensions: Additional callbacks and loggers.

    Returns:
        The result on rank 0, and None on other ranks.

    Raises:
        SignalInterrupt: One of `STOP_SIGNALS` stopped the run.
    """
    config = resolve_devices(extensions.adapt_config(config))
    record = RunRecord(
        created=time.time(), schedule_frames=config.run.frames, config=config.to_dict(), tags=dict(tags or {})
    )
    return _execute_run(config, record, None, console, extensions)


def resume_run(
    directory: RunDirectory,
    overrides: Mapping[str, Any],
    console: Console | None = None,
    extensions: TrainerExtensions = NO_EXTENSIONS,
) -> TrainingResult | None:
    """Resume a run from its checkpoint, or from the first frame if it has none.

    Args:
        directory: The run's directory. A checkpoint outside a run directory is copied, and resumes as a new run.
        overrides: New values for settings whose scope includes `Scope.RESUME`.
        console: The console for progress output, or None for no such output.
        extensions: Additional callbacks and loggers. A callback receives the state that the checkpoint has for it.

    Returns:
        The result on rank 0, and None on other ranks.

    Raises:
        SignalInterrupt: One of `STOP_SIGNALS` stopped the run.
    """
    overrides = {normalize_key(key): value for key, value in overrides.items()}
    directory = ensure_writable_run_directory(directory, overrides)
    record = directory.read_record_for_resume()
    previous_config, config = resolve_stored_config(record.config), resolve_stored_config(record.config, overrides)
    _check_resume_overrides(previous_config, config, overrides)
    config = config.replace_explicit_names(config.find_differences(previous_config))
    if config.run.frames < record.schedule_frames:
        raise UsageError(
            f"frames can only increase on resume: got frames={config.run.frames}, but the run started with "
            f"frames={record.schedule_frames}."
        )
    config = resolve_devices(extensions.adapt_config(config))
    return _execute_run(config, record, directory, console, extensions, overrides.keys())


def print_run_header(
    console: Console, components: TrainingComponents, world_size: int, estimated_seconds: float
) -> None:
    """Print a run's remaining frames, estimated duration, devices, replay buffer size and asset tags to `console`."""
    run, dataset = components.config.run, components.stream
    preset = "the CPU default" if run.preset == "default" else f"preset={run.preset}"
    hardware = f"{world_size} x {run.accelerator}, threads={run.threads}, {run.precision}"
    hardware += f", num_workers={components.pool.worker_count}"
    console.print(
        f"{run.algo} on {run.env} with {preset}: {run.frames - dataset.frames:,} frames in about "
        f"{format_duration(estimated_seconds)} ({hardware}; replay buffer up to "
        f"{estimate_replay_bytes(dataset) / 1e9:.1f} GB)"
    )
    console.print(*describe_policy(components.method), sep="\n")
    for name, description in components.asset_tags.items():
        console.print(f"{name}: {description}")


def _check_resume_overrides(previous_config: Config, config: Config, overrides: Mapping[str, Any]) -> None:
    resumable_names, previous_values = previous_config.get_setting_names(Scope.RESUME), previous_config.to_dict()
    for name, value in config.to_dict().items():
        is_changed = name in map(get_setting_name, overrides) and value != previous_values.get(name)
        if is_changed and name not in resumable_names and not is_replaceable(name, previous_values[name], value):
            raise UsageError(
                f"{name} cannot change on resume: the run has {name}={previous_values.get(name)}, got {value}. "
                f"These settings can change: {', '.join(resumable_names)}."
            )


def _tag_changed_settings(record: RunRecord, checkpoint: Checkpoint | None, config: Config) -> RunRecord:
    """MLflow parameters are immutable, so a tag records each change that reports must not pool with other runs."""
    # A resume that only evaluates changes the record's config, but not the checkpoint's.
    trained_values, values = (checkpoint or record).config, config.to_dict()
    for name in config.get_setting_names(Scope.RESUME_TAGGED):
        record = append_resumed_value(record, name, trained_values.get(name, values[name]), values[name])
    return record


def _execute_run(
    config: Config,
    record: RunRecord,
    directory: RunDirectory | None,
    console: Console | None,
    extensions: TrainerExtensions,
    changed_names: Collection[str] = (),
) -> TrainingResult | None:
    check_logger_packages(config.run.loggers)
    rank = get_rank_info(config.run)
    with contextlib.ExitStack() as stack:
        stack.enter_context(defer_time_limit_handlers())
        stack.enter_context(use_torch_threads(config.run.threads or 1))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        if directory is not None and rank.global_rank == 0:
            stack.enter_context(directory.acquire_lock())
            cancel_extension(directory, config.run.frames)
        checkpoint = _read_resume_checkpoint(directory, config.run.frames)
        continues_training = checkpoint is not None and _has_new_stop_condition(checkpoint, config, changed_names)
        if rank.global_rank != 0 and checkpoint is not None and not _will_train(checkpoint, config, continues_training):
            return None  # before it reads a replay file, which rank 0 may be removing
        components = _load_components(config, record, directory, rank, checkpoint, continues_training)
        stack.callback(components.close)
        if rank.global_rank != 0:
            _fit_method(components, checkpoint, extensions)
            return None

        if not components.stream.schedule.is_finished:
            record = _tag_changed_settings(record, checkpoint, config)
        progress_callbacks = _make_progress_callbacks(components, rank, console)
        tracked_run = stack.enter_context(track_run(components, record, directory))
        if console is not None:
            console.print(f"Run {tracked_run.record.run}")
        set_checkpoint_directory(extensions.callbacks, tracked_run.directory.path)
        loggers = [*extensions.loggers, *make_loggers(config.run.loggers, tracked_run.directory.path)]
        extensions = TrainerExtensions([*extensions.callbacks, *progress_callbacks], loggers)
        summary = _train_remaining_frames(components, tracked_run, checkpoint, extensions)
        components.method.to(rank.device)  # `Trainer.fit` moves the method to the CPU on exit
        result = finalize_run(components, summary, tracked_run)
        log_scores(loggers, result.scores, result.frames)
        return result


def _read_resume_checkpoint(directory: RunDirectory | None, frames: int) -> Checkpoint | None:
    if directory is None or not directory.checkpoint_path.exists():
        return None
    return read_run_checkpoint(find_resume_checkpoint(directory, frames))[0]


def _has_new_stop_condition(checkpoint: Checkpoint, config: Config, changed_names: Collection[str]) -> bool:
    # The values differ without a change if an earlier resume was killed before its first checkpoint.
    return any(
        name in changed_names or checkpoint.config[name] != getattr(config.run, name) for name in _STOP_CONDITIONS
    )


def _will_train(checkpoint: Checkpoint, config: Config, continues_training: bool) -> bool:
    return checkpoint.summary.frames < config.run.frames and (continues_training or not checkpoint.stopped_early)


def _load_components(
    config: Config,
    record: RunRecord,
    directory: RunDirectory | None,
    rank: RankInfo,
    checkpoint: Checkpoint | None,
    continues_training: bool,
) -> TrainingComponents:
    """Build this rank's components, restored from `checkpoint` and the replay files in `directory` if there is one."""
    if config.run.accelerator == "cuda":
        torch.cuda.set_device(rank.device)
        select_egl_device(rank.device.index)
    if directory is None or checkpoint is None:
        return build_components(config, rank.global_rank, record.schedule_frames)
    # A migrated checkpoint determines these settings, which the run's record cannot.
    config = config.replace_run(**{name: checkpoint.config[name] for name in ("image_layout", "integer_actions")})
    will_train = _will_train(checkpoint, config, continues_training)
    components = build_components(config, rank.global_rank, record.schedule_frames, checkpoint, will_train)
    try:
        restore_rank_state(components, checkpoint, directory, rank.global_rank, continues_training)
    except BaseException:
        components.close()
        raise
    return components


def _make_progress_callbacks(components: TrainingComponents, rank: RankInfo, console: Console | None) -> list[Callback]:
    """Estimate the duration, print the header and return a progress bar, unless there is no console or no training."""
    if console is None or components.stream.schedule.is_finished:
        return []
    iteration_seconds = estimate_iteration_seconds(components, rank.device)
    progress_bar = ProgressBar(components.method, components.stream, console, iteration_seconds)
    print_run_header(console, components, rank.world_size, progress_bar.estimate_remaining_seconds())
    return [progress_bar]


def _train_remaining_frames(
    components: TrainingComponents,
    tracked_run: TrackedRun,
    checkpoint: Checkpoint | None,
    extensions: TrainerExtensions,
) -> RunSummary:
    """Train on rank 0 from `checkpoint` to the end of the budget, and return the final checkpoint's summary."""
    if checkpoint is not None:
        tracked_run.logger.metric_points += checkpoint.metric_points
        if components.stream.schedule.is_finished:
            if not components.config.run.keep_replay:
                tracked_run.directory.remove_replay_files(retained_names=[])
            # The id differs from the stored one if the run was copied or is missing from MLflow.
            return dataclasses.replace(checkpoint.summary, run=tracked_run.logger.run_id)
    checkpoint_writer = _fit_method(components, checkpoint, extensions, tracked_run)
    # Only rank 0 raises: Lightning kills rank 0 during its cleanup if another rank exits with an error.
    if checkpoint_writer.stop_signal:
        raise SignalInterrupt(checkpoint_writer.stop_signal)
    assert checkpoint_writer.summary is not None
    return checkpoint_writer.summary


def _fit_method(
    components: TrainingComponents,
    checkpoint: Checkpoint | None,
    extensions: TrainerExtensions,
    tracked_run: TrackedRun | None = None,
) -> CheckpointWriter:
    """Run `Trainer.fit` with a checkpoint writer, and return that writer. Only rank 0 passes `tracked_run`."""
    run, method, dataset = components.config.run, components.method, components.stream
    directory, checkpoint_factory, loggers = None, None, list(extensions.loggers)
    if tracked_run is not None:
        directory, loggers = tracked_run.directory, [*loggers, tracked_run.logger]
        start_time = time.perf_counter() - (0.0 if checkpoint is None else checkpoint.summary.train_seconds)
        checkpoint_factory = functools.partial(make_checkpoint, components, tracked_run, start_time)
    else:
        loggers.append(DummyLogger())  # `LearningRateMonitor` and `DeviceStatsMonitor` require a logger on every rank
    writer = CheckpointWriter(
        method,
        dataset,
        directory,
        checkpoint_factory,
        run.checkpoint_seconds,
        run.keep_replay,
        components.pool,
        checkpoint,
    )
    trainer = make_trainer(run, [*components.callbacks, *extensions.callbacks, writer], loggers)
    with components.pool.defer_failures():
        trainer.fit(method, dataset)
    if isinstance(trainer.strategy, UnwrappedDDPStrategy):
        trainer.strategy.close_process_group()
    return writer
