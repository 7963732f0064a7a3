"""Advance to the next phase when the current one ends."""

import gc

import torch
from lightning import LightningModule, Trainer

from lightning_rl.callbacks.base import IterationCallback, MetricHistory


class PhaseSwitch(IterationCallback):
    """Starts each following phase, and frees the memory of the previous phase's `removed_modules`."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._switch_if_due(trainer)  # `ModelCheckpoint` saves next, and a finished phase could not be resumed

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        self._switch_if_due(trainer)

    def _switch_if_due(self, trainer: Trainer) -> None:
        if not self.schedule.is_phase_finished or self.schedule.is_finished:
            return
        self.dataset.advance_phase()
        # The strategy's previous list references the removed modules' weights and Adam moments.
        trainer.strategy.optimizers = self.method.configure_optimizers()
        gc.collect()
        if self.method.device.type == "cuda":
            torch.cuda.empty_cache()
