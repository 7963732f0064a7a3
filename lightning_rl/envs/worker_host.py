"""The parent's handle on a worker process that hosts environment instances."""

import contextlib
import functools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from lightning_rl.envs.host import PendingResults
from lightning_rl.envs.worker import STACK_DUMP_SIGNAL, RemoteException, WorkerOptions
from lightning_rl.errors import TrainingError
from lightning_rl.runtime.opengl import get_verified_renderer

MIN_OPEN_TIMEOUT_SECONDS = 300.0  # creating an instance includes imports and the simulator's start
EXIT_TIMEOUT_SECONDS = 10.0
_STACK_DUMP_SECONDS = 0.1


class WorkerError(TrainingError):
    """A worker process exited, or did not reply within its timeout."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that was raised in a worker process. Its message is the traceback there."""


class WorkerHost:
    """Starts a worker process, and sends it requests, which it executes in order.

    The worker is a new interpreter. A fork would inherit this process's OpenGL and CUDA state, and the `spawn` method
    of `multiprocessing` would run the user's script again.

    Args:
        timeout_seconds: The maximum time to wait for the reply to one request.

    Attributes:
        failure: The cause, once the process has exited, timed out or been closed.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.failure: WorkerError | None = None
        self._connection, child_connection = socket.socketpair()
        with child_connection:
            self.process = _start_process(child_connection.fileno())
        self._reader = self._connection.makefile("rb")
        self._request_count = self._reply_count = 0
        self._unread_replies: dict[int, bytes] = {}  # by request index

    def submit(self, method_name: str, argument_lists: Sequence[tuple]) -> PendingResults:
        """Send a request without waiting for it. Reading its results raises `WorkerError` if the process has failed."""
        timeout_seconds = self.timeout_seconds
        if method_name == "open_instance":
            timeout_seconds = max(timeout_seconds, MIN_OPEN_TIMEOUT_SECONDS)
        message = pickle.dumps(cloudpickle.dumps((method_name, argument_lists)))
        with contextlib.suppress(OSError):  # reading the reply reports the cause
            self._connection.settimeout(timeout_seconds)
            self._connection.sendall(message)
        self._request_count += 1
        return functools.partial(self._read_results, self._request_count - 1, timeout_seconds)

    def close(self) -> None:
        """Let the worker close its instances and exit. It is killed after `EXIT_TIMEOUT_SECONDS`."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(EXIT_TIMEOUT_SECONDS)
        finally:
            self._kill_process_group()
            self.failure = self.failure or WorkerError(f"The environment worker process {self.process.pid} is closed.")

    def _read_results(self, request_index: int, timeout_seconds: float) -> list[Any]:
        while self._reply_count <= request_index:
            self._unread_replies[self._reply_count] = self._receive_reply(timeout_seconds)
            self._reply_count += 1
        reply = pickle.loads(self._unread_replies.pop(request_index))
        if isinstance(reply, RemoteException):
            raise reply.error from RemoteTraceback(f"in worker process {self.process.pid}\n{reply.formatted_traceback}")
        return reply

    def _receive_reply(self, timeout_seconds: float) -> bytes:
        if self.failure is not None:
            raise self.failure
        try:
            self._connection.settimeout(timeout_seconds)
            return pickle.load(self._reader)
        except TimeoutError:
            self.process.send_signal(STACK_DUMP_SIGNAL)
            time.sleep(_STACK_DUMP_SECONDS)
            self._kill_process_group()
            cause = f"did not reply within {timeout_seconds:g} s. If that is normal, increase worker_timeout_seconds"
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            self.close()
            status = self.process.returncode
            cause = f"exited with status {status}" if status >= 0 else f"was killed by {signal.Signals(-status).name}"
        self.failure = WorkerError(f"The environment worker process {self.process.pid} {cause}.")
        raise self.failure

    def _kill_process_group(self) -> None:
        """The process group includes a simulator's orphaned subprocesses."""
        if not self._reader.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._reader.close()
            self._connection.close()


def _start_process(socket_fd: int) -> subprocess.Popen:
    is_main_thread = threading.current_thread() is threading.main_thread()
    options = WorkerOptions(socket_fd, os.getpid(), is_main_thread, get_verified_renderer())
    import_paths = [str(Path(path).absolute()) for path in sys.path] + [str(Path(__file__).parents[2])]
    script = (
        f"import sys; sys.path[:] = {import_paths!r}; "
        f"from lightning_rl.envs.worker import WorkerOptions, run_worker; run_worker({options!r})"
    )
    return subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.DEVNULL,
        pass_fds=[socket_fd],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C reaches the parent only, which then completes its iteration
    )
