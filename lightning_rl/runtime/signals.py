"""Graceful shutdown of a run on a scheduler's time-limit signal."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from lightning_rl.errors import TIME_LIMIT_SIGNALS, SignalInterrupt, raise_signal_interrupt


@contextlib.contextmanager
def defer_time_limit_handlers() -> Iterator[None]:
    """Make `TIME_LIMIT_SIGNALS` raise `SignalInterrupt` in the block, and call their previous handler after it.

    The handler of submitit requeues the job and exits, so it must not run before the checkpoint is written.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers = {int(number): signal.signal(number, raise_signal_interrupt) for number in TIME_LIMIT_SIGNALS}
    try:
        yield
    except SignalInterrupt as interrupt:
        if callable(handler := previous_handlers.get(interrupt.signal_number)):
            handler(interrupt.signal_number, None)
        raise
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None is a handler that Python did not install
