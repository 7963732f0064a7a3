"""Times the training call of this library, Stable-Baselines3 and SBX, with equal settings and updates."""

import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.sb3_baselines import train_baseline
from benchmarks.timing import Comparison, make_speedup

BASELINE_NAMES = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}


def train_silently(**settings: Any) -> dict[str, float]:
    """Train on the CPU with `settings`, minimal evaluation and no artifacts. Return `train_seconds` and `updates`."""
    import lightning_rl
    from lightning_rl.runtime.process import silence_libraries

    silence_libraries()
    # With `progress`, the estimate of the duration would pay the first-call costs before `train_seconds` starts.
    defaults = {"save_video": False, "log_model": False, "progress": False, "accelerator": "cpu"}
    result = lightning_rl.train(**defaults | {"episodes": 1, "validation_episodes": 1, "validations": 0} | settings)
    return {"train_seconds": result.train_seconds, "updates": result.updates}


def compare_training_calls(
    label: str, settings: Mapping[str, Any], sbx_target: str, sb3_target: str
) -> Iterator[Comparison]:
    """Yield one comparison for each baseline library. The times include tracing and compilation, but no imports.

    No library is warmed up: each pays its first-call costs in its first row, because its process runs only these rows.

    Args:
        label: The start of each row's workload.
        settings: Our run's settings, with `algo`, `env` and `frames`, which the baselines use too.
        sbx_target: The target speedup over SBX.
        sb3_target: The target speedup over Stable-Baselines3.
    """
    algo, env, step_count = settings["algo"], settings["env"], settings["frames"]
    result = _call_in_library_process("lightning_rl", functools.partial(train_silently, **settings))
    for (library, name), target in zip(BASELINE_NAMES.items(), (sb3_target, sbx_target), strict=True):
        baseline_result = _call_in_library_process(
            library, functools.partial(train_baseline, library, algo, env, step_count)
        )
        if baseline_result["updates"] != result["updates"]:
            raise RuntimeError(
                f"{name} made {baseline_result['updates']} updates on {env}, expected {result['updates']}."
            )
        workload = f"{label}, {env}, {result['updates']:,} updates"
        yield make_speedup(workload, name, "s", result["train_seconds"], baseline_result["train_seconds"], target)


@functools.cache
def _get_library_process(library: str) -> ProcessPoolExecutor:
    """Each library has one process for all of its rows, so that it is imported only once."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _call_in_library_process(library: str, function: Callable[[], dict[str, float]]) -> dict[str, float]:
    """Return the result of `function`, called in the process of `library` and in the current working directory."""
    return _get_library_process(library).submit(_call_in_directory, Path.cwd(), function).result()


def _call_in_directory(directory: Path, function: Callable[[], dict[str, float]]) -> dict[str, float]:
    os.chdir(directory)
    return function()
