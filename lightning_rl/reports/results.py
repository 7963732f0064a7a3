"""The data model of a report: a study's finished runs, and the runs that it excludes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from lightning_rl.teacher_names import is_run_name

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Curve(NamedTuple):
    """A metric's values `y` at the positions `x`, which are frames unless stated otherwise."""

    x: np.ndarray
    y: np.ndarray


@dataclass
class Score:
    """The final evaluation of one run in one mode.

    Attributes:
        mode: The evaluation mode.
        source: Identifies the clips, colors or textures that the mode used.
        values: The metrics, such as `return` and `episodes`.
        label: `mode`, followed by `source` if the study has several sources for that mode.
    """

    mode: str
    source: str
    values: dict[str, float]
    label: str = ""


@dataclass
class Run:
    """A finished result of a run.

    Attributes:
        id: The MLflow run id.
        seed: The run's seed.
        settings: The settings that must be equal for two runs to be pooled.
        scores: One score for each mode, with `train` first.
        final_metrics: The method's final metrics.
        train_seconds: The training time.
        frames: The frames collected.
        budget_frames: The `frames` setting, including extensions.
        curves: Metric histories, by metric name.
        phase_switch_frames: The frame count at the end of each phase but the last.
        method: The algo, followed by the settings that distinguish its variants in the study.
    """

    id: str
    seed: int
    settings: dict[str, str]
    scores: list[Score]
    final_metrics: dict[str, float]
    train_seconds: float
    frames: int
    budget_frames: int
    curves: dict[str, Curve] = field(default_factory=dict)
    phase_switch_frames: list[float] = field(default_factory=list)
    method: str = ""

    @property
    def algo(self) -> str:
        return self.settings["algo"]

    @property
    def env(self) -> str:
        return self.settings["env"]

    @property
    def stored_run_settings(self) -> tuple[str, ...]:
        """The settings that name a stored run, whose training the run's `frames` omits, as `name=value`."""
        names = ["init_checkpoint"] if self.settings.get("init_checkpoint", "None") != "None" else []
        names += ["teacher"] if is_run_name(self.settings.get("teacher")) else []
        return tuple(f"{name}={self.settings[name]}" for name in names)


class Budget(NamedTuple):
    """The `frames`, `policy_selection` and stored runs that must be equal for two methods to be ranked on a task."""

    frames: int
    policy_selection: str
    stored_run_settings: tuple[str, ...]

    def __str__(self) -> str:
        return ", ".join([f"{self.frames:,} frames", f"{self.policy_selection} policy", *self.stored_run_settings])


class ExcludedRun(NamedTuple):
    """A run that no statistic includes. `state` is failed, stopped, unfinished, missing or duplicate."""

    label: str
    state: str
    reason: str


@dataclass
class StudyResults:
    """The input of a report. `runs` is sorted by env, method and seed, and then newest first."""

    name: str
    runs: list[Run]
    excluded_runs: list[ExcludedRun]

    @property
    def methods(self) -> list[str]:
        return sorted({run.method for run in self.runs})

    @property
    def budgets(self) -> dict[tuple[str, str], Budget]:
        """The budget of each env and method."""
        return {
            (run.env, run.method): Budget(
                run.budget_frames, run.settings.get("policy_selection", "last"), run.stored_run_settings
            )
            for run in self.runs
        }


def select_one_run_per_seed(runs: Iterable[Run]) -> list[Run]:
    """Return the first of `runs` for each method, env and seed. The others differ only in their test modes."""
    return [seed_runs[0] for seed_runs in group_by(runs, lambda run: (run.method, run.env, run.seed)).values()]


def group_by(items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group `items` by `get_key(item)`, preserving their order."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)
