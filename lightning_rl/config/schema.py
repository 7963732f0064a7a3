"""The settings of a run that do not belong to its method."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from lightning_rl.config.env_settings import merge_settings
from lightning_rl.data.schedule import Shard
from lightning_rl.envs import EnvConfig
from lightning_rl.envs.observation_layout import ConversionConfig
from lightning_rl.envs.placement import PlacementRequest
from lightning_rl.envs.pool import DEFAULT_WORKER_TIMEOUT_SECONDS, Isolation
from lightning_rl.settings import HAS_IMAGES, Condition, ConditionContext, Scope, define_setting

# A setting with this scope changes at most the rounding of what is learned.
_NO_RETRAINING = Scope.RESUME | Scope.SWEEP | Scope.POOLED
# With a new value on resume, the result is not bit-identical to that of an uninterrupted run.
_NUMERICS = Scope.RESUME | Scope.RESUME_TAGGED


def _may_use_resnet(context: ConditionContext) -> bool:
    """A user's method receives the path in `load_assets`, so it may use it with any `encoder`."""
    return ":" in context.run.algo or (context.method.encoder.startswith("resnet") and bool(HAS_IMAGES.is_met(context)))


IS_RENDERED = Condition(
    "a built-in task, or observation=pixels",
    lambda context: context.env_family != "gym" or context.run.observation == "pixels",
)
_HAS_FOUR_CHANNEL_IMAGE = Condition(
    "an image with four channels", lambda context: any(image.channel_count == 4 for image in context.spaces.images)
)
_HAS_INTEGER_BOX = Condition(
    "a Box of integer actions", lambda context: context.spaces.has_integer_actions and not context.spaces.discrete
)
_IS_DMC_ENV = Condition("a dm_control task", lambda context: context.env_family == "dmc")
_HAS_METAWORLD_IMAGES = Condition(
    "a Meta-World task with images",
    lambda context: context.env_family == "metaworld" and context.run.observation != "state",
)
_USES_RESNET = Condition("a ResNet encoder and image observations", _may_use_resnet)
_HAS_NO_WARMUP_FRAMES = Condition("an unset warmup_frames", lambda context: context.run.warmup_frames is None)


@dataclass(frozen=True)
class RunSettings:
    """The task, budget, evaluation and hardware of a run."""

    algo: str = define_setting("issa", "A built-in method, or your own as `module:Class`.")
    env: str = define_setting(
        "cartpole_swingup",
        "A dm_control `domain_task`, a drawer task, `metaworld_TASK`, a Gymnasium id, or `module:function`.",
        scope=Scope.EVALUATION,
    )
    env_kwargs: dict[str, Any] = define_setting(
        {}, "Arguments of a Gymnasium environment, as `env_kwargs.KEY=value`.", scope=Scope.EVALUATION
    )
    wrappers: tuple[str, ...] = define_setting(
        (), "Gymnasium wrappers as `module:Class`, innermost first.", scope=Scope.EVALUATION
    )
    observation: Literal["auto", "state", "pixels"] = define_setting(
        "auto", "`state` removes the images. `pixels` renders images, and makes a vector observation privileged."
    )
    camera: str | None = define_setting(
        None, "The name or index of a MuJoCo camera. Unset: the task's default.", scope=Scope.EVALUATION
    )
    proprioception: bool = define_setting(
        False, "The policy also reads the hand's position and the gripper's opening.", requires=_HAS_METAWORLD_IMAGES
    )
    preset: str = define_setting("default", "`debug`, or one of the method's presets: `paper`, `sb3_zoo`, `dmcgb2`.")
    name: str = define_setting("lightning-rl", "The name of the MLflow experiment.", scope=Scope.POOLED)
    seed: int = define_setting(
        1, "Seeds every random number generator of the run.", scope=Scope.EVALUATION | Scope.POOLED, ge=0, lt=2**63
    )
    init_checkpoint: str | None = define_setting(None, "A run or a checkpoint whose weights initialize this run.")

    frames: int = define_setting(
        100_000, "Total frames, over all environments and ranks.", scope=Scope.RESUME, ge=1, le=10**12
    )
    warmup_fraction: float = define_setting(
        0.02,
        "Fraction of the frames collected with random actions before learning starts.",
        ge=0,
        lt=1,
        requires=_HAS_NO_WARMUP_FRAMES,
    )
    warmup_frames: int | None = define_setting(None, "Warm-up length in frames. Overrides `warmup_fraction`.", ge=0)
    warmup_gradient_steps: int = define_setting(0, "Additional updates when warm-up ends.", ge=0)
    buffer_size: int = define_setting(1_000_000, "Maximum replay buffer capacity, over all ranks.", ge=1, le=10**9)
    num_envs: int = define_setting(4, "Environments that are stepped in lockstep, over all ranks.", ge=1, le=1024)
    overlap_collection: bool = define_setting(
        False, "Store an iteration's last vector step after its updates, so that workers can step during them."
    )
    action_repeat: int = define_setting(1, "Frames for which each action is repeated.", ge=1, le=1000)
    image_size: int = define_setting(
        84,
        "Height and width of the images of built-in tasks and of `observation=pixels`.",
        ge=16,
        le=512,
        requires=IS_RENDERED,
    )
    episode_frames: int | None = define_setting(
        None, "Truncate episodes after this many frames, unless they end earlier.", ge=1
    )
    stock_renderer: bool = define_setting(
        False,
        "Render with the simulator's default, slower quality settings.",
        scope=Scope.EVALUATION,
        requires=IS_RENDERED,
    )

    frame_stack: int | None = define_setting(
        None, "Consecutive steps that the policy reads. Unset: 3 for single images, else 1.", ge=1, le=16
    )
    policy_keys: tuple[str, ...] | None = define_setting(
        None, "The observation keys that the policy reads. Unset: all that are not privileged."
    )
    privileged_keys: tuple[str, ...] | None = define_setting(
        None,
        "Keys that only a teacher reads. Unset: those not in `policy_keys`, or `state` and `mask` beside an image.",
    )
    image_layout: Literal["auto", "channels_first", "channels_last", "flatten"] = define_setting(
        "auto",
        "The channel axis of images. `auto` infers it from each shape. `flatten` treats every image as a vector.",
    )
    four_channel_images: Literal["auto", "stacked", "rgba"] = define_setting(
        "auto",
        "Whether four channels are stacked frames, or RGB with alpha or depth. `auto`: `rgba` on the last axis.",
        requires=_HAS_FOUR_CHANNEL_IMAGE,
    )
    integer_actions: Literal["round", "truncate"] = define_setting(
        "round", "How actions are converted for a `Box` with an integer dtype.", requires=_HAS_INTEGER_BOX
    )

    validations: int = define_setting(
        10, "Evaluations during training, in addition to one at the end of each phase.", ge=0, le=10_000
    )
    validation_episodes: int = define_setting(3, "Episodes in each validation.", ge=1, le=100_000)
    validation_modes: tuple[str, ...] = define_setting(
        (), "Modes to validate in addition to `train`. They never affect policy selection."
    )
    reward_threshold: float | None = define_setting(
        None,
        "Finish the run when the mean validation return reaches this value.",
        scope=Scope.RESUME | Scope.RESUME_TAGGED,
        requires=Condition("validations >= 1", lambda context: context.run.validations),
    )
    policy_selection: Literal["last", "best"] = define_setting(
        "last", "The final policy: the last one, or the best in validation."
    )
    modes: tuple[str, ...] = define_setting(
        ("train",), "Modes in which the final policy is evaluated.", scope=_NO_RETRAINING | Scope.EVALUATION
    )
    # Reports separate scores by the description of their variant.
    env_variants: dict[str, Any] = define_setting(
        {},
        "Your own test modes, by name. Each changes `env`, `env_kwargs`, `wrappers` or `camera`.",
        scope=_NO_RETRAINING | Scope.EVALUATION,
    )
    episodes: int = define_setting(
        10, "Test episodes in each mode.", scope=Scope.RESUME | Scope.SWEEP | Scope.EVALUATION, ge=1, le=100_000
    )
    uint32_seeds: bool = define_setting(
        False,
        "Evaluate on episode seeds of 2^31 and above, as release 0.1 did.",
        scope=Scope.EVALUATION | Scope.POOLED,
    )
    # Reports separate runs by the digest of the clips, not by their path.
    videos: Path | None = define_setting(
        None,
        "The directory that contains `video_easy/` and `video_hard/`.",
        scope=_NO_RETRAINING | Scope.EVALUATION,
        requires=_IS_DMC_ENV,
    )
    save_video: bool = define_setting(True, "Log a video of the final policy.", scope=_NO_RETRAINING)
    log_model: bool = define_setting(True, "Log the final policy as an MLflow model.", scope=_NO_RETRAINING)
    loggers: tuple[Literal["tensorboard", "csv"], ...] = define_setting(
        (),
        "Loggers in addition to MLflow: `tensorboard`, `csv`. They write to the run directory.",
        scope=_NO_RETRAINING,
    )

    accelerator: Literal["auto", "cpu", "cuda"] = define_setting(
        "auto", "`auto` selects CUDA if a GPU is available, except for classic control.", scope=_NUMERICS
    )
    devices: int | None = define_setting(None, "Ranks on each node. Unset: the launcher's count, or 1.", ge=1)
    num_nodes: int | None = define_setting(None, "Number of nodes. Unset: the launcher's count, or 1.", ge=1)
    per_rank_sizes: bool = define_setting(
        False,
        "Apply the batch sizes, `num_envs`, `buffer_size` and `update_every` to each rank, as release 0.1 did.",
        requires=Condition("several ranks", lambda context: context.run.world_size > 1),
    )
    precision: Literal["auto", "bf16", "float32"] = define_setting(
        "auto",
        "`auto` selects bf16 on CPUs where it is faster, and for `drqv2` on a GPU.",
        scope=_NUMERICS | Scope.EVALUATION,
    )
    execution: Literal["auto", "eager", "traced", "compiled"] = define_setting(
        "auto", "`auto` traces the updates of long runs on one device.", scope=_NO_RETRAINING
    )
    threads: int | None = define_setting(
        None,
        "Torch threads for each rank. Unset: the cores are divided among the ranks and their workers.",
        scope=Scope.RESUME | Scope.EVALUATION | Scope.POOLED,
        ge=1,
        le=1024,
    )
    num_workers: int | None = define_setting(
        None,
        "Processes that step a rank's environments, with identical results. Unset: chosen for the machine and task.",
        scope=_NO_RETRAINING | Scope.EVALUATION,
        ge=0,
        le=1024,
    )
    worker_timeout_seconds: float = define_setting(
        DEFAULT_WORKER_TIMEOUT_SECONDS,
        "The time after which a worker that does not reply ends the run.",
        scope=_NO_RETRAINING | Scope.EVALUATION,
        gt=0,
        le=10**6,
    )
    env_isolation: Isolation = define_setting(
        "auto",
        "How instances of your environment are kept from sharing state. `auto` probes it.",
        scope=_NO_RETRAINING | Scope.EVALUATION,
    )
    pretrained_weights_path: Path | None = define_setting(
        None,
        "The path of ResNet-18's `model.safetensors`. Unset: it is downloaded.",
        scope=Scope.RESUME,
        requires=_USES_RESNET,
    )
    checkpoint_seconds: float | None = define_setting(
        None, "Seconds between checkpoints. Unset: saving takes at most 1% of the time.", scope=_NO_RETRAINING, ge=0
    )
    keep_replay: bool = define_setting(False, "Keep the replay buffer of a finished run.", scope=_NO_RETRAINING)

    @property
    def world_size(self) -> int:
        """The total number of ranks."""
        return (self.devices or 1) * (self.num_nodes or 1)

    @property
    def rank_env_count(self) -> int:
        """The number of training environments on each rank."""
        return self.make_shard().divide(self.num_envs)

    def make_shard(self, rank: int = 0) -> Shard:
        """Return the part of the run's sizes that `rank` has."""
        return Shard() if self.per_rank_sizes else Shard(rank, self.world_size)

    def make_placement_request(self, frames: int, env_count: int, default_worker_count: int) -> PlacementRequest:
        """Return a `PlacementRequest` with `frames`, `env_count`, `default_worker_count` and this run's settings."""
        return PlacementRequest(
            frames, env_count, default_worker_count, self.num_workers, self.env_isolation, self.worker_timeout_seconds
        )

    def make_env_config(self, mode: str = "train") -> EnvConfig:
        """Return the config of this run's environment in `mode`: a visual mode, or a name in `env_variants`."""
        if mode in self.env_variants:
            variant = replace(self, **merge_settings({"env_kwargs": self.env_kwargs}, self.env_variants[mode]))
            return variant.make_env_config().mark_changes(self.make_env_config())
        return EnvConfig(
            self.env,
            mode,
            self.action_repeat,
            self.image_size,
            self.videos,
            self.stock_renderer,
            self.episode_frames,
            observation=self.observation,
            camera=self.camera,
            proprioception=self.proprioception,
            env_kwargs=self.env_kwargs,
            wrappers=tuple(self.wrappers),
            conversion=ConversionConfig(
                **{field.name: getattr(self, field.name) for field in fields(ConversionConfig)}
            ),
        )
