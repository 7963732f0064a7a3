"""Every use of Lightning's private interfaces. `pyproject.toml` pins the minor version that they were written for."""

from collections.abc import Callable
from typing import Any

from lightning import Trainer
from lightning.pytorch.trainer.connectors.logger_connector import _LoggerConnector


def increment_global_step(trainer: Trainer) -> None:
    """Add 1 to `trainer.global_step`.

    Lightning counts only the steps of optimizers that it wraps. While `global_step` is 0, `max_steps` never stops a
    run and `ModelCheckpoint` never saves.
    """
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_completed()


def set_global_step(trainer: Trainer, global_step: int) -> None:
    """Set `trainer.global_step` before training starts."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = global_step


def disable_scheduled_validation(trainer: Trainer) -> None:
    """Make the validation loop of `fit` run only through `run_validation_loop`.

    Lightning schedules validation by a fixed number of iterations, but the frames in an iteration differ between
    phases. It would also validate after every callback of the iteration, when a removed teacher no longer exists.
    """
    trainer.num_sanity_val_steps = 0
    trainer.fit_loop.epoch_loop._should_check_val_fx = lambda data_fetcher: False  # type: ignore[method-assign]


def run_validation_loop(trainer: Trainer) -> None:
    """Run the validation loop of `fit`, with all of its hooks, from a training hook."""
    connector = trainer._logger_connector
    is_first_iteration = connector._first_loop_iter
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.training = True
    connector._first_loop_iter = is_first_iteration


def use_frames_as_logger_step(trainer: Trainer, get_frames: Callable[[], int]) -> None:
    """Make `get_frames()` the step of `self.log` and of Lightning's monitors. Call it before training starts."""
    trainer._logger_connector = _FrameLoggerConnector(trainer, get_frames)


def disable_automatic_resume(trainer: Trainer) -> None:
    """Keep `fit` from loading an `hpc_ckpt_*.ckpt` in the working directory, as it otherwise does in a SLURM job."""
    trainer._checkpoint_connector._user_managed = True


def dump_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """Return what `trainer.save_checkpoint` would write. Lightning's own write is not atomic."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def pop_dataset_states(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Remove and return the state dicts of the training datasets in a Lightning checkpoint."""
    return checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).pop("combined_loader", [])


def make_unfinished_fit_loop_state(iteration_count: int, dataset_states: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the state of a fit loop that is `iteration_count` iterations into its first epoch.

    The dataset determines when a run ends. Lightning would treat a checkpoint from the end of a stopped epoch as
    finished, and would not restore its dataset.
    """

    def make_progress(**counts: int) -> dict[str, Any]:
        return {"total": counts, "current": counts}

    batch_counts = dict.fromkeys(("ready", "started", "processed", "completed"), iteration_count)
    return {
        "state_dict": {"combined_loader": dataset_states},
        "epoch_progress": make_progress(ready=1, started=1, processed=0, completed=0),
        "epoch_loop.batch_progress": make_progress(**batch_counts) | {"is_last_batch": False},
        "epoch_loop.manual_optimization.optim_step_progress": make_progress(ready=0, completed=iteration_count),
    }


class _FrameLoggerConnector(_LoggerConnector):
    """Logs with frames as the step. `log_every_n_steps` still counts iterations."""

    def __init__(self, trainer: Trainer, get_frames: Callable[[], int]) -> None:
        super().__init__(trainer)
        self._get_frames, self._epoch_loop = get_frames, trainer.fit_loop.epoch_loop

    @property
    def should_update_logs(self) -> bool:
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        iteration_count = self._epoch_loop.batch_progress.total.ready
        return interval != 0 and (iteration_count % interval == 0 or self.trainer.should_stop)

    def on_batch_start(self, batch: Any, dataloader_idx: int | None = None) -> None:
        self._epoch_loop._batches_that_stepped = self._get_frames()  # `LearningRateMonitor` reads its step from here
        # To weight an epoch's mean, Lightning would iterate over `batch`, which would consume the iteration's updates.
        super().on_batch_start(None, dataloader_idx)

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        if metrics:
            super().log_metrics(metrics, None if "step" in metrics else self._get_frames())
