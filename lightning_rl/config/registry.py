"""Lookup of the built-in config files and of the class that an `algo` names."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from lightning_rl.errors import UsageError
from lightning_rl.runtime.imports import import_torchmetrics

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the configs inside the package; a checkout has them in the repository root.
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "configs"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "configs"


def list_algos() -> list[str]:
    """Return the names of the built-in methods, sorted."""
    return sorted(path.stem for path in (CONFIG_DIRECTORY / "method").glob("*.yaml"))


def list_presets(algo: str) -> list[str]:
    """Return the names of the presets of `algo`, which is a built-in name or `module:Class`, sorted."""
    method_presets = {} if ":" in algo else load_builtin_config(f"method/{algo}").get("presets", {})
    return sorted({"default", "debug", *method_presets})


@functools.cache
def load_builtin_config(name: str) -> DictConfig:
    """Load a built-in config, such as `method/sac`, merged over the config that its `extends` key names."""
    config = OmegaConf.load(CONFIG_DIRECTORY / f"{name}.yaml")
    assert isinstance(config, DictConfig)
    merged = OmegaConf.merge(load_builtin_config(config.extends), config) if "extends" in config else config
    assert isinstance(merged, DictConfig)
    return merged


def get_algo_name(algo: object) -> str:
    """Return the `algo` setting for a name or a class. A built-in class has its short name, and so its defaults."""
    if not isinstance(algo, type):
        return str(algo)
    import_path, class_name = f"{algo.__module__}:{algo.__qualname__}", algo.__name__
    if getattr(sys.modules.get(algo.__module__), algo.__qualname__, None) is not algo:
        raise UsageError(
            f"algo={import_path} cannot be imported, so its run could not be loaded. Define the class at the top level "
            "of a module."
        )
    for name in list_algos():
        is_same_name = name.replace("_", "") == class_name.lower()
        if is_same_name and load_builtin_config(f"method/{name}").method == import_path:
            return name
    return import_path


def get_method_class(algo: str) -> type[Any]:
    """Import the subclass of `Method` that `algo` names, which is a built-in name or `module:Class`."""
    import_torchmetrics()
    from lightning_rl.methods.base import Method  # deferred, so that a misspelled algo is rejected without torch

    import_path = algo if ":" in algo else load_builtin_config(f"method/{algo}").method
    module_name, _, class_name = import_path.partition(":")
    try:
        method_class = getattr(importlib.import_module(module_name), class_name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(f"Cannot import algo={algo}: {error}") from error
    if not (isinstance(method_class, type) and issubclass(method_class, Method)):
        raise UsageError(f"algo={algo} is not a subclass of lightning_rl.methods.base.Method.")
    return method_class
