"""Matplotlib primitives for a report's figures: subplot grids, curves with error bands, and legends."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from lightning_rl.reports.curves import align_curves
from lightning_rl.reports.results import Curve

RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a name can contain dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}
SUBPLOT_WIDTH_INCHES, SUBPLOT_HEIGHT_INCHES = 3.4, 2.5
MAX_COLUMN_COUNT = 3

Color = tuple[float, float, float, float]


class Palette:
    """Assigns each label one color for all figures. `labels` get the first colors, and others the next on first use."""

    def __init__(self, labels: Iterable[str]) -> None:
        indices = (*range(0, 20, 2), *range(1, 20, 2))  # tab20 alternates dark and light shades; use dark ones first
        self._color_cycle = itertools.cycle(colormaps["tab20"](index) for index in indices)
        self._color_by_label = dict(zip(labels, self._color_cycle, strict=False))

    def get_color(self, label: str) -> Color:
        """Return the RGBA color of `label`."""
        if label not in self._color_by_label:
            self._color_by_label[label] = next(self._color_cycle)
        return self._color_by_label[label]


def make_subplots(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    """Return a figure and its subplots, one for each of `titles`, in row-major order."""
    column_count = min(len(titles), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(titles) / column_count)
    figure = Figure((column_count * SUBPLOT_WIDTH_INCHES, row_count * SUBPLOT_HEIGHT_INCHES), layout="constrained")
    subplots = []
    for index, title in enumerate(titles):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set(title=title, xlabel=x_label, ylabel="" if index % column_count else y_label)
        axes.locator_params(nbins=5)
        if x_label == "frames":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        subplots.append(axes)
    return figure, subplots


def plot_mean_curve(axes: Axes, curves: Sequence[Curve], color: Color, line_style: str = "-") -> None:
    """Plot the mean of `curves`, with a band of one sample standard deviation if there are several."""
    if not curves:
        return
    x, y = align_curves(curves)  # y: [seeds, points]
    mean = y.mean(0)
    axes.plot(x, mean, line_style, color=color, linewidth=1.4, marker="o" if len(x) == 1 else "")
    if len(y) > 1:
        std = y.std(0, ddof=1)
        axes.fill_between(x, mean - std, mean + std, color=color, alpha=0.15, linewidth=0)


def plot_phase_switches(axes: Axes, positions_by_seed: Sequence[Iterable[float]], color: Color) -> None:
    """Plot a dotted vertical line for each phase switch, at its mean x position over the seeds."""
    for positions in zip(*positions_by_seed, strict=False):
        axes.axvline(float(np.mean(positions)), color=color, linestyle=":", linewidth=1)


def add_legend(figure: Figure, labels: Iterable[str], palette: Palette) -> None:
    """Add a legend of the distinct `labels` below the subplots, and enlarge `figure` to fit it."""
    names = sorted(set(labels))
    handles = [Line2D([], [], color=palette.get_color(name), linewidth=4) for name in names]
    entry_width_inches = 0.6 + 0.07 * max(map(len, names))
    column_count = max(1, min(len(names), int(figure.get_figwidth() / entry_width_inches)))
    figure.set_figwidth(max(figure.get_figwidth(), min(entry_width_inches, 12)))
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(names) / column_count))
    figure.legend(handles, names, loc="outside lower center", ncols=column_count, frameon=False)
