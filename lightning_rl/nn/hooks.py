"""Optional hooks that a module implements to take part in a method's setup and in multi-rank training."""

from pathlib import Path
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

_BATCH_NORM_TYPES = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@runtime_checkable
class HasAssets(Protocol):
    """A module that reads files, such as pretrained weights, before training starts."""

    def load_assets(self, pretrained_weights_path: Path | None) -> dict[str, str]:
        """Read the files, and return tags that describe them for the run's record."""


@runtime_checkable
class HasSynchronizedBuffers(Protocol):
    """A module with running statistics that must be equal on all ranks."""

    def get_synchronized_buffers(self) -> list[Tensor]:
        """Return the buffers that are averaged across ranks after each iteration."""


def load_all_assets(root: nn.Module, pretrained_weights_path: Path | None = None) -> dict[str, str]:
    """Call `load_assets` on every submodule of `root` that has it, and return their tags for the run's record."""
    tags: dict[str, str] = {}
    for module in root.modules():
        if isinstance(module, HasAssets):
            tags |= module.load_assets(pretrained_weights_path)
    return tags


def collect_synchronized_buffers(root: nn.Module) -> list[Tensor]:
    """Return the running statistics in `root` and its submodules that must be equal on all ranks."""
    buffers: list[Tensor] = []
    for module in root.modules():
        if isinstance(module, HasSynchronizedBuffers):
            buffers += module.get_synchronized_buffers()
        elif isinstance(module, _BATCH_NORM_TYPES):
            buffers += [buffer for buffer in (module.running_mean, module.running_var) if buffer is not None]
    return buffers
