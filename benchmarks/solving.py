"""The whole process of a run that stops at a return threshold: our defaults against Stable-Baselines3's tuned DQN."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from benchmarks.sb3_baselines import train_baseline_to_threshold
from benchmarks.sizes import Workload
from benchmarks.timing import Comparison, call_in_subprocess, make_speedup, run_json_command


def train_to_threshold(env: str, return_threshold: float, seed: int) -> float:
    """Run `train` for `ddqn_per` with `env`, `return_threshold` and `seed`, and return its mean test return."""
    result = run_json_command("train", algo="ddqn_per", env=env, seed=seed, reward_threshold=return_threshold)
    return result["scores"]["train"]["return"]


def measure_runs(
    train: Callable[[str, float, int], float], env: str, return_threshold: float, seeds: Sequence[int]
) -> tuple[float, str]:
    """Call `train` for each of `seeds`. Return the median seconds, and a label that counts the solved runs."""
    durations, solved_count = [], 0
    for seed in seeds:
        start_time = time.perf_counter()
        solved_count += train(env, return_threshold, seed) >= return_threshold
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), f"{solved_count} of {len(seeds)} solved"


def run_benchmarks(workload: Workload) -> Iterator[Comparison]:
    """Yield the speedup of the median over the seeds of `workload`, for each of its environments."""
    train_baseline = functools.partial(call_in_subprocess, train_baseline_to_threshold)
    for env, threshold in workload.return_thresholds.items():
        value, our_label = measure_runs(train_to_threshold, env, threshold, workload.seeds)
        baseline_value, their_label = measure_runs(train_baseline, env, threshold, workload.seeds)
        label = f"`ddqn_per reward_threshold={threshold}`, {env}, {our_label}"
        yield make_speedup(label, f"Stable-Baselines3, {their_label}", "s", value, baseline_value, "4")
