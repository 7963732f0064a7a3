"""Execute runs as one SLURM job array, through submitit.

submitit installs its signal handlers after it has unpickled a job. So that a preemption during the slow import of torch
requeues the job too, this module imports `job` lazily, and a job's argument is pickled separately.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from lightning_rl.errors import UsageError

if TYPE_CHECKING:
    from lightning_rl.sweeps.job import CompletedJobs, JobResult
    from lightning_rl.sweeps.spec import PlannedRun, SlurmSettings

POLL_INTERVAL_SECONDS = 1.0  # polls result files; submitit queries the scheduler much less often
MAX_REQUEUE_COUNT = 20


def check_slurm_available() -> None:
    """Raise `UsageError` unless submitit is installed and `sbatch` is on the PATH."""
    if importlib.util.find_spec("submitit") is None:
        raise UsageError("--slurm requires submitit: pip install submitit")
    if shutil.which("sbatch") is None:
        raise UsageError("--slurm requires SLURM, but there is no sbatch on the PATH.")


def run_jobs(
    runs: Sequence[PlannedRun], settings: SlurmSettings, log_directory: Path, cluster: str = "slurm"
) -> CompletedJobs:
    """Submit one job for each run, and wait for them. Closing the generator cancels the remaining jobs.

    Args:
        runs: The runs to train or resume.
        settings: The resources and the scheduling options of each job.
        log_directory: Where submitit writes each job's output and result.
        cluster: The submitit executor: "slurm", or "local" for subprocesses.

    Yields:
        Each run with its result, in order of completion.
    """
    from submitit.core.utils import UncompletedJobError

    from lightning_rl.sweeps.job import JobResult

    pending_jobs = dict(enumerate(_submit_job_array(runs, settings, log_directory, cluster)))
    try:
        while pending_jobs:
            time.sleep(POLL_INTERVAL_SECONDS)
            for index in [index for index, job in pending_jobs.items() if job.done()]:
                job = pending_jobs.pop(index)
                try:
                    result = job.result()
                except UncompletedJobError:
                    result = JobResult(failure=f"Job {job.job_id} did not complete. See {job.paths.stderr}")
                yield runs[index], result
    finally:
        for job in pending_jobs.values():
            job.cancel(check=False)


class _RequeueableJob:
    """`run_job` with submitit's checkpointing protocol."""

    def __call__(self, pickled_run: bytes) -> JobResult:
        from lightning_rl.sweeps.job import run_job

        return run_job(pickle.loads(pickled_run))

    def checkpoint(self, pickled_run: bytes) -> Any:
        """Called by submitit on preemption or timeout. Requeue the same job, which resumes the run."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, pickled_run)


def _submit_job_array(
    runs: Sequence[PlannedRun], settings: SlurmSettings, log_directory: Path, cluster: str
) -> list[Any]:
    import submitit
    from submitit.core.utils import FailedJobError

    executor = submitit.AutoExecutor(log_directory, cluster, slurm_max_num_timeout=MAX_REQUEUE_COUNT)
    parameters = {
        "name": "lightning-rl",
        "timeout_min": settings.minutes,
        "cpus_per_task": settings.cpus,
        "gpus_per_node": settings.gpus or None,
        "mem_gb": settings.memory_gb,
        "slurm_array_parallelism": settings.array_parallelism,
        **{f"slurm_{name}": getattr(settings, name) for name in ("partition", "account", "qos", "constraint")},
    }
    executor.update_parameters(**{name: value for name, value in parameters.items() if value is not None})
    config_variables = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    try:
        # Otherwise the jobs inherit the SLURM_* variables of the allocation in which the sweep runs.
        with submitit.helpers.clean_env():
            os.environ.update(config_variables)  # clean_env removes these too, but sbatch requires them
            return executor.map_array(_RequeueableJob(), [cloudpickle.dumps(run) for run in runs])
    except FailedJobError as error:
        raise UsageError(f"SLURM rejected the job array: {error}") from error
