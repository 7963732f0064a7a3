"""Statistics for small numbers of seeds, following Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLE_COUNT = 2000
CONFIDENCE_LEVEL = 0.95


class Estimate(NamedTuple):
    """A point estimate and its confidence interval. The bounds are NaN if any task has only one seed."""

    value: float
    low: float
    high: float


def compute_mean_and_std(scores: ArrayLike) -> tuple[float, float]:
    """Return the mean and the sample standard deviation of `scores`. The latter is NaN for a single score."""
    values = np.asarray(scores, float)
    return float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else np.nan


def estimate_interquartile_mean(task_scores: Sequence[ArrayLike]) -> Estimate:
    """Estimate the mean of the middle 50% of all runs.

    Args:
        task_scores: For each task, the scores of its seeds.
    """

    def compute_statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    return _run_stratified_bootstrap(task_scores, compute_statistic)


def estimate_improvement_probability(
    task_scores: Sequence[ArrayLike], baseline_task_scores: Sequence[ArrayLike]
) -> Estimate:
    """Estimate the probability that a run scores higher than a baseline run, averaged over tasks. A tie counts 0.5.

    Args:
        task_scores: For each task, the scores of the method's seeds.
        baseline_task_scores: The baseline's scores on the same tasks, in the same order.
    """
    task_count = len(task_scores)

    def compute_statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
        pairs = zip(samples[:task_count], samples[task_count:], strict=True)
        return np.mean([_compute_normalized_u(scores, baseline, axis) for scores, baseline in pairs], 0)

    return _run_stratified_bootstrap([*task_scores, *baseline_task_scores], compute_statistic)


def _compute_normalized_u(scores: np.ndarray, baseline: np.ndarray, axis: int) -> np.ndarray:
    """Return the Mann-Whitney U statistic divided by the number of pairs. Ranks avoid comparing every pair."""
    seed_count = scores.shape[axis]
    ranks = stats.rankdata(np.concatenate([scores, baseline], axis), axis=axis).take(range(seed_count), axis)
    return (ranks.sum(axis) - seed_count * (seed_count + 1) / 2) / (seed_count * baseline.shape[axis])


def _run_stratified_bootstrap(strata: Sequence[ArrayLike], compute_statistic: Callable[..., np.ndarray]) -> Estimate:
    """SciPy resamples each sample independently, so every task keeps its number of seeds."""
    samples = [np.sort(np.asarray(stratum, float)) for stratum in strata]  # invariant to the order of the runs
    value = float(compute_statistic(*samples, axis=-1))
    if min(map(len, samples)) < 2:
        return Estimate(value, np.nan, np.nan)
    low, high = stats.bootstrap(
        samples,
        compute_statistic,
        n_resamples=RESAMPLE_COUNT,
        confidence_level=CONFIDENCE_LEVEL,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value, float(low), float(high))
