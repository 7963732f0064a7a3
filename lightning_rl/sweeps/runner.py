"""Validate a study, then execute its unfinished runs and print their progress."""

import contextlib
import os
import shlex
import time
from collections.abc import Mapping, Sequence

import torch
from rich import progress
from rich.console import Console

from lightning_rl.callbacks.progress_bar import format_duration
from lightning_rl.config import check_study_setting_effects
from lightning_rl.errors import UsageError
from lightning_rl.runtime.resources import get_cpu_count, get_free_memory
from lightning_rl.storage.run_directory import RunDirectory
from lightning_rl.storage.sweep_manifest import ManifestEntry, get_sweep_directory, write_entry
from lightning_rl.sweeps import slurm, worker_pool
from lightning_rl.sweeps.job import CompletedJobs, is_finished, is_trained
from lightning_rl.sweeps.keys import find_started_runs
from lightning_rl.sweeps.requirements import ResourceRequirements, compute_worker_count, validate_runs
from lightning_rl.sweeps.spec import PlannedRun, Study
from lightning_rl.tracking.mlflow_client import connect_client, get_store_name, redact_mlflow_errors
from lightning_rl.tracking.run_lookup import find_other_local_store


def run_sweep(
    study: Study, console: Console, worker_count: int | None = None, use_slurm: bool = False, dry_run: bool = False
) -> int:
    """Train or resume every run of `study` that is not finished. A failed run does not stop the others.

    Args:
        study: The planned runs.
        console: Receives the progress and the cause of each failure.
        worker_count: Concurrent runs on this machine. None: as many as the cores, memory and GPUs allow.
        use_slurm: Submit the runs as a SLURM job array.
        dry_run: Validate the study and list its pending runs, without training.

    Returns:
        The number of failed runs.

    Raises:
        UsageError: A run's config is invalid, or SLURM or the tracking store is unavailable.
    """
    if use_slurm:
        slurm.check_slurm_available()
    started_runs = find_started_runs()
    pending_runs = _find_pending_runs(study, started_runs)
    trained_keys = {run.key for run in pending_runs if is_trained(run, started_runs.get(run.key))}
    requirements = validate_runs(pending_runs, trained_keys, use_slurm)
    if not started_runs.keys() & {run.key for run in study.runs}:  # a started study must remain resumable
        check_study_setting_effects([run.config for run in study.runs])
    console.print(f"{study.name}: {len(study.runs)} runs, {len(study.runs) - len(pending_runs)} already finished.")
    if dry_run:
        for run in pending_runs:
            console.print(f"  {run.label}")
        return 0
    for run in pending_runs:
        write_entry(study.name, run.key, ManifestEntry(run.label))

    failures = []
    if pending_runs:
        if use_slurm:
            log_directory = get_sweep_directory(study.name) / "slurm"
            console.print(f"Submitting {len(pending_runs)} jobs. Log directory: {log_directory}")
            completed_jobs = slurm.run_jobs(pending_runs, study.slurm, log_directory)
        else:
            completed_jobs = _run_local_jobs(pending_runs, requirements, worker_count, console)
        failures = _monitor_jobs(study, len(pending_runs), completed_jobs, console)
    if failures:
        console.print(f"{len(failures)} of {len(study.runs)} runs failed. Repeat the command to retry them.")
    for entry in failures:
        console.print(f"  {entry.label}: {entry.failure}")
    console.print(f"For tables and figures: lightning-rl report {shlex.quote(study.name)} --out report")
    return len(failures)


def _find_pending_runs(study: Study, started_runs: Mapping[str, RunDirectory]) -> list[PlannedRun]:
    client = connect_client()
    with redact_mlflow_errors():
        experiment = client.get_experiment_by_name(study.name)
    if experiment is not None and experiment.lifecycle_stage == "deleted":
        raise UsageError(f"The study '{study.name}' was deleted in MLflow. Restore it, or set another name=.")
    pending_runs = [run for run in study.runs if not is_finished(run, started_runs.get(run.key), client)]
    for run in pending_runs:
        if run.key in started_runs and (root := find_other_local_store(started_runs[run.key], client)):
            raise UsageError(
                f"The study '{study.name}' has runs in {root}, but the current store is {get_store_name()}. Unset "
                "MLFLOW_TRACKING_URI to continue it, or set another name= to start it again in the current store."
            )
    return pending_runs


def _run_local_jobs(
    runs: Sequence[PlannedRun], requirements: ResourceRequirements, worker_count: int | None, console: Console
) -> CompletedJobs:
    gpu_ids = _list_gpu_ids() if requirements.uses_gpu else []
    default_count = compute_worker_count(requirements, get_cpu_count(), get_free_memory(), len(gpu_ids))
    worker_count = min(worker_count or default_count, len(runs))
    thread_count = max(1, min(torch.get_num_threads(), get_cpu_count() // worker_count))
    console.print(f"Workers: {worker_count}. Threads per worker: {thread_count}. GPUs: {len(gpu_ids)}.")
    return worker_pool.run_jobs(runs, worker_count, thread_count, gpu_ids)


def _list_gpu_ids() -> list[str]:
    """Return the `CUDA_VISIBLE_DEVICES` value that selects each visible GPU."""
    gpu_count, visible_devices = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_devices.split(",")[:gpu_count] if visible_devices else [str(index) for index in range(gpu_count)]


def _monitor_jobs(study: Study, job_count: int, completed_jobs: CompletedJobs, console: Console) -> list[ManifestEntry]:
    """Print a line as each job completes. Write each failure to the manifest, and return those entries."""
    failures, run_count, start_time = [], len(study.runs), time.monotonic()
    skipped_count = run_count - job_count
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    progress_bar = progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=1, disable=not console.is_terminal
    )
    with progress_bar, contextlib.closing(completed_jobs):
        task_id = progress_bar.add_task("", total=run_count, completed=skipped_count)
        for completed_count, (run, result) in enumerate(completed_jobs, 1):
            status = ", ".join(f"{mode} {score['return']:.1f}" for mode, score in result.scores.items())
            if result.failure:
                status = "failed"
                failures.append(ManifestEntry(run.label, result.failure))
                write_entry(study.name, run.key, failures[-1])
            seconds_per_job = (time.monotonic() - start_time) / completed_count
            eta = format_duration(seconds_per_job * (job_count - completed_count))
            console.print(f"[{skipped_count + completed_count}/{run_count}] {run.label}: {status} ({eta} remaining)")
            progress_bar.advance(task_id)
    return failures
