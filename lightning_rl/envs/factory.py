"""A picklable environment constructor, which carries the Gymnasium registrations that a worker process lacks."""

import dataclasses
import functools
import pickle
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from lightning_rl.envs.action_repeat import ActionRepeatEnv
from lightning_rl.envs.registry import EnvConfig, get_env_family, make_action_repeat_env
from lightning_rl.errors import UsageError

_restored_names: set[str] = set()


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    """Calls `make_action_repeat_env` with `config` and `render`, in this process or, after pickling, in another."""

    config: EnvConfig
    render: bool = False

    def __call__(self) -> ActionRepeatEnv:
        return make_action_repeat_env(self.config, self.render)

    def __reduce__(self) -> tuple[Any, ...]:
        name = self.config.name
        try:
            payloads = cloudpickle.dumps(_collect_specs(name)), cloudpickle.dumps(self.config)
        except (pickle.PicklingError, TypeError) as error:
            raise _make_transfer_error(name, error) from error
        return functools.partial(_restore_factory, name, *payloads), (self.render,)


def is_builtin_env(config: EnvConfig) -> bool:
    """Return whether `config` runs only this package's or Gymnasium's own code, with its default arguments.

    Such an environment is deterministic under its seed, and uses no global generator and no shared state.
    """
    if config.wrappers or config.env_kwargs:
        return False
    if get_env_family(config.name) != "gym":
        return True
    spec = gymnasium.registry.get(config.name)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.") and not spec.additional_wrappers


def is_rendered_with_opengl(config: EnvConfig) -> bool:
    """Return whether an instance of `config` is known, before it is created, to call `load_opengl`."""
    if get_env_family(config.name) != "gym":
        return True
    entry_point = getattr(gymnasium.registry.get(config.name), "entry_point", None)
    return config.observation == "pixels" and str(entry_point).startswith("gymnasium.envs.mujoco.")


def _collect_specs(name: str) -> dict[str, EnvSpec]:
    """Return the registration of `name`, and those whose entry point is in `__main__`, which a worker does not run."""
    specs = {}
    for env_id, spec in gymnasium.registry.items():
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            entry_point: Any = load_env_creator(spec.entry_point)
            specs[env_id] = dataclasses.replace(spec, entry_point=entry_point)
        elif env_id == name.removeprefix("__main__:"):
            specs[env_id] = spec
    return specs


def _restore_factory(name: str, pickled_specs: bytes, pickled_config: bytes, render: bool) -> EnvFactory:
    try:
        # Unpickling a class again would reset its attributes and globals, which open instances may be using.
        if name not in _restored_names:
            gymnasium.registry.update(pickle.loads(pickled_specs))
            _restored_names.add(name)
        return EnvFactory(pickle.loads(pickled_config), render)
    except (ImportError, AttributeError) as error:
        raise _make_transfer_error(name, error) from error


def _make_transfer_error(name: str, cause: Exception) -> UsageError:
    return UsageError(
        f"Cannot send env={name} to a worker process: {cause}. Register it in an importable module and use "
        "env=module:Id, or set num_workers=0."
    )
