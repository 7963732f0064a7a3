"""Creation of a user's Gymnasium environment, from a registered id or from a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium

from lightning_rl.envs.callables import find_callable, load_callable
from lightning_rl.envs.compatibility import ApiChecker, check_env_type, reject_old_api_exception
from lightning_rl.errors import UsageError


def find_env_spec(name: str) -> gymnasium.envs.registration.EnvSpec | None:
    """Return the registration of `name`, which is `Id` or `module:Id`, or None if it has none."""
    find_callable(name, "env")  # imports the module
    return gymnasium.registry.get(name.rpartition(":")[2])


def make_gymnasium_env(name: str, env_kwargs: Mapping[str, Any], render: bool = False) -> gymnasium.Env:
    """Create an environment.

    Args:
        name: A registered id, `module:Id`, or the name of a function or class that returns an environment.
        env_kwargs: Keyword arguments for `gymnasium.make`, or for the function.
        render: Whether to request `render_mode="rgb_array"`, if the environment supports it.

    Raises:
        UsageError: If the environment cannot be created, or is not a Gymnasium environment.
    """
    spec = find_env_spec(name)
    if spec is None and ":" not in name:
        raise UsageError(f"env={name} is not registered. Name the module that registers it, as env=module:{name}.")
    function = None if spec else load_callable(name, "env")

    def make_instance(**extra_kwargs: Any) -> gymnasium.Env:
        kwargs = deepcopy(dict(env_kwargs)) | extra_kwargs
        try:
            env = function(**kwargs) if function else gymnasium.make(name, **{"disable_env_checker": True, **kwargs})
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            reject_old_api_exception(name, error)
            raise UsageError(f"Cannot create env={name}: {error}") from error
        check_env_type(env, name)
        return env

    env = make_instance()
    can_render = "rgb_array" in env.metadata.get("render_modes", ()) and (not function or _has_render_mode(function))
    if render and can_render and env.render_mode != "rgb_array":
        env.close()
        env = make_instance(render_mode="rgb_array")
    return env


def apply_wrappers(env: gymnasium.Env, name: str, wrappers: Sequence[str]) -> gymnasium.Env:
    """Apply the callables that `wrappers` names to `env`, first innermost. `name` identifies `env` in errors."""
    env = ApiChecker(env, name)
    for wrapper_name in wrappers:
        try:
            env = load_callable(wrapper_name, "wrappers")(env)
        except (gymnasium.error.Error, AssertionError, TypeError, ValueError) as error:
            raise UsageError(
                f"Cannot apply the wrapper {wrapper_name} to env={name}: {error}. For a wrapper with more arguments, "
                "name a function that takes the environment and returns the wrapped one."
            ) from error
        check_env_type(env, wrapper_name)
    return ApiChecker(env, name) if wrappers else env


def _has_render_mode(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == "render_mode" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
