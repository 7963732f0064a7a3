"""DQN at `preset=sb3_zoo` against Stable-Baselines3 and SBX."""

from collections.abc import Iterator

from benchmarks.libraries import compare_training_calls
from benchmarks.sizes import Workload
from benchmarks.timing import Comparison


def run_benchmarks(workload: Workload) -> Iterator[Comparison]:
    """Yield one comparison for each environment of `workload` and each baseline library."""
    for env, step_count in workload.dqn_steps.items():
        settings = {"algo": "dqn", "preset": "sb3_zoo", "env": env, "frames": step_count}
        yield from compare_training_calls("`dqn preset=sb3_zoo`", settings, sbx_target="1.2", sb3_target="2.5")
