"""Utilities that the benchmarks share: result rows, timers, process isolation and hardware measurements."""

import contextlib
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lightning_rl.runtime.resources import get_cpu_count, has_native_bf16

T = TypeVar("T")
REPOSITORY_ROOT = Path(__file__).parents[1]


class Comparison(NamedTuple):
    """One row of docs/results/speed.csv: our measurement of a workload, a baseline's, and the target ratio."""

    workload: str
    baseline: str
    unit: str
    value: float
    baseline_value: float
    ratio: float
    target: str = ""


def make_speedup(
    workload: str, baseline: str, unit: str, value: float, baseline_value: float, target: str = ""
) -> Comparison:
    """Compare two durations by `baseline_value / value`, which is above 1 if `value` is shorter."""
    return Comparison(workload, baseline, unit, value, baseline_value, baseline_value / value, target)


def make_ratio(
    workload: str, baseline: str, unit: str, value: float, baseline_value: float, target: str = ""
) -> Comparison:
    """Compare two measurements by `value / baseline_value`."""
    return Comparison(workload, baseline, unit, value, baseline_value, value / baseline_value, target)


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the duration of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function: Callable[[], object], repeat_count: int, warmup_count: int = 1) -> float:
    """Return the median duration of `repeat_count` calls of `function`, after `warmup_count` discarded calls."""
    return statistics.median([measure_seconds(function) for _ in range(warmup_count + repeat_count)][warmup_count:])


def call_in_subprocess(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function` in a spawned process, which inherits no allocator setting, thread pool or OpenGL context."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **kwargs).result()


def make_command(*arguments: object) -> list[str]:
    """Return the command line that runs `lightning-rl` with `arguments` in this interpreter."""
    return [sys.executable, "-m", "lightning_rl", *map(str, arguments)]


def run_command(command: list[str]) -> str:
    """Run `command` and return its standard output. Raise `RuntimeError` with its standard error if it fails."""
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} exited with status {process.returncode}:\n{process.stderr}")
    return process.stdout


def run_json_command(*arguments: str, **settings: Any) -> dict[str, Any]:
    """Run `lightning-rl` with `arguments` and the overrides `settings`, and return the result that it prints."""
    overrides = [f"{key}={value}" for key, value in settings.items()]
    return json.loads(run_command(make_command(*arguments, *overrides, "--json")))


@contextlib.contextmanager
def use_temporary_directory() -> Iterator[Path]:
    """Change to an empty working directory, so that benchmark runs are not stored in the user's `mlruns/`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield Path(directory)


def enable_early_capture() -> None:
    """Capture graphs after one call, so that a few updates measure the steady-state speed of a long run."""
    from lightning_rl.optim import graph_capture

    graph_capture.CALLS_BEFORE_CAPTURE = 1


def list_precisions() -> list[str]:
    """Return the values of `precision` that this CPU supports natively."""
    return ["float32", "bf16"] if has_native_bf16() else ["float32"]


def measure_peak_gflops(precision: str) -> float:
    """Return the matrix multiplication throughput on all cores, in GFLOP/s, with the faster of torch's two backends."""
    import torch

    size = 2048
    x = torch.randn(size, size).to(torch.bfloat16 if precision == "bf16" else torch.float32)
    products = lambda: x @ x, lambda: torch.ops.mkldnn._linear_pointwise(x, x, None, "none", [], "")
    return 2e-9 * size**3 / min(measure_median_seconds(product, 5) for product in products)


def describe_hardware() -> str:
    """Return this package's version, the core count, CPU model, instruction sets, GPU and torch version in one line."""
    import torch

    cpu_line = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    fields = [f"release {metadata.version('lightning-rl')} on {get_cpu_count()} cores of {cpu_line.partition(': ')[2]}"]
    fields += [torch.backends.cpu.get_cpu_capability(), "bf16" if has_native_bf16() else "no bf16"]
    fields += [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return ", ".join([*fields, f"torch {torch.__version__.partition('+')[0]}"])
