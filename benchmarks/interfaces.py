"""Startup, evaluation, export and the replay buffer. Scaling is measured between an input and one ten times larger."""

import functools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import (
    REPOSITORY_ROOT,
    Comparison,
    call_in_subprocess,
    make_command,
    make_ratio,
    measure_median_seconds,
    measure_seconds,
    run_command,
)
from benchmarks.update import fill_replay_buffer
from lightning_rl.data.replay.buffer import ReplayBuffer
from lightning_rl.data.replay.prioritized_sampler import PrioritizedSampler
from lightning_rl.envs.backgrounds import DEFAULT_VIDEO_ROOT
from lightning_rl.runtime.process import configure_process
from lightning_rl.storage.serialization import read_tensors, write_tensors

RUN_SETTINGS = {"algo": "issa_plus", "env": "cheetah_run", "preset": "debug"}
VIDEO_ROOT = REPOSITORY_ROOT / DEFAULT_VIDEO_ROOT


def compare_scaling(workload: str, size: int, size_unit: str, unit: str, measure: Callable[[int], float]) -> Comparison:
    """Compare `measure(10 * size)` with `measure(size)`. `size_unit` names what `size` counts."""
    large_label, small_label = f"{workload}, {10 * size:,} {size_unit}", f"{size:,} {size_unit}"
    return make_ratio(large_label, small_label, unit, measure(10 * size), measure(size))


def measure_startup_seconds(command: list[str]) -> float:
    """Return the seconds until `command` prints its run id, which is its last output before the first frame."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        next(line for line in process.stdout or () if line.startswith("Run "))
        elapsed_seconds = time.perf_counter() - start_time
        process.communicate()
    return elapsed_seconds


def compare_startup_times() -> Iterator[Comparison]:
    """Yield the startup time of each entry point, against the time to import the dependencies."""
    overrides = [f"{key}={value}" for key, value in RUN_SETTINGS.items()]
    for name in ("Makefile", ".venv"):
        Path(name).symlink_to(REPOSITORY_ROOT / name)
    commands = {
        "make": ["make", "-o", ".venv/ready", "train", f"ARGS={' '.join(overrides)}"],
        "the command line": make_command("train", *overrides),
        "Python": [sys.executable, "-c", f"import lightning_rl; lightning_rl.train(**{RUN_SETTINGS})"],
    }
    import_command = [sys.executable, "-c", "import lightning, mlflow, torch._dynamo"]
    import_seconds = measure_median_seconds(lambda: run_command(import_command), 1)
    run_command(commands["the command line"])  # creates MLflow's database, which later runs reuse
    for entry_point, command in commands.items():
        workload, baseline = f"To the first frame, from {entry_point}", "importing torch, Lightning and MLflow"
        yield make_ratio(workload, baseline, "s", measure_startup_seconds(command), import_seconds)


def make_full_buffer(
    capacity: int, key: str, shape: tuple[int, ...], sampler: PrioritizedSampler | None = None
) -> ReplayBuffer:
    """Return a replay buffer filled with `capacity` observations of `shape` under `key`."""
    replay_buffer = ReplayBuffer(capacity, 3, 0.99, np.random.default_rng(0), sampler)
    obs = {key: torch.ones(capacity, *shape, dtype=torch.uint8 if key == "pixels" else None)}
    fill_replay_buffer(replay_buffer, obs, torch.zeros(capacity - 1))
    return replay_buffer


def measure_pixel_sampling_ms(capacity: int) -> float:
    """Return the milliseconds to sample 256 frame stacks from a buffer of `capacity` frames."""
    configure_process()
    replay_buffer = make_full_buffer(capacity, "pixels", (3, 84, 84))
    return 1000 * measure_median_seconds(lambda: replay_buffer.sample(256).obs["pixels"], 50)


def measure_prioritized_sampling_ms(capacity: int) -> float:
    """Return the milliseconds to sample 64 of `capacity` transitions by priority and to update their priorities."""
    replay_buffer = make_full_buffer(capacity, "vector", (4,), PrioritizedSampler(capacity, 0.7, 0.4))
    td_error = torch.rand(64)
    return 1000 * measure_median_seconds(lambda: replay_buffer.sample(64).update_priorities(td_error), 2000)


def measure_save_and_load_seconds(capacity: int) -> float:
    """Return the seconds to save a buffer of `capacity` frames and to load it again."""
    replay_buffer, path = make_full_buffer(capacity, "pixels", (3, 84, 84)), Path("replay.ckpt")
    save_seconds = measure_seconds(lambda: write_tensors(path, replay_buffer.state_dict()))
    load_seconds = measure_seconds(lambda: replay_buffer.load_state_dict(read_tensors(path), torch.device("cpu")))
    return save_seconds + load_seconds


def measure_eval_seconds(mode: str, episode_count: int) -> float:
    """Return the seconds of an `eval` command on the latest run, with `episode_count` episodes in `mode`."""
    video_overrides = [f"videos={VIDEO_ROOT}"] if VIDEO_ROOT.is_dir() else []
    command = make_command("eval", "latest", f"modes={mode}", f"episodes={episode_count}", *video_overrides)
    return measure_seconds(lambda: run_command(command))


def measure_export_seconds(filename: str) -> float:
    """Return the seconds of an `export` command that writes the latest run to `filename`."""
    return measure_seconds(lambda: run_command(make_command("export", "latest", "--out", filename)))


def run_benchmarks() -> Iterator[Comparison]:
    """Yield the startup comparisons, whose runs the `eval` and `export` comparisons use, then the buffer's."""
    yield from compare_startup_times()
    clip_modes = ("video_easy", "video_hard") if VIDEO_ROOT.is_dir() else ()
    for mode in ("train", "color_hard", "video_synthetic", *clip_modes):
        measure = functools.partial(measure_eval_seconds, mode)
        yield compare_scaling(f"`eval` in `{mode}`", 3, "short episodes", "s", measure)
    pt2_seconds, onnx_seconds = map(measure_export_seconds, ("policy.pt2", "policy.onnx"))
    yield make_ratio("`export` to ONNX", "to `.pt2`", "s", onnx_seconds, pt2_seconds)
    for workload, size, size_unit, unit, function in (
        ("Sampling 256 stacks", 10_000, "transitions", "ms", measure_pixel_sampling_ms),
        ("Sampling 64 by priority", 100_000, "transitions", "ms", measure_prioritized_sampling_ms),
        ("Saving and loading a replay buffer", 10_000, "frames", "s", measure_save_and_load_seconds),
    ):
        yield compare_scaling(workload, size, size_unit, unit, functools.partial(call_in_subprocess, function))
