"""End teacher training when the teacher's validation return stops improving, which leaves the rest to the student."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Trainer

from lightning_rl.callbacks.base import IterationCallback, MetricHistory
from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.methods.base import Method

INTERVAL_COUNT = 12  # the teacher is evaluated at the start of each of this many equal parts of its planned phase
STOPPING_EPISODE_COUNT = 5
PLATEAU_INTERVAL_COUNT = 3
MIN_SUCCESS_RATE = 0.8

# Fractions of the improvement from the first return to the best one.
MIN_RECENT_IMPROVEMENT = 0.03
MAX_DECREASE = 0.1
MAX_RETURN_STD = 0.25


def has_converged(returns: Sequence[float], statistics: Mapping[str, Any]) -> bool:
    """Return whether a teacher has learned its task and no longer improves.

    A constant return is not sufficient: a teacher that has not yet found the reward also has one.

    Args:
        returns: The mean return of each evaluation so far. The first is that of the untrained teacher.
        statistics: `EvaluationResult.compute_statistics` of the latest evaluation.
    """
    if len(returns) <= PLATEAU_INTERVAL_COUNT:
        return False
    best_return, improvement = max(returns), max(returns) - returns[0]
    return (
        best_return - max(returns[:-PLATEAU_INTERVAL_COUNT]) < MIN_RECENT_IMPROVEMENT * improvement
        and best_return - returns[-1] <= MAX_DECREASE * improvement
        and statistics["return_std"] <= MAX_RETURN_STD * improvement
        and statistics.get("success", 1.0) >= MIN_SUCCESS_RATE
    )


class TeacherStopping(IterationCallback):
    """Shortens a phase that has `can_end_early` to one more interval, once its teacher has converged.

    The phase's schedules then reach their final values within that interval. The evaluations are separate from those
    of `Validation`, so that `validations` and `validation_episodes` do not affect training.

    Args:
        method: The method being trained.
        dataset: The dataset that `method` is trained on.
        evaluator: Runs the training scene. Ranks other than 0 pass None, and receive the results of rank 0.
        seeds: The seeds of the episodes.

    Attributes:
        returns: The teacher's mean return in each evaluation so far.
    """

    def __init__(
        self, method: Method, dataset: EnvironmentDataset, evaluator: Evaluator | None, seeds: Sequence[int]
    ) -> None:
        super().__init__(method, dataset)
        self.evaluator, self.seeds = evaluator, seeds
        self.returns: list[float] = []

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        schedule = self.schedule
        if not schedule.can_shorten_phase:
            return
        start, end = schedule.planned_spans[schedule.position.phase_index]
        interval_steps = max(1, (end - start) // INTERVAL_COUNT)
        if not start + len(self.returns) * interval_steps <= schedule.vector_step_count < end - interval_steps:
            return
        statistics: dict[str, Any] = {}
        if self.evaluator is not None and (teacher := self.method.get_teacher_policy()) is not None:
            statistics = self.evaluator.evaluate(teacher, self.seeds).compute_statistics()
        statistics = trainer.strategy.broadcast(statistics)
        self.returns.append(statistics["return"])
        self.log_metrics(trainer, {"eval/teacher_stopping_return": statistics["return"]})
        if has_converged(self.returns, statistics):
            schedule.shorten_phase(schedule.vector_step_count + interval_steps)

    def state_dict(self) -> dict[str, Any]:
        return {"returns": list(self.returns)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.returns = list(state_dict["returns"])
