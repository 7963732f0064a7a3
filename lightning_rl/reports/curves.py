"""Transform the learning curve of one run, and combine the curves of several seeds."""

from collections.abc import Sequence

import numpy as np

from lightning_rl.reports.results import Curve, Run


def convert_frames_to_seconds(run: Run, frames: np.ndarray | Sequence[float]) -> np.ndarray:
    """Return the training time of `run` at each of `frames`, interpolated linearly."""
    elapsed = run.curves["run/seconds"]
    return np.interp(np.asarray(frames), np.r_[0, elapsed.x], np.r_[0, elapsed.y])


def compute_running_max(curve: Curve) -> Curve:
    """Return the cumulative maximum of `curve`."""
    return Curve(curve.x, np.maximum.accumulate(curve.y))


def extract_last_phase(run: Run) -> Curve:
    """Return the validation curve of the last phase of `run`, shifted to start at frame 0."""
    frames, returns = run.curves["eval/return"]
    start_frame = run.phase_switch_frames[-1]
    in_last_phase = frames >= start_frame
    return Curve(frames[in_last_phase] - start_frame, returns[in_last_phase])


def join_teacher_and_student(run: Run) -> Curve:
    """Return the teacher's validation curve, followed by the student's after the teacher is removed."""
    student, teacher = run.curves["eval/return"], run.curves.get("eval/teacher_return")
    if teacher is None:
        return student
    after_teacher = student.x > teacher.x[-1]
    return Curve(np.r_[teacher.x, student.x[after_teacher]], np.r_[teacher.y, student.y[after_teacher]])


def align_curves(curves: Sequence[Curve]) -> Curve:
    """Interpolate `curves` onto one grid, which spans the intersection of their x ranges.

    Returns:
        A curve with `x` of shape [points] and `y` of shape [len(curves), points]. If the ranges do not intersect, it
        has one point: the last values, at the mean of their positions.
    """
    if all(np.array_equal(curve.x, curves[0].x) for curve in curves):
        return Curve(curves[0].x, np.array([curve.y for curve in curves]))
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    if start > end:
        return Curve(np.mean([curve.x[-1:] for curve in curves], 0), np.array([curve.y[-1:] for curve in curves]))
    grid = np.linspace(start, end, max(len(curve.x) for curve in curves))
    return Curve(grid, np.array([np.interp(grid, *curve) for curve in curves]))


def select_worst_and_best(curves: Sequence[Curve]) -> tuple[Curve, Curve]:
    """Return the curves with the lowest and the highest mean. A pointwise extremum would match no actual run."""
    ranked = sorted(curves, key=lambda curve: curve.y.mean())
    return ranked[0], ranked[-1]
