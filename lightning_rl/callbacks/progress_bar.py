"""Show training progress: a bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Sequence

from lightning import LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lightning_rl.callbacks.base import IterationCallback, MetricHistory
from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.methods.base import Method

REFRESH_INTERVAL_SECONDS = 0.5
LOG_LINE_COUNT = 20
MAX_LOG_INTERVAL_SECONDS = 120
PRIOR_WEIGHT = 0.05  # the weight of the initial estimate in the measured speed, as a fraction of the run
RETURN_LABELS = {"eval/teacher_return": "teacher", "eval/return": "return"}


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, minutes or hours, such as "12 min"."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class ProgressBar(IterationCallback):
    """Shows the phase, the frame count, the validation returns and the remaining time.

    Args:
        method: The method being trained.
        dataset: The dataset that `method` is trained on.
        console: The output console.
        iteration_seconds: The estimated duration of one iteration of each phase. The remaining time is this estimate,
            scaled by the ratio of measured to estimated time so far.
    """

    def __init__(
        self, method: Method, dataset: EnvironmentDataset, console: Console, iteration_seconds: Sequence[float]
    ) -> None:
        super().__init__(method, dataset)
        self.console, self.iteration_seconds = console, iteration_seconds
        columns = TextColumn("{task.description}"), BarColumn()
        self._bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
        self._task_id = self._bar.add_task("", total=self.schedule.budget.frames)
        self._start_time = self._last_output_time = 0.0
        self._initial_estimate_seconds = self.estimate_remaining_seconds()
        self._completed_estimate_seconds = 0.0  # the remaining time can increase, if a phase ends early
        self._last_line_frames = self.schedule.frames

    def estimate_remaining_seconds(self) -> float:
        """Return the duration of the remaining iterations according to `iteration_seconds`."""
        counts = self.schedule.count_remaining_iterations()
        return sum(count * seconds for count, seconds in zip(counts, self.iteration_seconds, strict=True))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_time = self._last_output_time = time.monotonic()
        if self.console.is_terminal:
            self._bar.start()

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        now, frames = time.monotonic(), self.schedule.frames
        self._completed_estimate_seconds += self.iteration_seconds[self.schedule.position.phase_index]
        if self.console.is_terminal:
            if now - self._last_output_time > REFRESH_INTERVAL_SECONDS:
                self._bar.update(self._task_id, description=self._format_status(trainer), completed=frames)
                self._bar.refresh()
                self._last_output_time = now
        elif (
            self.is_due(LOG_LINE_COUNT, self._last_line_frames)
            or now - self._last_output_time > MAX_LOG_INTERVAL_SECONDS
        ):
            self.console.print(self._format_status(trainer))
            self._last_line_frames, self._last_output_time = frames, now

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.console.is_terminal:
            self._bar.stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def _format_status(self, trainer: Trainer) -> str:
        schedule, metrics, remaining_seconds = (
            self.schedule,
            trainer.callback_metrics,
            self.estimate_remaining_seconds(),
        )
        prior_seconds = PRIOR_WEIGHT * self._initial_estimate_seconds
        measured_seconds = time.monotonic() - self._start_time + prior_seconds
        time_ratio = measured_seconds / (self._completed_estimate_seconds + prior_seconds)
        returns = [f"{label} {metrics[key]:.0f}" for key, label in RETURN_LABELS.items() if key in metrics]
        frames = f"{schedule.frames:,}/{schedule.budget.frames:,} frames"
        return "  ".join(
            [schedule.phase.name, frames, *returns, f"{format_duration(time_ratio * remaining_seconds)} left"]
        )
