"""Build a study's figures. The metrics and settings that its runs logged determine which figures apply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.figure import Figure

from lightning_rl.reports import curves
from lightning_rl.reports.normalization import InterquartileMeans
from lightning_rl.reports.plotting import Palette, add_legend, make_subplots, plot_mean_curve, plot_phase_switches
from lightning_rl.reports.results import Curve, Run, StudyResults, group_by, select_one_run_per_seed
from lightning_rl.reports.statistics import compute_mean_and_std

_TRANSFER_SETTING = "transfer_fraction"
_OPTIMAL_ACTION_METRIC = "optimal_action_share"
_EPISODE_LENGTH_MEASURE_PREFIX = "episodes_within_"
_MEAN_AND_STD_CAPTION = "Mean and sample standard deviation over seeds."

FigureName = Literal[
    "intervals",
    "final_return",
    "learning_frames",
    "learning_seconds",
    "ablation",
    "best_test_return",
    "training_return",
    "episode_lengths",
    "optimal_actions",
]


@dataclass(frozen=True)
class ReportFigure:
    """A Matplotlib figure with its heading and caption. `name` is its file name, without a suffix."""

    name: FigureName
    title: str
    caption: str
    figure: Figure

    @property
    def pixel_width(self) -> int:
        """The width in CSS pixels."""
        return round(100 * self.figure.get_figwidth())


def make_figures(results: StudyResults, interquartile_means: InterquartileMeans) -> Iterator[ReportFigure]:
    """Yield every figure for which `results` has data. Create and save them under `plotting.RC_PARAMS`.

    Args:
        results: The study's runs.
        interquartile_means: The estimates to plot with their confidence intervals. May be empty.
    """
    palette, runs = Palette(results.methods), select_one_run_per_seed(results.runs)
    if interquartile_means:
        yield _plot_confidence_intervals(interquartile_means, palette)
    if train_mode_runs := select_one_run_per_seed(run for run in results.runs if run.scores[0].mode == "train"):
        figure = _plot_boxes(train_mode_runs, palette, "Final return", lambda run: run.scores[0].values["return"])
        yield ReportFigure("final_return", "Final return, by seed", "Each seed's final return in mode train.", figure)
    if validated_runs := [run for run in runs if "eval/return" in run.curves]:
        yield _plot_learning_curves(validated_runs, palette, use_seconds=False)
    # A run that a callback stopped can have a validation before its first `run/seconds`.
    if timed_runs := [run for run in validated_runs if "run/seconds" in run.curves]:
        yield _plot_learning_curves(timed_runs, palette, use_seconds=True)
    transfer_runs = [run for run in validated_runs if _TRANSFER_SETTING in run.settings]
    if any(run.phase_switch_frames for run in transfer_runs):
        yield _plot_transfer_ablation(transfer_runs, palette)
    if analyzed_runs := [run for run in validated_runs if _OPTIMAL_ACTION_METRIC in run.final_metrics]:
        yield from _make_replay_analysis_figures(analyzed_runs, palette)


def _make_replay_analysis_figures(runs: list[Run], palette: Palette) -> Iterator[ReportFigure]:
    """Yield the figures for runs that logged their episode lengths and their fraction of optimal actions."""
    yield _plot_seed_extremes(
        runs,
        palette,
        "best_test_return",
        "Running maximum of test return",
        lambda run: curves.compute_running_max(run.curves["eval/return"]),
    )
    if runs_with_episodes := [run for run in runs if "train/return" in run.curves]:
        yield _plot_seed_extremes(
            runs_with_episodes, palette, "training_return", "Training return", lambda run: run.curves["train/return"]
        )
    yield _plot_episode_lengths(runs, palette)
    figure = _plot_boxes(
        runs, palette, "Optimal actions, in %", lambda run: 100 * run.final_metrics[_OPTIMAL_ACTION_METRIC]
    )
    caption = "For each seed, the percentage of the actions in the replay buffer that the final policy also selects."
    yield ReportFigure("optimal_actions", "Optimal actions, in %, by seed", caption, figure)


def _plot_learning_curves(runs: list[Run], palette: Palette, use_seconds: bool) -> ReportFigure:
    def convert_frames(run: Run, frames: np.ndarray | Sequence[float]) -> np.ndarray:
        return curves.convert_frames_to_seconds(run, frames) if use_seconds else np.asarray(frames)

    unit, groups = "seconds" if use_seconds else "frames", _group_by_env_and_method(runs)
    figure, subplots = make_subplots(list(groups), unit, "Validation return")
    for axes, runs_by_method in zip(subplots, groups.values(), strict=True):
        for method, seed_runs in runs_by_method.items():
            color = palette.get_color(method)
            for metric, line_style in (("eval/return", "-"), ("eval/teacher_return", "--")):
                histories = [(run, run.curves[metric]) for run in seed_runs if metric in run.curves]
                plot_mean_curve(
                    axes, [Curve(convert_frames(run, x), y) for run, (x, y) in histories], color, line_style
                )
            plot_phase_switches(axes, [convert_frames(run, run.phase_switch_frames) for run in seed_runs], color)
    caption = _MEAN_AND_STD_CAPTION
    if any(run.phase_switch_frames for run in runs):
        caption += " Dashed: the teacher, which observes the state. Dotted: a phase switch."
    if use_seconds:
        caption += " Times include validation, and depend on the machine's load."
    add_legend(figure, (run.method for run in runs), palette)
    name: FigureName = "learning_seconds" if use_seconds else "learning_frames"
    return ReportFigure(name, f"Validation return versus {unit}", caption, figure)


def _plot_transfer_ablation(runs: list[Run], palette: Palette) -> ReportFigure:
    groups, labels = _group_by_env_and_method(runs), []
    figure, subplots = make_subplots(list(groups), "frames", "Validation return")
    for axes, runs_by_method in zip(subplots, groups.values(), strict=True):
        for method, seed_runs in runs_by_method.items():
            labels.append(method)
            color, algo = palette.get_color(method), seed_runs[0].algo
            plot_mean_curve(axes, [curves.join_teacher_and_student(run) for run in seed_runs], color)
            plot_phase_switches(axes, [run.phase_switch_frames for run in seed_runs], color)
            if shifted_curves := [curves.extract_last_phase(run) for run in seed_runs if run.phase_switch_frames]:
                labels.append(method.replace(algo, f"{algo}_pv", 1))
                plot_mean_curve(axes, shifted_curves, palette.get_color(labels[-1]))
    caption = (
        "The teacher's return up to the dotted line, then the student's. A curve with the suffix _pv is the student's "
        "segment shifted to frame 0, so it excludes the frames of the transfer phase. A method without a dotted line "
        "has no transfer phase."
    )
    add_legend(figure, labels, palette)
    return ReportFigure("ablation", "Ablation of the transfer phase", caption, figure)


def _plot_seed_extremes(
    runs: list[Run], palette: Palette, name: FigureName, title: str, get_curve: Callable[[Run], Curve]
) -> ReportFigure:
    """Plot one row for each task: the mean over seeds, the worst seed and the best seed."""
    groups = _group_by_env_and_method(runs)
    titles = [f"{env}: {column}" for env in groups for column in ("mean", "worst seed", "best seed")]
    figure, subplots = make_subplots(titles, "frames", title)
    for row_index, runs_by_method in enumerate(groups.values()):
        mean_axes, *extreme_axes = subplots[3 * row_index : 3 * row_index + 3]
        for axes in extreme_axes:
            axes.sharey(mean_axes)
        for method, seed_runs in runs_by_method.items():
            color, seed_curves = palette.get_color(method), [get_curve(run) for run in seed_runs]
            plot_mean_curve(mean_axes, seed_curves, color)
            for axes, curve in zip(extreme_axes, curves.select_worst_and_best(seed_curves), strict=True):
                plot_mean_curve(axes, [curve], color)
    add_legend(figure, (run.method for run in runs), palette)
    caption = "The worst and best seeds are individual runs, ranked by the mean of this curve."
    return ReportFigure(name, title, caption, figure)


def _plot_episode_lengths(runs: list[Run], palette: Palette) -> ReportFigure:
    groups, prefix = _group_by_env_and_method(runs), _EPISODE_LENGTH_MEASURE_PREFIX
    max_lengths = sorted(int(key.removeprefix(prefix)) for key in runs[0].final_metrics if key.startswith(prefix))
    figure, subplots = make_subplots(list(groups), "Maximum episode length", "Training episodes")
    for axes, runs_by_method in zip(subplots, groups.values(), strict=True):
        bar_width = 0.8 / len(runs_by_method)
        for index, (method, seed_runs) in enumerate(runs_by_method.items()):
            episode_counts = [[run.final_metrics[f"{prefix}{length}"] for run in seed_runs] for length in max_lengths]
            means, stds = np.transpose([compute_mean_and_std(counts) for counts in episode_counts])
            positions = np.arange(len(max_lengths)) - 0.4 + (index + 0.5) * bar_width
            axes.bar(positions, means, bar_width, yerr=np.nan_to_num(stds), color=palette.get_color(method))
        axes.set_xticks(range(len(max_lengths)), [str(length) for length in max_lengths])
    add_legend(figure, (run.method for run in runs), palette)
    return ReportFigure("episode_lengths", "Episodes by length", _MEAN_AND_STD_CAPTION, figure)


def _plot_boxes(runs: list[Run], palette: Palette, y_label: str, get_value: Callable[[Run], float]) -> Figure:
    groups = _group_by_env_and_method(runs)
    figure, subplots = make_subplots(list(groups), "", y_label)
    for axes, runs_by_method in zip(subplots, groups.values(), strict=True):
        for index, (method, seed_runs) in enumerate(runs_by_method.items()):
            values, color = [get_value(run) for run in seed_runs], palette.get_color(method)
            axes.boxplot(values, positions=[index], widths=0.6, showfliers=False, medianprops={"color": color})
            axes.plot([index] * len(values), values, "o", color=color, markersize=4, alpha=0.7)
        axes.set_xticks([])
    add_legend(figure, (run.method for run in runs), palette)
    return figure


def _plot_confidence_intervals(means: InterquartileMeans, palette: Palette) -> ReportFigure:
    figure, subplots = make_subplots(list(means), "Interquartile mean of normalized scores", "")
    for axes, estimates in zip(subplots, means.values(), strict=True):
        for index, (method, (value, low, high)) in enumerate(sorted(estimates.items())):
            axes.hlines(-index, low, high, color=palette.get_color(method), linewidth=8, alpha=0.4)
            axes.plot(value, -index, "o", color=palette.get_color(method))
        axes.set(yticks=[], ylim=(0.5 - len(estimates), 0.5))
    add_legend(figure, (method for estimates in means.values() for method in estimates), palette)
    caption = "95% stratified bootstrap confidence intervals."
    return ReportFigure("intervals", "Confidence intervals over all tasks", caption, figure)


def _group_by_env_and_method(runs: list[Run]) -> dict[str, dict[str, list[Run]]]:
    runs_by_env = group_by(runs, lambda run: run.env)
    return {env: group_by(env_runs, lambda run: run.method) for env, env_runs in runs_by_env.items()}
