"""The overhead of Lightning, logging, progress output and checkpoints, and the slowdown from a concurrent run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lightning_rl
from benchmarks.timing import (
    Comparison,
    call_in_subprocess,
    make_ratio,
    make_speedup,
    measure_seconds,
    run_json_command,
)
from lightning_rl.runtime.process import use_torch_threads
from lightning_rl.training.time_estimate import estimate_iteration_seconds

SETTINGS_BY_ALGO = {
    "ddqn_per": {"env": "Acrobot-v1"},
    "drqv2": {"env": "cartpole_swingup", "frames": 8000, "episode_frames": 200},
}
MINIMAL_EVALUATION = {"validations": 0, "validation_episodes": 1, "episodes": 1, "modes": "train"}


def measure_plain_loop_seconds(**settings: Any) -> float:
    """Return the seconds to train with `settings` in a loop that has no Trainer and no callbacks."""
    components = lightning_rl.build(**settings, execution="traced")
    config, method, dataset = components.config, components.method, components.stream
    # A run estimates its duration before its timer starts, so `train_seconds` excludes each library's first-call cost.
    estimate_iteration_seconds(components, method.device)

    def run_training_loop() -> None:
        while not dataset.schedule.is_finished:
            method.training_step(dataset.collect_iteration())

    with use_torch_threads(config.run.threads):
        return measure_seconds(run_training_loop)


def measure_run_seconds(settings: dict[str, Any]) -> float:
    """Return the `train_seconds` of a `train` command with `settings`."""
    return run_json_command("train", **settings, save_video=False, log_model=False)["train_seconds"]


def run_benchmarks() -> Iterator[Comparison]:
    """Yield, for each method, a run against a plain loop, and two concurrent runs against a single one."""
    for algo, algo_settings in SETTINGS_BY_ALGO.items():
        settings = {"algo": algo, **algo_settings, **MINIMAL_EVALUATION}
        single_seconds = measure_run_seconds(settings)
        loop_seconds = call_in_subprocess(measure_plain_loop_seconds, **settings)
        yield make_ratio(f"A run of `{algo}`", "a plain training loop", "s", single_seconds, loop_seconds, "under 1.1")
        with ThreadPoolExecutor(2) as pool:
            concurrent_seconds = max(pool.map(measure_run_seconds, [settings] * 2))
        workload = f"The slower of two concurrent `{algo}` runs"
        yield make_speedup(workload, "a single run", "s", concurrent_seconds, single_seconds, "0.4")
