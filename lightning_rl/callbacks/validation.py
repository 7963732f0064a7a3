"""Evaluate the policy during training, and select the run's final policy."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

from lightning_rl.callbacks import teacher_check
from lightning_rl.callbacks.base import IterationCallback, MetricHistory
from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.methods.base import Method
from lightning_rl.nn.policy import Policy
from lightning_rl.runtime.lightning_internals import run_validation_loop

logger = logging.getLogger(__name__)

STATE_KEYS = ("last_frames", "best_frames", "best_return", "best_weights", "final_metrics")


class Validation(IterationCallback):
    """Runs Lightning's validation loop at intervals of frames. Rank 0 evaluates, on the same episodes each time.

    Args:
        method: The method being trained.
        dataset: The dataset that `method` is trained on.
        evaluators: The evaluator of each logged mode. Only `evaluators["train"]` affects policy selection.
        seeds: The seeds of the validation episodes.
        validation_count: The number of evenly spaced validations, in addition to one at the end of each phase.
        keep_best: Whether the final policy is the one with the highest validation return, instead of the last one.
        reward_threshold: If given, training stops when the validation return is at least this value.

    Attributes:
        final_metrics: The result of `Method.compute_final_metrics`, once training has ended.
        external_teacher_means: The scores of a teacher that the run does not train. Each validation repeats them.
    """

    def __init__(
        self,
        method: Method,
        dataset: EnvironmentDataset,
        evaluators: Mapping[str, Evaluator],
        seeds: Sequence[int],
        validation_count: int,
        keep_best: bool,
        reward_threshold: float | None = None,
    ) -> None:
        super().__init__(method, dataset)
        self.evaluators, self.seeds = evaluators, seeds
        self.validation_count, self.keep_best = validation_count, keep_best
        self.reward_threshold = reward_threshold
        self.last_frames = self.best_frames = 0
        self.best_return = -float("inf")
        self.best_weights: dict[str, torch.Tensor] | None = None
        self.final_metrics: dict[str, float] = {}
        self.external_teacher_means: dict[str, float] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for evaluator in self.evaluators.values():
            evaluator.bf16 = self.method.executor.bf16  # the Trainer's precision can have changed it

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        if self.is_due(self.validation_count, self.last_frames):
            if self.method.get_policy().observation_key in self.schedule.phase.observation_keys:
                run_validation_loop(trainer)
            elif trainer.is_global_zero and trainer.enable_validation:
                # The phase does not train the policy. In the loop, a callback that monitors its return would raise.
                self.log_metrics(trainer, self._evaluate_teacher())
            self.last_frames = self.schedule.frames
            if self.schedule.is_finished:
                self._update_final_metrics(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Validate the last weights of a run that stops early, so that they can be selected and saved."""
        if not self.schedule.is_finished and trainer.enable_validation:
            if self.last_frames != self.schedule.frames or self.best_frames == 0:
                run_validation_loop(trainer)
            self._update_final_metrics(trainer)

    def compute_validation_metrics(self, trainer: Trainer) -> dict[str, float]:
        """Evaluate the policy, and the teacher if it acts. `Method.validation_step` calls this on every rank."""
        metrics = self._evaluate_teacher() | self._evaluate_policy() if trainer.is_global_zero else {}
        metrics = trainer.strategy.broadcast(metrics)
        if trainer.state.fn != TrainerFn.FITTING:
            return metrics
        self.last_frames, mean_return = self.schedule.frames, metrics["eval/return"]
        if mean_return >= self.best_return:
            self.best_return, self.best_frames = mean_return, self.schedule.frames
            if self.keep_best:
                self.best_weights = copy.deepcopy(self.method.get_policy().state_dict())
        if self.reward_threshold is not None and mean_return >= self.reward_threshold:
            trainer.should_stop = True
        return metrics | {"eval/best_return": self.best_return}

    def get_final_policy(self) -> Policy:
        """Return a copy of the method's policy, with the best validated weights if `keep_best` is set."""
        policy = copy.deepcopy(self.method.get_policy())
        if self.best_weights is not None:
            policy.load_state_dict(self.best_weights)
        return policy

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in STATE_KEYS}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for key in STATE_KEYS:
            setattr(self, key, state_dict[key])

    def _evaluate_teacher(self) -> dict[str, float]:
        teacher = self.method.get_teacher_policy()
        if teacher is None:
            return {}
        means = self.external_teacher_means
        if self.schedule.phase.actor == "teacher":
            means = self.evaluators["train"].evaluate(teacher, self.seeds).compute_means()
            if self.schedule.is_phase_finished and self.method.updates >= teacher_check.MIN_UPDATE_COUNT:
                self._report_teacher_failure(means)
        return {f"eval/teacher_{name}": value for name, value in means.items()}

    def _report_teacher_failure(self, means: Mapping[str, float]) -> None:
        if reason := teacher_check.describe_teacher_failure(means, self.dataset.collector.episodes):
            logger.warning(
                "The teacher has not learned the task: %s. That bounds its student's return. Stop the run, and try "
                "more frames, a higher initial_stddev or another discount.",
                reason,
            )

    def _evaluate_policy(self) -> dict[str, float]:
        policy = self.method.get_policy()
        metrics: dict[str, float] = {}
        for mode, evaluator in self.evaluators.items():
            prefix = "eval/" if mode == "train" else f"eval/{mode}/"
            means = evaluator.evaluate(policy, self.seeds).compute_means()
            metrics |= {prefix + name: value for name, value in means.items()}
        return metrics

    @torch.no_grad()
    def _update_final_metrics(self, trainer: Trainer) -> None:
        collector = self.dataset.collector
        if trainer.is_global_zero and collector.replay_buffer is not None:  # None after a stop at a phase switch
            policy, lengths = self.get_final_policy().eval(), [episode.length for episode in collector.episodes]
            metrics = self.method.compute_final_metrics(policy, collector.replay_buffer, lengths)
            # A checkpoint cannot store a NumPy scalar, and JSON cannot store a tensor.
            self.final_metrics = {key: value if type(value) is int else float(value) for key, value in metrics.items()}
