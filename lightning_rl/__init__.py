"""Reinforcement learning from pixels that generalizes, on PyTorch Lightning."""

from typing import TYPE_CHECKING, Any

from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.registration import register_envs

if TYPE_CHECKING:  # at run time, `__getattr__` imports these lazily
    from lightning_rl.api import TrainedPolicy, TrainingResult, build, evaluate, evaluate_policy, load, resume, train

__all__ = [
    "TrainedPolicy",
    "TrainingError",
    "TrainingResult",
    "UsageError",
    "build",
    "evaluate",
    "evaluate_policy",
    "load",
    "resume",
    "train",
]

register_envs()


def __getattr__(name: str) -> Any:
    """Import `lightning_rl.api` on first use, because it imports torch, which takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module 'lightning_rl' has no attribute '{name}'")
    from lightning_rl.runtime.imports import import_torchmetrics
    from lightning_rl.runtime.process import configure_process

    configure_process()
    import_torchmetrics()
    from lightning_rl import api

    return getattr(api, name)
