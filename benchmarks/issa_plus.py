"""The whole process of the default `issa_plus` run on walker_walk, against its time limit."""

import time
from collections.abc import Iterator

from benchmarks.sizes import Workload
from benchmarks.timing import Comparison, make_speedup, run_json_command

TARGET_MINUTES = 8


def run_benchmarks(workload: Workload) -> Iterator[Comparison]:
    """Yield one comparison, whose label states the run's test returns. `workload` can override its settings."""
    start_time = time.perf_counter()
    result = run_json_command("train", algo="issa_plus", env="walker_walk", **workload.issa_plus_overrides)
    minutes = (time.perf_counter() - start_time) / 60
    returns = ", ".join(f"{score['return']:.0f} in `{mode}`" for mode, score in result["scores"].items())
    label = f"`issa_plus`, walker_walk, {result['frames']:,} frames, return {returns}"
    yield make_speedup(label, "the time limit", "min", minutes, TARGET_MINUTES, "1")
