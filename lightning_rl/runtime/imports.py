"""Shortens the import of Lightning, which is most of a short run's duration."""

import importlib
import sys
from types import ModuleType
from typing import Any

_SIGNAL_MODULE = "scipy.signal"


class _DeferredSignalModule(ModuleType):
    """Replaces `scipy.signal`, and imports the real module if any public name other than `hamming` is read."""

    hamming = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":  # `inspect` probes every loaded module
            raise AttributeError(name)
        self.uninstall()
        return getattr(importlib.import_module(_SIGNAL_MODULE), name)

    def uninstall(self) -> None:
        if sys.modules.get(_SIGNAL_MODULE) is self:
            del sys.modules[_SIGNAL_MODULE]


def import_torchmetrics() -> None:
    """Import torchmetrics without `scipy.signal`. Call it before Lightning is imported.

    torchmetrics imports that module, and with it most of SciPy, only to add the alias `hamming` for an optional
    audio package.
    """
    if _SIGNAL_MODULE in sys.modules or "torchmetrics" in sys.modules:
        return
    sys.modules[_SIGNAL_MODULE] = placeholder = _DeferredSignalModule(_SIGNAL_MODULE)
    try:
        importlib.import_module("torchmetrics")
    finally:
        placeholder.uninstall()
