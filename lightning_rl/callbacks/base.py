"""The base class of this package's callbacks."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.methods.base import Method

MetricHistory = Mapping[str, list[torch.Tensor]]  # one scalar for each update of an iteration, by metric name


class IterationCallback(Callback):
    """A callback that runs after each training iteration.

    Args:
        method: The method being trained.
        dataset: The dataset that `method` is trained on.
    """

    def __init__(self, method: Method, dataset: EnvironmentDataset) -> None:
        self.method, self.dataset, self.schedule = method, dataset, dataset.schedule

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        """Handle the end of an iteration whose updates returned the metrics in `history`."""
        raise NotImplementedError

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.on_iteration_end(trainer, outputs["history"])

    def is_due(self, event_count: int, last_frames: int) -> bool:
        """Return whether a periodic event is due. The result is the same on every rank.

        Args:
            event_count: The number of evenly spaced events in `schedule_frames`. The end of a phase is always an event.
            last_frames: The frame count at the previous event.
        """
        schedule_frames = self.schedule.budget.schedule_frames
        interval_index = self.schedule.frames * event_count // schedule_frames
        return self.schedule.is_phase_finished or interval_index > last_frames * event_count // schedule_frames

    def log_metrics(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        """Send `metrics` to the loggers of `trainer` at the current frame count, and to its `callback_metrics`."""
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in trainer.loggers:
            logger.log_metrics(dict(metrics), step=self.schedule.frames)
