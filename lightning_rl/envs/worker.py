"""The main function of a worker process. Without torch and Lightning, its imports take under a second."""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from typing import NamedTuple

import cloudpickle

from lightning_rl.envs.host import LocalHost
from lightning_rl.errors import STOP_SIGNALS, TrainingError
from lightning_rl.runtime.opengl import skip_opengl_verification
from lightning_rl.runtime.process import configure_process, silence_libraries

STACK_DUMP_SIGNAL = signal.SIGURG  # no scheduler sends it
_PARENT_POLL_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1  # an option of Linux's prctl


class WorkerOptions(NamedTuple):
    """The arguments of a worker process.

    Attributes:
        socket_fd: The file descriptor of its end of the connection.
        parent_pid: The id of the process that started it.
        is_parent_main_thread: Whether the parent's main thread started it.
        opengl_renderer: The result of the parent's `load_opengl`, or None if the parent has not called it.
    """

    socket_fd: int
    parent_pid: int
    is_parent_main_thread: bool
    opengl_renderer: str | None


class RemoteException(NamedTuple):
    """The reply to a request that raised `error` in a worker process, with its formatted traceback."""

    error: Exception
    formatted_traceback: str


def run_worker(options: WorkerOptions) -> None:
    """Execute requests on a `LocalHost` until the connection is closed. A message is a pickled byte string."""
    _exit_with_parent(options)
    for signal_number in STOP_SIGNALS:
        # SLURM signals every process of a job, and the parent needs its workers to write a checkpoint. Unlike a
        # handler, SIG_IGN would be inherited by a simulator's subprocesses.
        signal.signal(signal_number, lambda *_: None)
    faulthandler.enable()
    faulthandler.register(STACK_DUMP_SIGNAL, all_threads=True)
    configure_process()
    silence_libraries()
    if options.opengl_renderer is not None:
        skip_opengl_verification(options.opengl_renderer)
    os.set_inheritable(options.socket_fd, False)  # a subprocess that kept it open would hide this process's exit
    with (
        contextlib.closing(LocalHost()) as host,
        contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError),
        socket.socket(fileno=options.socket_fd) as connection,
        connection.makefile("rb") as reader,
    ):
        while True:
            connection.sendall(pickle.dumps(_execute_request(host, pickle.load(reader))))


def _execute_request(host: LocalHost, request: bytes) -> bytes:
    try:
        return pickle.dumps(host.execute(*pickle.loads(request)))
    except Exception as error:  # a user's environment can raise any exception
        return _serialize_exception(error)


def _serialize_exception(error: Exception) -> bytes:
    formatted_traceback = "".join(traceback.format_exception(error))
    try:
        reply = cloudpickle.dumps(RemoteException(error, formatted_traceback))
        pickle.loads(reply)  # fails for an exception class whose constructor does not accept its `args`
    except Exception:
        return pickle.dumps(RemoteException(TrainingError(f"{type(error).__name__}: {error}"), formatted_traceback))
    return reply


def _exit_with_parent(options: WorkerOptions) -> None:
    """End this process when its parent dies, even if an environment blocks the main thread."""

    def wait_for_parent_exit() -> None:
        while os.getppid() == options.parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os.killpg(0, signal.SIGKILL)

    # Unlike a thread, the kernel's signal needs no GIL. It is sent when the *thread* that started this process exits.
    if sys.platform == "linux" and options.is_parent_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
