"""The LightningModule that every method subclasses."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor
from torch.optim import Optimizer

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics, Phase
from lightning_rl.data.replay.buffer import ReplayBuffer
from lightning_rl.data.schedule import TrainingPosition
from lightning_rl.methods.checkpointing import (
    convert_to_hyperparameters,
    make_checkpoint_entries,
    make_teacher_snapshot,
    match_checkpoint_modules,
    prepare_fit_resume,
    restore_from_checkpoint,
    restore_settings,
)
from lightning_rl.methods.iteration import convert_metric, require_finite, update_standardizers
from lightning_rl.methods.trainer_options import GradientClipper, configure_trainer, find_validator
from lightning_rl.methods.update_executor import UpdateExecutor
from lightning_rl.nn.encoders import Encoder, make_encoder
from lightning_rl.nn.fusion import EncoderInput, attach_vector
from lightning_rl.nn.hooks import collect_synchronized_buffers
from lightning_rl.nn.normalizers import ObservationStandardizer
from lightning_rl.nn.policy import Policy
from lightning_rl.optim.optimizers import FLUSH_INTERVAL, average_across_ranks, flush_small_moments
from lightning_rl.runtime.lightning_internals import increment_global_step, pop_dataset_states
from lightning_rl.settings import MethodSettings
from lightning_rl.spaces import Spaces
from lightning_rl.storage.checkpoint import read_checkpoint


class Method(LightningModule):
    """An off-policy RL algorithm.

    A subclass implements `get_policy`, `act` and `update`, and overrides `make_phases` if it has several phases. Its
    optimizers must be attributes of the method or of its submodules.

    Args:
        spaces: The environment's observation and action spaces.
        settings: An instance of `Settings`.

    Attributes:
        Settings: The dataclass that declares the method's settings.
        discrete: Whether the method needs discrete actions rather than continuous ones.
        required_observation_keys: The observation keys that the environment must provide.
        get_trace_key: The `Phase.get_trace_key` of a method with one phase.
        teacher_snapshot: A teacher that checkpoints keep although it is not a submodule: a removed one that reads only
            the state, or another run's. It has the policy's `weights`, and the other run's `config` and `spaces`.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    discrete: ClassVar[bool] = False
    required_observation_keys: ClassVar[tuple[str, ...]] = ()
    get_trace_key: Callable[..., Hashable] | None = None

    def __init__(self, spaces: Spaces, settings: Any) -> None:
        super().__init__()
        self.spaces, self.settings = spaces, settings
        self.automatic_optimization = False
        self.executor = UpdateExecutor()
        self.position = TrainingPosition()
        self.teacher_snapshot: dict[str, Any] | None = None
        self._param_groups: list[dict[str, Any]] | None = None
        self._gradient_clipper = GradientClipper()
        self.set_hyperparameters(convert_to_hyperparameters(settings))

    # Hooks that a method implements or overrides

    def get_policy(self) -> Policy:
        """Return the deterministic policy that is evaluated and exported. It shares this method's weights."""
        raise NotImplementedError

    def act(self, obs: Observations) -> Tensor:
        """Return training actions, including exploration: [B, A] in [-1, 1], or [B] indices."""
        raise NotImplementedError

    def update(self, batch: Batch) -> Metrics:
        """Make one gradient step on `batch`, and return the tensors or numbers whose means are logged."""
        raise NotImplementedError

    def get_teacher_policy(self) -> Policy | None:
        """Return the teacher's policy, or None if there is no teacher."""
        return None

    def make_phases(self) -> list[Phase]:
        """Return the phases of a run, in order. It is called once, after construction."""
        keys = self.spaces.policy_observation_keys
        return [self.make_phase("train", observation_keys=keys, actor="agent", get_trace_key=self.get_trace_key)]

    def make_replay(self, capacity: int, rng: np.random.Generator) -> ReplayBuffer:
        """Return an empty replay buffer of `capacity` entries that samples with `rng`."""
        return ReplayBuffer(capacity, self.settings.n_step, self.settings.discount, rng)

    def explore(self, obs: Observations) -> Tensor:
        """Return the actions during warm-up, which are uniformly random by default."""
        if self.spaces.discrete:
            return torch.randint(self.spaces.action_size, (obs.batch_size,), device=self.device)
        return 2 * torch.rand(obs.batch_size, self.spaces.action_size, device=self.device) - 1

    def enter_phase(self, index: int) -> None:
        """Remove the `removed_modules` of every phase before phase `index`. Also called before weights are loaded."""
        self._clear_caches()
        teacher = self.get_teacher_policy()
        for phase in self.phases[:index]:
            for name in phase.removed_modules:
                setattr(self, name, None)
        if self.teacher_snapshot is None and self.get_teacher_policy() is None:
            self.teacher_snapshot = make_teacher_snapshot(teacher)

    def compute_final_metrics(
        self, policy: Policy, replay_buffer: ReplayBuffer, episode_lengths: Sequence[int]
    ) -> dict[str, float]:
        """Return method-specific metrics at the end of training.

        Args:
            policy: The final policy.
            replay_buffer: The replay buffer of the first rank.
            episode_lengths: The agent steps in each of that rank's training episodes.
        """
        return {}

    def local_state_dict(self) -> dict[str, Any]:
        """Return the state that differs between ranks and is in no module or optimizer."""
        is_on_gpu = self.device.type == "cuda"
        return {"rng": torch.get_rng_state(), "gpu_rng": torch.cuda.get_rng_state() if is_on_gpu else None}

    def load_local_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `local_state_dict`."""
        torch.set_rng_state(state_dict["rng"].clone())
        if state_dict["gpu_rng"] is not None and torch.cuda.is_available():
            torch.cuda.set_rng_state(state_dict["gpu_rng"].clone())

    @classmethod
    def supports_spaces(cls, spaces: Spaces) -> bool:
        """Return whether the method can train on an environment with `spaces`."""
        return spaces.discrete == cls.discrete and set(cls.required_observation_keys) <= set(spaces.shapes)

    # Utilities for subclasses

    @property
    def progress(self) -> float:
        """The completed fraction of the run, in [0, 1]. In a traced update it is a scalar tensor."""
        return self.position.progress

    @property
    def phase_progress(self) -> float:
        """The completed fraction of the current phase, in [0, 1]. In a traced update it is a scalar tensor."""
        return self.position.phase_progress

    @property
    def updates(self) -> int:
        """The number of updates made so far."""
        return self.position.update_count

    def make_phase(self, name: str, **overrides: Any) -> Phase:
        """Return a `Phase` with the method's `act`, `update` and settings, except for the fields in `overrides`."""
        defaults = {key: getattr(self.settings, key) for key in ("batch_size", "update_every", "gradient_steps")}
        return Phase(name, **{"act": self.act, "update": self.update, **defaults, **overrides})

    def make_encoder(self, image_shape: tuple[int, int] | None = None, output_dim: int = 256) -> Encoder:
        """Return the encoder of `get_encoder_input`: the configured one, or the identity if there is no image.

        Args:
            image_shape: The height and width of the encoder's input, if the method crops its images.
            output_dim: The size of the image features of a ResNet encoder.
        """
        spaces = self.spaces
        standardizes = self.settings.standardize_observations
        if spaces.primary_key == "vector":
            size = spaces.frame_stack * spaces.shapes["vector"][0]
            return Encoder(
                size, ObservationStandardizer(size) if standardizes else None, frame_stack=spaces.frame_stack
            )
        encoder = make_encoder(
            self.settings.encoder, image_shape or spaces.image_shape, output_dim, spaces.frame_format
        )
        if spaces.vectors:
            encoder.add_vector_input(spaces.vector_low, spaces.vector_high, standardizes)
        return encoder

    def get_encoder_input(self, obs: Observations, augment: Callable[[Tensor], Tensor] | None = None) -> EncoderInput:
        """Return the policy's inputs in `obs`: `pixels`, `vector` or both. `augment` is applied to `pixels`."""
        if not self.spaces.images:
            return obs["vector"]
        return attach_vector(obs["pixels"] if augment is None else augment(obs["pixels"]), obs)

    # Called by the trainer

    @functools.cached_property
    def phases(self) -> list[Phase]:
        """The result of `make_phases`."""
        return self.make_phases()

    def configure_execution(self, execution: str, bf16: bool) -> None:
        """Set how updates run: `execution` is "eager", "traced" or "compiled", and `bf16` enables autocast."""
        self.executor = UpdateExecutor(execution, bf16)

    def set_hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Replace `hparams`, which loggers receive and checkpoints store, by `values`."""
        self.hparams.clear()
        self.save_hyperparameters(dict(values))

    def bind_position(self, position: TrainingPosition) -> None:
        """Read the phase index, the update count and the progress from `position`, which the schedule owns."""
        self.position = position

    def autocast(self) -> AbstractContextManager:
        """Return the autocast context of acting and updates."""
        # Weights change within an update, so their bfloat16 copies must not be cached.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.executor.bf16, cache_enabled=False)

    def get_named_optimizers(self) -> dict[str, Optimizer]:
        """Return every optimizer that is an attribute of the method or of a submodule, by its dotted path."""
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in self.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, Optimizer)
        }

    # Lightning's interface

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device = "cpu",
        *,
        strict: bool = True,
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """Load the method in a checkpoint that a run or a Trainer saved.

        Args:
            checkpoint_path: A local file.
            map_location: The device of the result.
            strict: Whether the names of the weights must match exactly.
            weights_only: Accepted as in Lightning. The file is always read with `weights_only=True`.
            **overrides: New values for fields of `Settings`.
        """
        checkpoint = read_checkpoint(Path(checkpoint_path))
        settings = restore_settings(cls.Settings, checkpoint.config, overrides)
        method = restore_from_checkpoint(cls, checkpoint, settings, strict)
        method.set_hyperparameters(checkpoint.config | convert_to_hyperparameters(settings))
        return method.to(map_location)

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        """Adopt the options of `trainer`. Lightning checks them before any hook that subclasses do not replace."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is None:
            return
        configure_trainer(trainer, self.hparams)
        if trainer.precision == "bf16-mixed":
            self.executor.bf16 = True
            self.set_hyperparameters({**self.hparams, "precision": "bf16"})
        if trainer.state.fn == TrainerFn.FITTING:
            # Lightning rejects the value under manual optimization, so it is withheld until `on_train_start`.
            self._gradient_clipper.limit, trainer.gradient_clip_val = trainer.gradient_clip_val, None
            self._gradient_clipper.by_value = trainer.gradient_clip_algorithm == "value"

    def training_step(self, batches: Iterator[Batch], batch_idx: int = 0) -> dict[str, Any]:
        """Make one update for each of `batches`. The result's `history` lists the values of each metric."""
        phase = self.phases[self.position.phase_index]
        self._scale_learning_rates(phase.lr_schedule(self.phase_progress))
        update, history = self.executor.get_update(self, phase), defaultdict(list)
        if self.settings.standardize_observations:
            batches = update_standardizers(self, batches)
        first_update = self.updates
        with self.autocast():
            for batch in batches:
                for name, value in update(batch).items():
                    history[name].append(convert_metric(name, value, self.device))
        if self.updates // FLUSH_INTERVAL > first_update // FLUSH_INTERVAL:
            flush_small_moments(self.configure_optimizers())
        if history:
            require_finite(history)
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                average_across_ranks(collect_synchronized_buffers(self))
        return {"history": history}  # nested, because Lightning reserves the key "loss"

    def val_dataloader(self) -> range:
        return range(0 if find_validator(self.trainer) is None else 1)  # one step runs all episodes

    def validation_step(self, batch: Any, batch_idx: int = 0) -> dict[str, float]:
        """Run the validation episodes, and log and return their means, such as `eval/return`."""
        validator = find_validator(self.trainer)
        assert validator is not None
        metrics = validator.compute_validation_metrics(self.trainer)
        for name, value in metrics.items():
            tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
            self.log(name, tensor, prog_bar=name == "eval/return", batch_size=1, sync_dist=True)
        return metrics

    def on_validation_model_eval(self) -> None:
        """Keep every module's mode. A rollout sets the policy's own, and a phase switch can copy modules here."""

    def configure_optimizers(self) -> list[Optimizer]:
        return list(self.get_named_optimizers().values())

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the replay buffer is already on the device

    def on_train_start(self) -> None:
        self.trainer.gradient_clip_val = self._gradient_clipper.limit
        self._clear_caches()  # Lightning may have moved the weights or loaded the optimizers
        for optimizer in self.configure_optimizers():
            for parameter, state in optimizer.state.items():
                if "step" in state:  # Lightning leaves it on the CPU, but fused Adam needs it on the parameter's device
                    state["step"] = state["step"].to(parameter.device)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        increment_global_step(self.trainer)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= make_checkpoint_entries(self)
        if "optimizer_states" not in checkpoint:  # `save_weights_only=True` would still include the replay buffer
            pop_dataset_states(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        match_checkpoint_modules(self, checkpoint)
        if self._trainer is not None and self.trainer.state.fn == TrainerFn.FITTING:
            self.load_local_state_dict(prepare_fit_resume(checkpoint, self.trainer))

    def _clear_caches(self) -> None:
        self._param_groups = None
        self.executor.clear_graphs()

    def _scale_learning_rates(self, scale: float) -> None:
        if self._param_groups is None:
            optimizers = self.configure_optimizers()
            self._gradient_clipper.register_hooks(optimizers)
            self._param_groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        for group in self._param_groups:
            group["lr"] = scale * group.setdefault("initial_lr", group["lr"])
