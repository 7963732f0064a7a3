"""Build a method, its dataset and their callbacks from a config."""

import enum
from dataclasses import dataclass, replace

import numpy as np
import torch
from lightning import Callback

from lightning_rl.callbacks.metrics_logger import MetricsLogger
from lightning_rl.callbacks.phase_switch import PhaseSwitch
from lightning_rl.callbacks.teacher_stopping import STOPPING_EPISODE_COUNT, TeacherStopping
from lightning_rl.callbacks.validation import Validation
from lightning_rl.config import Config, RunSettings, check_setting_effects, get_method_class, list_algos
from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.data.schedule import FrameBudget
from lightning_rl.envs.compatibility import check_policy_spaces
from lightning_rl.envs.placement import select_variant_pool
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.errors import UsageError
from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.evaluation.seeds import SeedPurpose, get_training_seed_limit, make_episode_seeds
from lightning_rl.export.restoration import restore_method
from lightning_rl.export.trained_policy import TrainedPolicy
from lightning_rl.methods.base import Method
from lightning_rl.nn.hooks import load_all_assets
from lightning_rl.nn.normalizers import ObservationStandardizer
from lightning_rl.runtime.process import disable_nvml_check
from lightning_rl.spaces import DEFAULT_FRAME_STACK, Spaces
from lightning_rl.storage.checkpoint import Checkpoint
from lightning_rl.training.checks import check_frame_budget, check_replay_memory
from lightning_rl.training.devices import count_rank_cores
from lightning_rl.training.gpu_defaults import uses_cuda_graphs_by_default
from lightning_rl.training.initialization import load_initial_weights
from lightning_rl.training.teachers import (
    add_controller,
    attach_stored_teacher,
    read_stored_teacher,
    validate_external_teacher,
)
from lightning_rl.training.workers import make_run_pool

MIN_UPDATES_FOR_TRACING = 1000  # below this count, tracing takes more time than it saves


class RandomStream(enum.IntEnum):
    """The independent random number streams that are derived from a run's seed."""

    INITIALIZATION = 0
    UPDATES = 1
    EXPERIENCE = 2


@dataclass
class TrainingComponents:
    """The objects that a Lightning Trainer needs for a complete run.

    `Trainer(callbacks=components.callbacks, max_epochs=1).fit(components.method, components.stream)` trains the method.

    Attributes:
        config: The run's config.
        method: The LightningModule.
        stream: The environment-backed dataset.
        validation: The callback that evaluates the policy and selects the final one.
        metrics_logger: The callback that logs training metrics.
        evaluators: The evaluator of each validation and test mode. Empty on ranks other than 0.
        asset_tags: Descriptions of the files that the method loaded, for the run's tags.
        pool: The hosts of all environments.
        teacher_stopping: The callback that ends teacher training, or None if every phase has a fixed length.
    """

    config: Config
    method: Method
    stream: EnvironmentDataset
    validation: Validation
    metrics_logger: MetricsLogger
    evaluators: dict[str, Evaluator]
    asset_tags: dict[str, str]
    pool: HostPool
    teacher_stopping: TeacherStopping | None = None

    @property
    def callbacks(self) -> list[Callback]:
        """The required callbacks, in call order. `PhaseSwitch` is last, because the others read the current phase."""
        stopping = [] if self.teacher_stopping is None else [self.teacher_stopping]
        return [self.metrics_logger, self.validation, *stopping, PhaseSwitch(self.method, self.stream)]

    def close(self) -> None:
        """Close the training and evaluation environments, and stop their workers."""
        self.pool.close()


def make_method(config: Config, spaces: Spaces) -> Method:
    """Create the method of `config` for `spaces`, with newly initialized weights and the configured execution mode.

    Raises:
        UsageError: The method does not support `spaces` or the `execution` setting.
    """
    run, method_class = config.run, get_method_class(config.run.algo)
    if not method_class.supports_spaces(spaces):
        compatible = ", ".join(algo for algo in list_algos() if get_method_class(algo).supports_spaces(spaces))
        lacks_pixels = "pixels" in method_class.required_observation_keys and "pixels" not in spaces.shapes
        hint = " Or set observation=pixels." if lacks_pixels and spaces.discrete == method_class.discrete else ""
        raise UsageError(
            f"{run.algo} does not support {run.env}, which {spaces.format_description()}. Use: {compatible}.{hint}"
        )
    method = method_class(spaces, config.method)
    method.set_hyperparameters(config.to_dict())
    _check_policy_inputs(method, run.algo)
    _check_standardization(method, run.algo)
    _configure_execution(method, run)
    return method


def build_components(
    config: Config,
    rank: int = 0,
    schedule_frames: int | None = None,
    checkpoint: Checkpoint | None = None,
    will_train: bool = True,
) -> TrainingComponents:
    """Build one rank's components, check that the run is feasible, and seed torch's generator for this rank.

    Args:
        config: A config that `resolve_devices` has resolved.
        rank: This process's global rank.
        schedule_frames: The frame count that phases and schedules span. Defaults to the `frames` setting.
        checkpoint: If given, the method and the callbacks are restored from it. The dataset is not.
        will_train: False if the run is only evaluated, which needs no replay buffer and no teacher.

    Raises:
        UsageError: The method, the environment, the frame budget or the memory requirement is invalid.
    """
    pool = make_run_pool(config.run, count_rank_cores(config.run.devices or 1))
    try:
        return _build_components_in_pool(config, pool, rank, schedule_frames, checkpoint, will_train)
    except BaseException:
        pool.close()
        raise


def _build_components_in_pool(
    config: Config,
    pool: HostPool,
    rank: int,
    schedule_frames: int | None,
    checkpoint: Checkpoint | None,
    will_train: bool,
) -> TrainingComponents:
    weight_source = None
    # Other ranks receive the weights of rank 0, and by then `latest` would name the new run.
    if config.run.init_checkpoint is not None and checkpoint is None and rank == 0:
        weight_source = TrainedPolicy(config.run.init_checkpoint)
        config = config.replace_run(init_checkpoint=str(weight_source.checkpoint_path))
    config, teacher_snapshot = read_stored_teacher(config, checkpoint)
    run = config.run
    disable_nvml_check()
    env_config = replace(run.make_env_config(), rejects_running_statistics=checkpoint is None)
    envs = VectorEnv(add_controller(env_config, config), run.rank_env_count, pool)
    torch.manual_seed(_derive_seed(run.seed, RandomStream.INITIALIZATION))
    spaces = envs.spaces
    method = make_method(config, spaces) if checkpoint is None else _restore_for_training(config, spaces, checkpoint)
    check_setting_effects(config, spaces)
    method.teacher_snapshot = teacher_snapshot
    attach_stored_teacher(method, envs)
    asset_tags = load_all_assets(method, run.pretrained_weights_path)
    if weight_source is not None:
        asset_tags |= load_initial_weights(method, weight_source)

    budget = _make_frame_budget(config, rank, schedule_frames or run.frames)
    rng = np.random.default_rng(_derive_seed(run.seed, RandomStream.EXPERIENCE, rank))
    seed_limit = get_training_seed_limit(run.uint32_seeds)
    dataset = EnvironmentDataset(method, envs, budget, rng, run.overlap_collection, seed_limit)
    check_frame_budget(dataset.schedule)
    if will_train:
        on_gpu = run.accelerator == "cuda"
        check_replay_memory(dataset, run.devices or 1, on_gpu, is_resumed=checkpoint is not None)

    modes = dict.fromkeys(["train", *run.validation_modes, *run.modes] if rank == 0 else [])
    evaluators = {}
    for mode in modes:
        env_config = run.make_env_config(mode)
        mode_pool = select_variant_pool(env_config, pool, run.num_workers)
        evaluators[mode] = Evaluator(add_controller(env_config, config), method.executor.bf16, mode_pool)
        evaluators[mode].check_spaces(spaces)
    validation, metrics_logger = _make_validation(run, method, dataset, evaluators), MetricsLogger(method, dataset)
    stopping = _make_teacher_stopping(run, method, dataset, evaluators)
    if rank == 0 and will_train:
        asset_tags |= validate_external_teacher(config, method, validation)
    if checkpoint is not None:
        for callback in filter(None, [validation, metrics_logger, stopping]):
            callback.load_state_dict(checkpoint.callback_states[callback.state_key])
    torch.manual_seed(_derive_seed(run.seed, RandomStream.UPDATES, rank))
    return TrainingComponents(
        config, method, dataset, validation, metrics_logger, evaluators, asset_tags, pool, stopping
    )


def _check_policy_inputs(method: Method, algo: str) -> None:
    """A user's method must neither ignore one of the policy's inputs nor read a privileged key."""
    policy, spaces = method.get_policy(), method.spaces
    if (policy.observation_keys, policy.frame_stack) != (spaces.policy_observation_keys, spaces.frame_stack):
        raise UsageError(
            f"The policy of {algo} reads {', '.join(policy.observation_keys)} with frame_stack={policy.frame_stack}, "
            f"but must read {', '.join(spaces.policy_observation_keys)} with frame_stack={spaces.frame_stack}. "
            "Create its encoder with Method.make_encoder, or change policy_keys and frame_stack."
        )


def _restore_for_training(config: Config, spaces: Spaces, checkpoint: Checkpoint) -> Method:
    method = restore_method(config, checkpoint)
    if method.spaces != spaces:
        raise UsageError(f"The observation or action space of {config.run.env} differs from the one in the checkpoint.")
    if not method.spaces.has_default_sources:
        check_policy_spaces(method.spaces, spaces, f"env={config.run.env}")
        if method.spaces.privileged_names != spaces.privileged_names:
            raise UsageError(
                f"The checkpoint has the privileged keys {list(method.spaces.privileged_names)}, but "
                f"env={config.run.env} has {list(spaces.privileged_names)}."
            )
    _configure_execution(method, config.run)
    return method


def _check_standardization(method: Method, algo: str) -> None:
    if not (method.settings.standardize_observations and "vector" in method.spaces.policy_observation_keys):
        return
    if not any(isinstance(module, ObservationStandardizer) for module in method.get_policy().modules()):
        raise UsageError(f"standardize_observations=true requires {algo} to use the encoder of Method.make_encoder.")


def _configure_execution(method: Method, run: RunSettings) -> None:
    method.configure_execution(_resolve_execution(method, run), bf16=run.precision == "bf16")


def _resolve_execution(method: Method, run: RunSettings) -> str:
    world_size = run.world_size
    if run.execution == "auto":
        is_builtin = run.algo in list_algos()  # a user's subclass may have Python side effects that a trace omits
        update_count = run.frames / run.action_repeat / method.settings.update_every * method.settings.gradient_steps
        is_verified = run.accelerator == "cpu" or uses_cuda_graphs_by_default(run.algo)
        is_traceable = is_builtin and world_size == 1 and is_verified
        return "traced" if is_traceable and update_count >= MIN_UPDATES_FOR_TRACING else "eager"
    if run.execution != "eager" and world_size > 1:
        raise UsageError(f"execution={run.execution} supports one device only, got {world_size}.")
    if run.execution != "eager" and not any(phase.get_trace_key for phase in method.phases):
        raise UsageError(
            f"execution={run.execution}: the updates of {run.algo} cannot be traced with these settings. "
            "Leave execution unset."
        )
    return run.execution


def _make_validation(
    run: RunSettings, method: Method, dataset: EnvironmentDataset, evaluators: dict[str, Evaluator]
) -> Validation:
    validation_evaluators = {mode: evaluators[mode] for mode in ("train", *run.validation_modes) if mode in evaluators}
    seeds = make_episode_seeds(run.seed, SeedPurpose.VALIDATION, run.validation_episodes, run.uint32_seeds)
    keep_best = run.policy_selection == "best"
    return Validation(method, dataset, validation_evaluators, seeds, run.validations, keep_best, run.reward_threshold)


def _make_teacher_stopping(
    run: RunSettings, method: Method, dataset: EnvironmentDataset, evaluators: dict[str, Evaluator]
) -> TeacherStopping | None:
    if not any(phase.can_end_early for phase in method.phases):
        return None
    seeds = make_episode_seeds(run.seed, SeedPurpose.VALIDATION, STOPPING_EPISODE_COUNT, run.uint32_seeds)
    return TeacherStopping(method, dataset, evaluators.get("train"), seeds)


def _derive_seed(run_seed: int, stream: RandomStream, rank: int = 0) -> int:
    return int(np.random.SeedSequence(run_seed, spawn_key=(stream.value, rank)).generate_state(1)[0])


def _make_frame_budget(config: Config, rank: int, schedule_frames: int) -> FrameBudget:
    run, shard = config.run, config.run.make_shard(rank)
    warmup_frames = run.warmup_frames
    if warmup_frames is None:
        frames_per_batch = shard.divide(config.method.batch_size) * run.action_repeat * run.world_size
        warmup_frames = max(frames_per_batch, round(run.warmup_fraction * schedule_frames))
    return FrameBudget(
        frames=run.frames,
        schedule_frames=schedule_frames,
        warmup_frames=warmup_frames,
        frames_per_vector_step=run.rank_env_count * run.action_repeat * run.world_size,
        buffer_size=run.buffer_size,
        warmup_gradient_steps=run.warmup_gradient_steps,
        frame_stack=run.frame_stack or DEFAULT_FRAME_STACK,
        shard=shard,
    )
