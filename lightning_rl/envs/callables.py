"""Names for the Python callables that create or wrap an environment, because settings are stored as text.

A callable that can be imported is named `module:name`. Any other, such as a lambda, a closure or a `functools.partial`,
is *local*: its name ends in a digest of its pickle, and is valid only in a process that has been given the callable.
"""

import functools
import hashlib
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import cloudpickle

from lightning_rl.errors import UsageError

_MAIN_PREFIX = "__main__:"
_DIGEST_SEPARATOR = "@"

_callables_by_name: dict[str, Callable[..., Any]] = {}


def register_callable(function: Callable[..., Any]) -> str:
    """Return a name for which `load_callable` returns `function`."""
    definition = function.func if isinstance(function, functools.partial) else function
    definition = definition if hasattr(definition, "__qualname__") else type(definition)
    module_name, qualified_name = definition.__module__, definition.__qualname__
    if getattr(sys.modules.get(module_name), qualified_name, None) is function:
        return f"{module_name}:{qualified_name}"
    try:
        digest = hashlib.sha256(cloudpickle.dumps(function)).hexdigest()[:8]
    except Exception:  # pickling calls arbitrary code; such a callable still works in this process
        digest = f"{id(function):x}"
    name = f"{module_name}:{qualified_name.rpartition('.')[2].strip('<>')}{_DIGEST_SEPARATOR}{digest}"
    _callables_by_name[name] = function
    return name


def is_local_name(name: str) -> bool:
    """Return whether `name` refers to a callable that another program cannot import."""
    return _DIGEST_SEPARATOR in name or name.startswith(_MAIN_PREFIX)


def find_callable(name: str, setting: str) -> Callable[..., Any] | None:
    """Return the callable `name`, or None if there is none.

    Args:
        name: `module:attribute`, or a result of `register_callable`.
        setting: The setting that has the value `name`, for the error message.

    Raises:
        UsageError: If the module cannot be imported.
    """
    if name in _callables_by_name or _DIGEST_SEPARATOR in name:
        return _callables_by_name.get(name)
    module_name, _, attribute = name.rpartition(":")
    if not module_name:
        return None
    try:
        module = importlib.import_module(module_name)
    except (ImportError, TypeError) as error:
        raise UsageError(f"Cannot import '{module_name}' for {setting}={name}: {error}") from error
    function = getattr(module, attribute, None)
    return function if callable(function) else None


def load_callable(name: str, setting: str) -> Callable[..., Any]:
    """Return the result of `find_callable`, or raise `UsageError` if it is None."""
    if (function := find_callable(name, setting)) is not None:
        return function
    if is_local_name(name):
        raise UsageError(
            f"{setting}={name} was defined in the Python program that started the run, and this process cannot import "
            f"it. Pass it again as {setting}=, from Python or as `module:name`."
        )
    raise UsageError(f"{setting}={name} must name a class or a function as `module:name`.")


def serialize_local_callables(names: Iterable[str]) -> dict[str, bytes]:
    """Pickle the local callables among `names` by value, for `restore_local_callables` in another process."""
    functions = {name: function for name in names if is_local_name(name) and (function := find_callable(name, "env"))}
    try:
        return {name: cloudpickle.dumps(function) for name, function in functions.items()}
    except Exception as error:
        raise UsageError(
            f"Cannot send {', '.join(functions)} to a worker process: {error}. Define it at the top level of a module."
        ) from error


def restore_local_callables(pickles: Mapping[str, bytes]) -> None:
    """Make the callables in `pickles`, a result of `serialize_local_callables`, available in this process."""
    for name, payload in pickles.items():
        if name not in _callables_by_name:  # unpickling a class again would reset its attributes
            _callables_by_name[name] = cloudpickle.loads(payload)
