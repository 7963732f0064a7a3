"""A pool of local worker processes. Each executes runs sequentially, and exits when the parent process does.

`job` imports torch, so this module imports it lazily: `start_fork_server` must be callable before that slow import.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from lightning_rl.errors import SignalInterrupt, raise_signal_interrupt

if TYPE_CHECKING:
    from lightning_rl.sweeps.job import CompletedJobs
    from lightning_rl.sweeps.spec import PlannedRun

# Workers are forked from a server that has imported these modules and has initialized neither OpenGL nor CUDA.
_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED_MODULES = ["lightning_rl.sweeps.job", "torch._dynamo", "mlflow.store.tracking.sqlalchemy_store"]


def start_fork_server() -> None:
    """Start the fork server unless it is running. Call it early, so that its imports overlap with this process's."""
    _CONTEXT.set_forkserver_preload(_PRELOADED_MODULES)
    # The fork server inherits SIG_IGN for SIGINT, so Ctrl-C during its imports prints no traceback.
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        multiprocessing.forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def run_jobs(
    runs: Sequence["PlannedRun"], worker_count: int, thread_count: int, gpu_ids: Sequence[str]
) -> "CompletedJobs":
    """Execute `runs` in worker processes. If a worker crashes, its run fails and the worker is replaced.

    Args:
        runs: The runs to train or resume, in the order in which they start.
        worker_count: The maximum number of concurrent workers.
        thread_count: Torch threads for each worker.
        gpu_ids: `CUDA_VISIBLE_DEVICES` values, assigned to the workers round-robin. Empty for CPU runs.

    Yields:
        Each run with its result, in order of completion.
    """
    from lightning_rl.sweeps.job import JobResult

    start_fork_server()
    queued_runs = deque(runs)
    active_workers: dict[object, _Worker] = {}  # by connection

    def dispatch_next_run(worker: _Worker) -> None:
        active_workers[worker.connection] = worker
        worker.send_run(queued_runs.popleft())

    try:
        for index in range(min(worker_count, len(runs))):
            gpu_variables = {"CUDA_VISIBLE_DEVICES": gpu_ids[index % len(gpu_ids)]} if gpu_ids else {}
            dispatch_next_run(_Worker(thread_count, {**os.environ, **gpu_variables}))
        while active_workers:
            for connection in wait([worker.connection for worker in active_workers.values()]):
                worker = active_workers[connection]
                completed_run = worker.current_run
                assert completed_run is not None
                try:
                    result = worker.connection.recv()
                except (EOFError, ConnectionError):
                    active_workers.pop(connection).close()
                    result = JobResult(failure=describe_exit_status(worker.process.exitcode or 0))
                    if queued_runs:
                        dispatch_next_run(_Worker(thread_count, worker.environment_variables))
                else:
                    if queued_runs:
                        dispatch_next_run(worker)
                    else:
                        active_workers.pop(connection).close()
                yield completed_run, result
    finally:
        for worker in active_workers.values():
            worker.process.terminate()  # on SIGTERM, a run writes a checkpoint before it exits
        for worker in active_workers.values():
            worker.close()


def describe_exit_status(exit_code: int) -> str:
    """Return the failure message for a worker's `exit_code`, which is -N if signal N killed it."""
    if exit_code >= 0:
        return f"The worker process exited with status {exit_code}."
    hint = " If it ran out of memory, reduce --workers." if -exit_code == signal.SIGKILL else ""
    return f"The worker process was killed by {signal.Signals(-exit_code).name}.{hint}"


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(self, thread_count: int, environment_variables: Mapping[str, str]) -> None:
        self.environment_variables = environment_variables
        self.current_run: PlannedRun | None = None
        self.connection, child_connection = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(
            target=_run_worker_loop, args=(child_connection, thread_count, environment_variables)
        )
        self.process.start()
        child_connection.close()

    def send_run(self, planned_run: "PlannedRun") -> None:
        self.current_run = planned_run
        with suppress(ConnectionError):  # the next `recv` detects that the worker has exited
            self.connection.send(planned_run)

    def close(self) -> None:
        self.connection.close()
        self.process.join()


def _run_worker_loop(connection: Connection, thread_count: int, environment_variables: Mapping[str, str]) -> None:
    import torch

    from lightning_rl.sweeps.job import run_job

    os.environ.clear()  # the inherited variables date from the start of the fork server
    os.environ.update(environment_variables)
    torch.set_num_threads(thread_count)
    threading.Thread(target=_exit_with_parent_process, daemon=True).start()
    signal.signal(signal.SIGTERM, raise_signal_interrupt)
    try:
        while True:
            connection.send(run_job(connection.recv()))
    except (EOFError, ConnectionError):
        return
    except SignalInterrupt as interrupt:
        raise SystemExit(128 + interrupt.signal_number) from None


def _exit_with_parent_process() -> None:
    parent_process = multiprocessing.parent_process()
    assert parent_process is not None
    parent_process.join()
    os._exit(1)
