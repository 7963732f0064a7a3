"""Updates at `preset=paper` on a GPU, in each precision and execution mode."""

from collections.abc import Iterator

import torch

from benchmarks.timing import Comparison, call_in_subprocess, make_speedup
from benchmarks.update import measure_method_update_seconds, measure_reference_update_seconds

PRECISION_EXECUTION_PAIRS = (("float32", "traced"), ("bf16", "eager"), ("bf16", "traced"), ("bf16", "compiled"))


def run_benchmarks() -> Iterator[Comparison]:
    """Yield one comparison for each of DrQ-v2 and ISSA and each of `PRECISION_EXECUTION_PAIRS`."""
    if not torch.cuda.is_available():
        raise SystemExit("The group `gpu` needs a CUDA device.")
    reference_seconds = call_in_subprocess(measure_reference_update_seconds, "cuda", tune_allocator=False)
    eager_seconds = call_in_subprocess(measure_method_update_seconds, "issa", "cuda", "float32", "eager")
    baselines = {"drqv2": ("the reference", reference_seconds), "issa": ("ours, eager in float32", eager_seconds)}
    for algo, (baseline, baseline_value) in baselines.items():
        for precision, execution in PRECISION_EXECUTION_PAIRS:
            value = call_in_subprocess(measure_method_update_seconds, algo, "cuda", precision, execution)
            target = "4" if (precision, execution) == ("bf16", "traced") else ""
            workload = f"`{algo}` update on a GPU, {precision}, {execution}"
            yield make_speedup(workload, baseline, "ms", 1000 * value, 1000 * baseline_value, target)
