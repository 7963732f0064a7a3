"""Tables of the benchmark returns in lightning_rl/reports/published.yaml."""

from collections import Counter

import numpy as np
import pandas as pd

from docs.result_tables import format_markdown_table
from lightning_rl.reports.published import compute_best_returns, load_benchmark_entries


def format_best_returns(rows: pd.DataFrame, benchmark: str) -> str:
    """Return the best comparable return on `benchmark` for each task and mode in `rows`, and how `rows` compare."""
    best_returns = compute_best_returns(benchmark)
    entries = [entry for entry in load_benchmark_entries(benchmark) if entry.is_comparable]
    envs, modes = rows.env.unique(), rows["mode"].unique()

    def format_cell(key: tuple[str, str]) -> str:
        names = [entry.name for entry in entries if entry.returns.get(key) == best_returns[key]]
        return f"{best_returns[key]}: {', '.join(names)}"

    lines = [[f"`{env}`", *(format_cell((mode, env)) for mode in modes)] for env in envs]
    lines.append(["Mean", *(f"{np.mean([best_returns[mode, env] for env in envs]):.0f}" for mode in modes)])
    means = rows["return"].astype(float).groupby([rows["mode"], rows.env]).mean().round()
    counts = Counter(np.sign(mean - best_returns[key]) for key, mean in means.items())
    summary = f"Our mean is ahead in {counts[1]} of these {len(means)}, level in {counts[0]} and behind in {counts[-1]}"
    return format_markdown_table(["Task", *(f"`{mode}`" for mode in modes)], lines) + f"\n**{summary}.**\n"


def format_method_returns(benchmark: str, method: str) -> str:
    """Return all published returns of `method` on `benchmark`, with a line for each mode."""
    (entry,) = (entry for entry in load_benchmark_entries(benchmark) if entry.name == method)
    modes, envs = (list(dict.fromkeys(names)) for names in zip(*entry.returns, strict=True))
    lines = []
    for mode in modes:
        returns = [entry.returns[mode, env] for env in envs]
        lines.append([f"`{mode}`", *map(str, returns), f"{np.mean(returns):.0f}"])
    return format_markdown_table(["Mode", *(f"`{env}`" for env in envs), "Mean"], lines)
