import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_rl.reports.statistics import (
    compute_mean_and_std,
    estimate_improvement_probability,
    estimate_interquartile_mean,
)

score_lists = st.lists(st.integers(0, 4), min_size=1, max_size=6)


def test_std_uses_bessel_correction():
    assert compute_mean_and_std([1, 3, 5]) == (3, 2)  # the population standard deviation is 1.63
    assert math.isnan(compute_mean_and_std([7])[1])


def test_interquartile_mean_trims_pooled_runs():
    # The middle half is 3, 4, 5, 12. The median is 4.5, and the mean of the per-task results is 29.25.
    assert estimate_interquartile_mean([[1, 2, 3, 4], [5, 12, 100, 1000]]).value == 6


def test_bootstrap_is_stratified_by_task():
    # Pooled resampling would vary the number of ones, and widen the interval.
    assert estimate_interquartile_mean([[0, 0, 0, 0], [1, 1, 1, 1]]) == (0.5, 0.5, 0.5)


def test_interval_matches_exact_bootstrap_distribution():
    # Three runs are not trimmed. Three ones have probability 1/27 = 3.7%: inside a 95% interval, outside a 90% one.
    assert estimate_interquartile_mean([[0, 0, 1]]) == pytest.approx((1 / 3, 0, 1))


def test_single_seed_gives_nan_bounds():
    value, low, high = estimate_interquartile_mean([[1], [2, 3]])
    assert value == 2 and math.isnan(low) and math.isnan(high)


def test_improvement_probability_counts_ties_as_half_and_weights_tasks_equally():
    # 2.5 of 4 pairs on the first task, and 0 of 6 on the second.
    assert estimate_improvement_probability([[1, 3], [10, 11, 12]], [[1, 2], [20, 21]]).value == (2.5 / 4 + 0) / 2
    assert estimate_improvement_probability([[5, 6]], [[1, 2]]) == (1, 1, 1)


@given(score_lists, score_lists)
def test_improvement_probability_matches_pairwise_reference(scores, baseline_scores):
    expected = np.mean([(a > b) + (a == b) / 2 for a in scores for b in baseline_scores])
    assert estimate_improvement_probability([scores], [baseline_scores]).value == pytest.approx(expected)
