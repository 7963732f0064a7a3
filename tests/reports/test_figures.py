import pytest
from report_helpers import log_run

from lightning_rl.reports.curves import convert_frames_to_seconds
from lightning_rl.reports.figures import make_figures
from lightning_rl.reports.loading import read_results

pytestmark = pytest.mark.usefixtures("workdir")

SINGLE_PHASE_HISTORY = {"eval/return": {50: 0, 100: 1}, "run/seconds": {50: 1, 100: 4}}
TWO_PHASE_HISTORY = {
    "eval/teacher_return": {25: 7, 50: 9},
    "eval/return": {25: 1, 50: 2, 75: 3, 100: 4},
    "run/phase": {25: 1, 50: 1, 75: 2, 100: 2},
    "run/seconds": {50: 1, 100: 4},
}


def make_figures_by_name():
    return {item.name: item.figure for item in make_figures(read_results("study"), {})}


def get_line_points(figure):
    return [line.get_xydata().tolist() for line in figure.axes[0].lines]


def test_figures_show_teacher_student_and_phase_switch():
    log_run(1, 4, "issa", "walker_walk", history=TWO_PHASE_HISTORY, transfer_fraction=0.5)
    figures = make_figures_by_name()
    assert get_line_points(figures["ablation"]) == [
        [[25, 7], [50, 9], [75, 3], [100, 4]],
        [[50, 0], [50, 1]],
        [[0, 2], [25, 3], [50, 4]],
    ]
    assert get_line_points(figures["learning_seconds"])[-1] == [[1, 0], [1, 1]]
    assert convert_frames_to_seconds(read_results("study").runs[0], [25, 75]).tolist() == [0.5, 2.5]


def test_ablation_figure_selects_runs_by_setting_instead_of_algo():
    log_run(1, 4, "other", history=TWO_PHASE_HISTORY)
    log_run(1, 4, "control", history=SINGLE_PHASE_HISTORY, transfer_fraction=0)
    assert "ablation" not in make_figures_by_name()
    log_run(1, 4, "custom", history=TWO_PHASE_HISTORY, transfer_fraction=0.5)
    (legend,) = make_figures_by_name()["ablation"].legends
    assert [text.get_text() for text in legend.get_texts()] == ["control", "custom", "custom_pv"]


def test_figures_use_newest_run_of_a_duplicate_seed():
    log_run(1, {"train": 1, "color_hard": 1}, history=SINGLE_PHASE_HISTORY)
    log_run(1, 7, history=SINGLE_PHASE_HISTORY | {"eval/return": {50: 6, 100: 7}})
    assert get_line_points(make_figures_by_name()["learning_frames"]) == [[[50, 6], [100, 7]]]
    log_run(1, {"color_easy": 9})
    assert get_line_points(make_figures_by_name()["final_return"])[-1] == [[0, 7]]


def test_run_without_logged_seconds_has_only_a_curve_against_frames():
    log_run(1, 1, history={"eval/return": {100: 1}})
    assert list(make_figures_by_name()) == ["final_return", "learning_frames"]
