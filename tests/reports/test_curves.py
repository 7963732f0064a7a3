import numpy as np

from lightning_rl.reports.curves import align_curves, compute_running_max, select_worst_and_best
from lightning_rl.reports.results import Curve


def make_curve(x, y):
    return Curve(np.array(x, float), np.array(y, float))


def test_aligned_curves_span_intersection_of_ranges():
    x, y = align_curves([make_curve([0, 10], [0, 10]), make_curve([2, 4, 6], [1, 1, 7])])
    assert x.tolist() == [2, 4, 6] and y.tolist() == [[2, 4, 6], [1, 1, 7]]


def test_worst_and_best_curves_are_selected_by_mean():
    constant, increasing, decreasing = (make_curve([1, 2], y) for y in ([4, 4], [0, 6], [9, 1]))
    worst, best = select_worst_and_best([constant, increasing, decreasing])
    assert worst is increasing and best is decreasing


def test_running_max_never_decreases():
    assert compute_running_max(make_curve([1, 2, 3], [5, 1, 9])).y.tolist() == [5, 5, 9]
