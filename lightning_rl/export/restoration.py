"""Restore a method from a checkpoint."""

from lightning_rl.config import Config, get_method_class
from lightning_rl.methods.base import Method
from lightning_rl.methods.checkpointing import restore_from_checkpoint
from lightning_rl.storage.checkpoint import Checkpoint


def restore_method(config: Config, checkpoint: Checkpoint) -> Method:
    """Rebuild the method of `config` with the weights and optimizer states in `checkpoint`."""
    method = restore_from_checkpoint(get_method_class(config.run.algo), checkpoint, config.method)
    method.set_hyperparameters(config.to_dict())
    return method


def restore_final_method(config: Config, checkpoint: Checkpoint) -> Method:
    """Return the result of `restore_method`, with the weights that the run selected in the layers of its policy."""
    method = restore_method(config, checkpoint)
    if checkpoint.best_weights is not None:
        method.get_policy().load_state_dict(checkpoint.best_weights)
    return method
