"""Write a run's checkpoint between iterations: periodically, on a stop signal, and when training finishes."""

import copy
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import distributed as dist

from lightning_rl.callbacks.base import IterationCallback, MetricHistory
from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.envs.pool import HostPool
from lightning_rl.errors import STOP_SIGNALS, SignalInterrupt, TrainingError
from lightning_rl.methods.base import Method
from lightning_rl.runtime.lightning_internals import dump_checkpoint, pop_dataset_states, set_global_step
from lightning_rl.storage.checkpoint import Checkpoint, RankState, write_replay
from lightning_rl.storage.records import RunSummary
from lightning_rl.storage.run_directory import RunDirectory
from lightning_rl.storage.serialization import write_tensors

MIN_INTERVAL_SECONDS = 30.0
MAX_OVERHEAD_FRACTION = 0.01

CheckpointFactory = Callable[[dict[str, Any], list[RankState]], dict[str, Any]]


class CheckpointWriter(IterationCallback):
    """Writes the checkpoint on rank 0, and one replay file on each rank.

    Args:
        method: The method being trained.
        dataset: This rank's dataset.
        directory: The output directory. Other ranks pass None, and receive it from rank 0.
        make_checkpoint: Builds the run's checkpoint from the Trainer's and the states of all ranks. Other ranks pass
            None.
        interval_seconds: The time between checkpoints. If None, the interval limits the time spent writing to
            `MAX_OVERHEAD_FRACTION`, and is at least `MIN_INTERVAL_SECONDS`.
        keep_replay: Whether the final checkpoint includes the replay buffer.
        pool: The hosts of the environments. A deferred failure of a worker stops training, like a signal.
        restored: The checkpoint that the run resumes from, if any. It provides `global_step` and the callbacks' states.

    Attributes:
        stop_signal: The number of the signal that stopped training, or 0.
        summary: The summary in the last checkpoint that this rank wrote.
    """

    def __init__(
        self,
        method: Method,
        dataset: EnvironmentDataset,
        directory: RunDirectory | None,
        make_checkpoint: CheckpointFactory | None,
        interval_seconds: float | None,
        keep_replay: bool,
        pool: HostPool,
        restored: Checkpoint | None = None,
    ) -> None:
        super().__init__(method, dataset)
        self.directory, self.make_checkpoint = directory, make_checkpoint
        self.interval_seconds, self.keep_replay, self.pool = interval_seconds, keep_replay, pool
        self._restored = restored
        self._is_interrupted = False
        self.stop_signal = 0
        self.summary: RunSummary | None = None
        self._received_signal = 0
        self._previous_handlers: dict[int, Any] = {}
        self._next_save_time = 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.directory = trainer.strategy.broadcast(self.directory)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = False  # with an expired `Timer`, Lightning would skip the loop and every later hook
        if self._restored is not None:
            set_global_step(trainer, self._restored.content["global_step"])
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                state_dict = self._restored.callback_states.get(callback.state_key)
                if state_dict and not isinstance(callback, IterationCallback):  # those were restored when built
                    callback.load_state_dict(copy.deepcopy(state_dict))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._schedule_next_save(save_seconds=0.0)
        # Lightning's handlers would stop within an update, or deadlock in a collective operation. This one sets a flag.
        if threading.current_thread() is threading.main_thread():
            for signal_number in STOP_SIGNALS:
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore_handlers()
        self.stop_signal = self._received_signal or self.stop_signal  # a preemption sends SIGTERM first

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._restore_handlers()

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        flags = [
            self._received_signal,
            int(time.monotonic() >= self._next_save_time),
            int(self.pool.failure is not None),
            int(trainer.should_stop),
        ]
        if trainer.world_size > 1:
            reduced_flags = torch.tensor(flags, device=self.method.device)
            dist.all_reduce(reduced_flags, dist.ReduceOp.MAX)
            flags = reduced_flags.tolist()
        self.stop_signal, is_due, has_failed, should_stop = flags
        if should_stop and not has_failed and not self.schedule.is_finished:
            trainer.should_stop = True  # `on_train_epoch_end` saves, after the last validation
            return
        if self.stop_signal or has_failed or is_due or self.schedule.is_finished:
            start_time = time.monotonic()
            self._save_checkpoint(trainer)
            self._schedule_next_save(time.monotonic() - start_time)
        if has_failed:
            raise self.pool.failure or TrainingError("An environment worker process of another rank failed.")
        if self.stop_signal:
            self._is_interrupted = trainer.should_stop = True
            trainer.limit_val_batches = 0  # an uninterrupted run has no validation at this frame

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Finish a run that a callback or `reward_threshold` has stopped."""
        if not self._is_interrupted and not self.schedule.is_finished:
            self.schedule.stopped_early = True
            self._save_checkpoint(trainer)

    def _save_checkpoint(self, trainer: Trainer) -> None:
        if not all(parameter.isfinite().all() for parameter in self.method.parameters()):
            raise TrainingError("The weights became NaN or infinite. Try a lower learning_rate.")
        content = dump_checkpoint(trainer)
        (dataset_state,) = pop_dataset_states(content)
        rank_state = self._save_rank_state(dataset_state, trainer.global_rank)
        rank_states = [rank_state] * trainer.world_size
        if trainer.world_size > 1:
            dist.all_gather_object(rank_states, rank_state)  # also a barrier: every replay file is complete after it
        if trainer.is_global_zero:
            assert self.directory is not None and self.make_checkpoint is not None
            content = self.make_checkpoint(content, rank_states)
            write_tensors(self.directory.checkpoint_path, content)
            self.directory.remove_replay_files(
                retained_names=[state.replay_file for state in rank_states if state.replay_file]
            )
            self.summary = RunSummary(**content["summary"])

    def _save_rank_state(self, dataset_state: dict[str, Any], rank: int) -> RankState:
        """Write this rank's replay file if the checkpoint requires one, and return the state that references it."""
        assert self.directory is not None
        experience, replay_file = dataset_state.pop("experience"), None
        if experience is not None and (self.keep_replay or not self.schedule.is_finished):
            replay_file = f"replay-{self.schedule.frames}-rank{rank}.ckpt"
            write_replay(self.directory.path / replay_file, experience)
        return RankState(dataset=dataset_state, method=self.method.local_state_dict(), replay_file=replay_file)

    def _schedule_next_save(self, save_seconds: float) -> None:
        interval_seconds = self.interval_seconds
        if interval_seconds is None:
            interval_seconds = max(MIN_INTERVAL_SECONDS, save_seconds / MAX_OVERHEAD_FRACTION)
        self._next_save_time = time.monotonic() + interval_seconds

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if signal_number == self._received_signal == signal.SIGINT:
            raise SignalInterrupt(signal_number)  # a second Ctrl-C aborts a blocked iteration without saving
        self._received_signal = signal_number

    def _restore_handlers(self) -> None:
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())
