"""Log losses, training returns and throughput."""

import math
import time
from collections import defaultdict
from itertools import takewhile
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torchmetrics import MeanMetric

from lightning_rl.callbacks.base import IterationCallback, MetricHistory
from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.methods.base import Method
from lightning_rl.runtime.lightning_internals import use_frames_as_logger_step

LOG_POINT_COUNT = 100
MAX_PENDING_VALUES = 4096


class MetricsLogger(IterationCallback):
    """Logs means over ranks and over each of `LOG_POINT_COUNT` intervals of the frame budget.

    Args:
        method: The method being trained.
        dataset: The dataset that `method` is trained on.

    Attributes:
        last_frames: The frame count of the last logged point.
        seconds: The training time up to that point, including the time before a resume.
    """

    def __init__(self, method: Method, dataset: EnvironmentDataset) -> None:
        super().__init__(method, dataset)
        self.last_frames, self.seconds = 0, 0.0
        # Creating a `MeanMetric` takes a millisecond, so each one is reset and reused.
        self._means: dict[str, MeanMetric] = defaultdict(lambda: MeanMetric().to(self.method.device))
        self._updated_names: set[str] = set()
        # `MeanMetric.update` costs as much as a small network's forward pass, so values are buffered and batched.
        self._pending_values: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._interval_start_time, self._interval_start_frames = 0.0, 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        use_frames_as_logger_step(trainer, lambda: self.schedule.frames)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._interval_start_time, self._interval_start_frames = time.perf_counter(), self.schedule.frames

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        is_due = self.is_due(LOG_POINT_COUNT, self.last_frames)
        for name, values in history.items():
            self._pending_values[name] += values
        for name, values in list(self._pending_values.items()):
            if is_due or len(values) > MAX_PENDING_VALUES:
                self._update_mean(f"train/{name}", torch.stack(self._pending_values.pop(name)).float())
        if is_due:
            self._update_episode_means()
            self.log_metrics(trainer, self._pop_means() | self._measure_progress() | self._compute_replay_metrics())
            self.last_frames = self.schedule.frames

    def state_dict(self) -> dict[str, Any]:
        return {"last_frames": self.last_frames, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_frames, self.seconds = state_dict["last_frames"], state_dict["seconds"]

    def _update_episode_means(self) -> None:
        """Every rank updates both metrics, even with no new episodes, because `compute` is a collective operation."""
        newest_first = reversed(self.dataset.collector.episodes)
        episodes = list(takewhile(lambda episode: episode.frames > self.last_frames, newest_first))
        prefix = "train/teacher_" if self.schedule.phase.actor == "teacher" else "train/"
        columns = {
            "return": [episode.total_reward for episode in episodes],
            "success": [episode.success for episode in episodes if episode.success is not None],
        }
        for name, values in columns.items():
            self._update_mean(prefix + name, torch.tensor(values, device=self.method.device))

    def _update_mean(self, name: str, values: torch.Tensor) -> None:
        self._means[name].update(values)
        self._updated_names.add(name)

    def _pop_means(self) -> dict[str, float]:
        """Return and reset the means, omitting those that received no values on any rank."""
        means = {name: self._means[name].compute().item() for name in sorted(self._updated_names)}
        while self._updated_names:
            self._means[self._updated_names.pop()].reset()
        return {name: value for name, value in means.items() if not math.isnan(value)}

    def _measure_progress(self) -> dict[str, float]:
        schedule, now = self.schedule, time.perf_counter()
        interval_seconds, interval_frames = (
            now - self._interval_start_time,
            schedule.frames - self._interval_start_frames,
        )
        self.seconds += interval_seconds
        self._interval_start_time, self._interval_start_frames = now, schedule.frames
        return {
            "run/phase": schedule.position.phase_index + 1,
            "run/env_steps": schedule.agent_step_count,
            "run/updates": schedule.position.update_count,
            "run/seconds": self.seconds,
            "run/frames_per_second": interval_frames / interval_seconds,
        }

    def _compute_replay_metrics(self) -> dict[str, float]:
        replay_buffer = self.dataset.collector.replay_buffer
        assert replay_buffer is not None
        sources = {"gate": replay_buffer.admission_filter, "priorities": replay_buffer.sampler}
        return {
            f"{prefix}/{name}": value
            for prefix, source in sources.items()
            if source is not None
            for name, value in source.compute_metrics().items()
        }
