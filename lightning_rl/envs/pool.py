"""The hosts that a run's training and evaluation environments share."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Literal

from lightning_rl.envs.host import Host, LocalHost
from lightning_rl.envs.worker_host import WorkerError, WorkerHost

DEFAULT_WORKER_TIMEOUT_SECONDS = 120.0

Isolation = Literal["auto", "none", "process", "exclusive"]


class HostPool:
    """Assigns environment instances to worker processes round-robin, or to this process if there are no workers.

    Args:
        worker_count: The maximum number of worker processes. Each starts when it is assigned its first instance.
        timeout_seconds: The maximum time to wait for a worker's reply.
        isolation: With "process", each instance has its own worker, regardless of `worker_count`. With "exclusive",
            only one instance is open at a time. "none" declares that instances and episodes are independent, whereas
            under "auto" an evaluator verifies that.
        is_repeatable: False if an episode is known to depend on more than its seed and actions.

    Attributes:
        defers_failures: Whether `defer_failures` is active.
        failure: The first failure that was deferred.
        variant_pools: The pools of variants that need another `isolation`. They are closed with this one.
    """

    def __init__(
        self,
        worker_count: int = 0,
        timeout_seconds: float = DEFAULT_WORKER_TIMEOUT_SECONDS,
        isolation: Isolation = "auto",
        is_repeatable: bool = True,
    ) -> None:
        self.isolation, self.is_repeatable = isolation, is_repeatable
        self._exclusive_instance: tuple[Host, int] | None = None
        self.worker_count, self.timeout_seconds = worker_count, timeout_seconds
        self.defers_failures = False
        self.failure: WorkerError | None = None
        self.workers: dict[int, WorkerHost] = {}
        self.variant_pools: list[HostPool] = []
        self._local_host = LocalHost()
        self._instance_ids = itertools.count()

    def allocate_instance_id(self) -> int:
        """Return an id that no other instance in this pool has."""
        return next(self._instance_ids)

    def get_host(self, instance_id: int) -> Host:
        """Return the host for `instance_id`. A worker is started if it is not running."""
        if self.isolation != "process" and not self.worker_count:
            return self._local_host
        worker_index = instance_id if self.isolation == "process" else instance_id % self.worker_count
        if worker_index not in self.workers or self.workers[worker_index].failure is not None:
            self.workers[worker_index] = WorkerHost(self.timeout_seconds)
        return self.workers[worker_index]

    def acquire_exclusive_access(self, host: Host, instance_id: int) -> bool:
        """Close any other open instance, and return whether `instance_id` on `host` must be opened."""
        if self._exclusive_instance is not None:
            if self._exclusive_instance[1] == instance_id:
                return False
            self.close_instance(*self._exclusive_instance)
        self._exclusive_instance = host, instance_id
        return True

    def close_instance(self, host: Host, instance_id: int) -> None:
        """Close the instance `instance_id` on `host`, and its worker if it has its own."""
        if self.isolation == "process":
            self.workers.pop(instance_id, host).close()
            return
        with contextlib.suppress(WorkerError):  # the instance ended with its process
            host.submit("close_instance", [(instance_id,)])()

    @contextlib.contextmanager
    def defer_failures(self) -> Iterator[None]:
        """Replace a failed worker and replay its episodes, so that the iteration can complete and be saved.

        Raises:
            WorkerError: On exit, if a worker failed.
        """
        self.defers_failures = True
        try:
            yield
        finally:
            self.defers_failures = False
        if self.failure is not None:
            raise self.failure

    def close(self) -> None:
        """Close all instances, and stop the workers."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._local_host.close)
            for pool in self.variant_pools:
                stack.callback(pool.close)
            for worker in self.workers.values():
                stack.callback(worker.close)
