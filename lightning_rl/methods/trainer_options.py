"""Apply the options of a `lightning.Trainer` that Lightning implements only for automatic optimization."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from lightning import Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from lightning_rl.errors import UsageError
from lightning_rl.runtime.lightning_internals import disable_scheduled_validation
from lightning_rl.storage.migration.checkpoints import migrate_checkpoint

SUPPORTED_PRECISIONS = ("32-true", "bf16-mixed")


@runtime_checkable
class Validator(Protocol):
    """A callback that decides when the validation loop runs, and computes the metrics of its one step."""

    def compute_validation_metrics(self, trainer: Trainer) -> dict[str, float]:
        """Run the validation episodes. Every rank must call it, and receives the same metrics."""


class GradientClipper:
    """Clips the gradients of each optimizer before its step, as a Trainer's `gradient_clip_val` specifies.

    Attributes:
        limit: The maximum L2 norm of one optimizer's gradients, or their maximum absolute value. None disables it.
        by_value: Whether `limit` applies to each element instead of the norm.
    """

    def __init__(self) -> None:
        self.limit: float | None = None
        self.by_value = False
        self._handles: list[RemovableHandle] = []

    def register_hooks(self, optimizers: Iterable[Optimizer]) -> None:
        """Clip for `optimizers` from now on, and for no others."""
        for handle in self._handles:
            handle.remove()
        self._handles = [optimizer.register_step_pre_hook(self._clip) for optimizer in optimizers if self.limit]

    def _clip(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        assert self.limit is not None
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        clip = nn.utils.clip_grad_value_ if self.by_value else nn.utils.clip_grad_norm_
        clip(parameters, self.limit)


def find_validator(trainer: Trainer) -> Validator | None:
    """Return the `Validator` among the callbacks of `trainer`, or None if there is none."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback for callback in callbacks if isinstance(callback, Validator)), None)


def configure_trainer(trainer: Trainer, hyperparameters: Mapping[str, Any]) -> None:
    """Prepare `trainer` for a run that is one epoch long. Call it before the `setup` hook of any callback.

    Args:
        trainer: The Trainer that the method is attached to.
        hyperparameters: The method's `hparams`.

    Raises:
        UsageError: An option of `trainer` cannot take effect.
    """
    if trainer.precision not in SUPPORTED_PRECISIONS:
        raise UsageError(
            f"Trainer(precision={trainer.precision!r}) is not supported. Use {' or '.join(SUPPORTED_PRECISIONS)}."
        )
    if trainer.world_size > 1 and hyperparameters.get("devices") == hyperparameters.get("num_nodes") == 1:
        raise UsageError(
            f"The Trainer has {trainer.world_size} ranks, but `build` seeds one, so all would collect the same "
            "episodes. Use Trainer(devices=1), or `train(devices=N)`."
        )
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = _MigratingCheckpointIO()
    if find_validator(trainer) is None:
        return
    if (interval := trainer.val_check_interval) != 1.0 or isinstance(interval, int):
        raise UsageError(
            f"Trainer(val_check_interval={interval}) counts iterations, but validation is scheduled in frames. "
            "Pass validations=N to `build` instead."
        )
    disable_scheduled_validation(trainer)
    # With any other value, `EarlyStopping` and `ModelCheckpoint` act at the end of the epoch instead of a validation.
    trainer.check_val_every_n_epoch = None


class _MigratingCheckpointIO(TorchCheckpointIO):
    """Lightning reads its own keys before it calls any hook, and a run's file of format 1 has none of them."""

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return migrate_checkpoint(super().load_checkpoint(path, *args, **kwargs))
