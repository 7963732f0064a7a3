"""A sweep against the same runs in sequence, and the report at 50 and 500 runs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import (
    Comparison,
    call_in_subprocess,
    make_command,
    make_ratio,
    make_speedup,
    measure_seconds,
    run_command,
    use_temporary_directory,
)
from lightning_rl.runtime.process import silence_libraries

OVERRIDES = ("algo=ddqn", "env=CartPole-v1", "frames=15000", "validations=10", "save_video=false", "name=timing")
SWEEP_RUN_COUNT = 6
REPORT_RUN_COUNTS = (50, 500)
METHOD_COUNT, TASK_COUNT = 5, 2  # beyond these, the report's runs differ only in their seed
REPORTED_METRIC_PREFIXES = ("eval/return", "train/return", "run/seconds", "run/train_seconds", "score/", "measure/")


def measure_command_seconds(*argument_lists: tuple[str, ...]) -> float:
    """Return the total seconds of one `lightning-rl` command for each of `argument_lists`, in an empty directory."""
    with use_temporary_directory():
        return measure_seconds(lambda: [run_command(make_command(*arguments)) for arguments in argument_lists])


def measure_report_seconds() -> list[float]:
    """Return the seconds of a report, excluding imports, for each of `REPORT_RUN_COUNTS`.

    The runs are copies of one real run's settings and of the metrics that a report reads.
    """
    from mlflow.entities import Metric, Param

    import lightning_rl
    from lightning_rl.config import parse_overrides
    from lightning_rl.reports.loading import read_results
    from lightning_rl.reports.writer import write_report
    from lightning_rl.tracking.mlflow_client import connect_client, create_run

    silence_libraries()
    original_id = lightning_rl.train(**parse_overrides(OVERRIDES), progress=False).run
    client = connect_client()
    original = client.get_run(original_id).data
    keys = [key for key in original.metrics if key.startswith(REPORTED_METRIC_PREFIXES)]
    points = [point for key in keys for point in client.get_metric_history(original_id, key)]
    variants = itertools.product(range(max(REPORT_RUN_COUNTS)), range(METHOD_COUNT), range(TASK_COUNT))
    durations = []
    for previous_count, run_count in itertools.pairwise((0, *REPORT_RUN_COUNTS)):
        for seed, method_index, task_index in itertools.islice(variants, run_count - previous_count):
            overrides = {"hidden_dim": str(8 + method_index), "env": f"Task{task_index}", "seed": str(seed)}
            run_id = create_run(client, "copies", "copy")
            metrics = [
                Metric(point.key, point.value + seed * ("return" in point.key), point.timestamp, point.step)
                for point in points
            ]
            client.log_batch(run_id, metrics, [Param(*pair) for pair in (original.params | overrides).items()])
            client.set_terminated(run_id)
        durations.append(measure_seconds(lambda: write_report(read_results("copies"), Path("report"))))
    return durations


def run_benchmarks() -> Iterator[Comparison]:
    """Yield the sweep's speedup over each sequential baseline, then the report's scaling."""
    seeds = list(range(1, SWEEP_RUN_COUNT + 1))
    sweep_arguments = ("sweep", *OVERRIDES, f"seed={seeds}")
    sweep_seconds = measure_command_seconds(sweep_arguments)
    baselines = {
        "sequential `train` commands": [("train", *OVERRIDES, f"seed={seed}") for seed in seeds],
        "`--workers 1`": [(*sweep_arguments, "--workers", "1")],
    }
    workload = f"`sweep` of {SWEEP_RUN_COUNT} short `ddqn` runs"
    for baseline, argument_lists in baselines.items():
        yield make_speedup(workload, baseline, "s", sweep_seconds, measure_command_seconds(*argument_lists))
    small_count, large_count = REPORT_RUN_COUNTS
    small_seconds, large_seconds = call_in_subprocess(measure_report_seconds)
    workload = f"`report` after its imports, {large_count} runs"
    yield make_ratio(workload, f"{small_count} runs", "s", large_seconds, small_seconds)
