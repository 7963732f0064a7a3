"""Run commands in other processes, and wait for their effects."""

import contextlib
import multiprocessing
import os
import runpy
import signal
import sys
import time

from lightning_rl.sweeps.worker_pool import start_fork_server

TIMEOUT_SECONDS = 900  # on a loaded machine, importing torch in a new process can take minutes


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def fork_command(*arguments):
    """Start `python -m lightning_rl` in a fork of the sweeps' server, which has already imported torch and MLflow.

    The command writes to `stdout.txt` and `stderr.txt`. Yields its `multiprocessing.Process`, and joins it on exit.
    """
    start_fork_server()
    process = multiprocessing.get_context("forkserver").Process(
        target=run_command, args=([str(argument) for argument in arguments], dict(os.environ))
    )
    process.start()
    try:
        yield process
        process.join(TIMEOUT_SECONDS)
    finally:
        process.kill()
        process.join()


def run_command(arguments, environment_variables):
    os.environ.clear()  # the inherited variables date from the start of the fork server
    os.environ.update(environment_variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the fork server ignores it
    for descriptor, file_name in ((1, "stdout.txt"), (2, "stderr.txt")):
        os.dup2(os.open(file_name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), descriptor)
    sys.argv[1:] = arguments
    runpy.run_module("lightning_rl", run_name="__main__", alter_sys=True)
