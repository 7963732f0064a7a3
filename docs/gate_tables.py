"""The result tables of docs/methods/svm-rfe.md, from the rows that benchmarks/gates.py writes."""

import gymnasium
import numpy as np
import pandas as pd
from scipy import stats

from docs.result_tables import format_markdown_table


def format_score_table(rows: pd.DataFrame) -> str:
    """Return the scores of each task and variant in `rows`."""
    lines = []
    for (env, variant), runs in _index_by_run(rows).groupby(["env", "variant"], sort=False):
        returns = runs["return"]
        solved_count = (returns >= gymnasium.spec(env).reward_threshold).sum()
        lines.append(
            [
                *(f"`{env}`", variant, f"{runs.admission_rate.mean():.0%}", f"{solved_count}/{len(runs)}"),
                *(_format_interval(returns), f"{returns.min():.1f}, {returns.max():.1f}"),
                *(_format_interval(runs.return_last), _format_interval(runs.mean_validation_return)),
            ]
        )
    header = ["Task", "Variant", "Admitted", "Solved", "Selected policy", "Worst, best seed", "Last policy"]
    return format_markdown_table([*header, "Mean validation return"], lines)


def format_control_table(rows: pd.DataFrame) -> str:
    """Return the differences between each filter in `rows` and its random control, paired by seed."""
    runs, lines = _index_by_run(rows).sort_index(), []
    for env in rows.env.unique():
        for gate in ("paper", "td"):
            if (env, f"random as {gate}") in runs.index:
                filtered_runs = runs.loc[env, f"gate={gate}"]
                difference = (filtered_runs - runs.loc[env, f"random as {gate}"]).dropna()
                intervals = map(_format_interval, (difference["return"], difference.mean_validation_return))
                time_fraction = (filtered_runs.gate_seconds / filtered_runs.train_seconds).mean()
                lines.append([f"`{env}`", gate, *intervals, f"{time_fraction:.1%}"])
    header = ["Task", "`gate`", "Selected policy, minus control", "Mean validation return, minus control"]
    return format_markdown_table([*header, "Filter time"], lines)


def _index_by_run(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.set_index(["env", "variant", "seed"]).astype(float)


def _format_interval(values: pd.Series) -> str:
    """Return the mean of `values`, one for each seed, with its 95% bootstrap confidence interval."""
    low, high = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    return f"{values.mean():.1f} [{low:.1f}, {high:.1f}]"
