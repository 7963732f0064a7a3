"""The Lightning strategy of a run on several ranks."""

import uuid
from datetime import timedelta

from lightning.pytorch.strategies import DDPStrategy
from torch import distributed as dist

from lightning_rl.training.watchdog import RankWatchdog

RENDEZVOUS_TIMEOUT = timedelta(minutes=10)
COLLECTIVE_TIMEOUT = timedelta(days=1)  # it includes the validations of rank 0. `RankWatchdog` detects failures.


class UnwrappedDDPStrategy(DDPStrategy):
    """Lightning's process management without the DistributedDataParallel wrapper.

    The wrapper allows one backward pass for each step, and would hold a reference to a removed teacher.
    `optim.step_optimizers` averages the gradients instead.
    """

    def __init__(self) -> None:
        super().__init__(timeout=RENDEZVOUS_TIMEOUT)
        self._watchdog: RankWatchdog | None = None

    def setup_distributed(self) -> None:
        """Create the process group, and start this rank's watchdog."""
        super().setup_distributed()
        key_prefix = self.broadcast(uuid.uuid4().hex)  # the store of torchrun outlives a restart
        assert self.cluster_environment is not None
        store = dist.TCPStore(self.cluster_environment.main_address, self.cluster_environment.main_port)
        self._watchdog = RankWatchdog(dist.PrefixStore(key_prefix, store), self.global_rank, self.world_size)
        # The private name is that of earlier versions of torch.
        set_timeout = getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout
        set_timeout(COLLECTIVE_TIMEOUT)

    def configure_ddp(self) -> None:
        """Broadcast the parameters and buffers of rank 0."""
        assert self.model is not None
        for tensor in self.model.state_dict().values():
            contiguous_tensor = tensor.contiguous()
            dist.broadcast(contiguous_tensor, 0)
            tensor.copy_(contiguous_tensor)

    def on_exception(self, exception: BaseException) -> None:
        """Make the other ranks exit."""
        if self._watchdog is not None:
            self._watchdog.report_failure(exception)

    def close_process_group(self) -> None:
        """Wait until `fit` has returned on every rank, then stop the watchdog and destroy the process group."""
        assert self._watchdog is not None
        dist.barrier()
        self._watchdog.stop()
        dist.destroy_process_group()
