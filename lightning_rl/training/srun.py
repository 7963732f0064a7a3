"""The ranks that SLURM's `srun` starts."""

import os
import signal

from lightning.fabric.plugins.environments import SLURMEnvironment

_FIRST_PORT, _PORT_COUNT, _PORTS_PER_JOB = 15_000, 15_000, 16  # below Linux's ephemeral ports


def is_srun_task() -> bool:
    """Return whether this process is one of several tasks of a job step, whatever the job's name."""
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
        return False
    # A command that is typed in the shell of `srun --pty` inherits the variables of a step that has no other ranks.
    is_in_terminal = "SLURM_PTY_PORT" in os.environ and os.isatty(0)
    return not is_in_terminal or os.environ.get("SLURM_TASK_PID") == str(os.getpid())


class SrunEnvironment(SLURMEnvironment):
    """Lightning's SLURM environment, for a job step instead of the whole allocation, and without its requeueing."""

    def __init__(self) -> None:
        # The base constructor rejects `srun --ntasks` without `--ntasks-per-node`.
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR") or self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])

    @property
    def main_port(self) -> int:
        offset = int(os.environ["SLURM_JOB_ID"]) * _PORTS_PER_JOB + int(os.environ["SLURM_STEP_ID"])
        return int(os.environ.get("MASTER_PORT", _FIRST_PORT + offset % _PORT_COUNT))

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Accept the settings. `resolve_devices` has compared them with the step, which may be part of the job."""
