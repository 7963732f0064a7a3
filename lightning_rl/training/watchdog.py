"""End a rank when another one has failed. NCCL would keep it in a collective operation until its timeout."""

import contextlib
import logging
import os
import threading

from torch import distributed as dist

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1.0
HEARTBEAT_TIMEOUT_SECONDS = 300.0
EXIT_DELAY_SECONDS = 10.0  # a rank that raises its own exception within this time exits gracefully
_FAILURE_KEY = "failure"


class RankWatchdog:
    """A thread that exits the process if a rank reports a failure, or if the next rank's heartbeat stops.

    Args:
        store: A store that all ranks share, with keys of this run only.
        rank: This process's global rank.
        world_size: The total number of ranks.
    """

    def __init__(self, store: dist.Store, rank: int, world_size: int) -> None:
        self._store, self._rank, self._next_rank = store, rank, (rank + 1) % world_size
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._exit_on_failure, daemon=True)
        self._thread.start()

    def report_failure(self, exception: BaseException) -> None:
        """Make the other ranks exit because of `exception`, and stop this rank's thread."""
        self.stop()
        with contextlib.suppress(dist.DistError):  # rank 0, which serves the store, has exited
            self._store.set(_FAILURE_KEY, f"rank {self._rank} raised {type(exception).__name__}")

    def stop(self) -> None:
        """Stop the thread."""
        self._stop_event.set()
        self._thread.join(POLL_INTERVAL_SECONDS)

    def _exit_on_failure(self) -> None:
        try:
            cause = self._wait_for_failure()
        except dist.DistError:
            cause = "the connection to rank 0 was lost"
        if not self._stop_event.wait(EXIT_DELAY_SECONDS):
            logger.error("Rank %d exits, because %s.", self._rank, cause)
            os._exit(1)  # the main thread may be blocked outside the interpreter

    def _wait_for_failure(self) -> str | None:
        """Return the cause of a failure, or None after `stop`."""
        last_count = missed_count = 0  # polls instead of a clock, which would advance while the job is suspended
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            self._store.add(f"heartbeat/{self._rank}", 1)
            if self._store.check([_FAILURE_KEY]):
                return self._store.get(_FAILURE_KEY).decode()
            count = self._store.add(f"heartbeat/{self._next_rank}", 0)
            last_count, missed_count = count, missed_count + 1 if count == last_count else 0
            if missed_count * POLL_INTERVAL_SECONDS > HEARTBEAT_TIMEOUT_SECONDS:
                return f"rank {self._next_rank} sent no heartbeat for {HEARTBEAT_TIMEOUT_SECONDS:g} s"
        return None
