"""Rejection of the old Gym API, of wrappers whose state a run cannot store, and of spaces that a policy cannot use."""

import re
import sys
from typing import Any

import gymnasium
import numpy as np

from lightning_rl.envs.time_limit import StepTuple, iterate_wrappers
from lightning_rl.errors import UsageError
from lightning_rl.spaces import OBSERVATION_NAME, ImageField, Spaces, VectorField

_OLD_API_FIX = (
    "Subclass gymnasium.Env, use gymnasium.spaces, return (obs, info) from reset(self, *, seed=None, options=None), "
    "and return (obs, reward, terminated, truncated, info) from step. Or pass as env= a function that wraps the "
    "environment in shimmy.GymV21CompatibilityV0."
)
_OLD_API_EXCEPTION = re.compile(
    r"reset\(\) got an unexpected keyword argument '(seed|options)'"
    r"|values to unpack \(expected (5, got 4|4)\)"
    r"|Gym is incompatible with Gymnasium|must inherit from the gymnasium.Env class"
)
_STATISTICS_ATTRIBUTES = (r"mean", r"var|std|m2", r"count|^_?n$")  # an object needs a match for each pattern


def make_old_api_error(name: str, cause: str) -> UsageError:
    """Build the error for the environment `name`, which was written for Gym. `cause` names the incompatibility."""
    return UsageError(f"env={name} uses the old Gym API: {cause.rstrip('.')}. {_OLD_API_FIX}")


def reject_old_api_exception(name: str, error: Exception) -> None:
    """Raise `UsageError` if the environment `name` raised `error` because it was written for Gym."""
    if match := _OLD_API_EXCEPTION.search(str(error)):
        cause = "step returns 4 values" if "unpack" in match[0] else match[0]
        raise make_old_api_error(name, cause) from error


def reject_old_gym_id(name: str) -> None:
    """Raise `UsageError` if the id `name` is in the registry of the package `gym`."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    if name in getattr(registry, "env_specs", registry):  # the registry is a plain dictionary since Gym 0.24
        raise make_old_api_error(name, "it is registered with gym.register instead of gymnasium.register")


def check_env_type(env: Any, name: str) -> None:
    """Raise `UsageError` unless `env`, which `name` created, is one Gymnasium environment with Gymnasium spaces."""
    if hasattr(env, "num_envs") and not isinstance(env, gymnasium.Env):
        raise UsageError(f"env={name} is a vector environment. Create one instance, and set num_envs={env.num_envs}.")
    if not isinstance(env, gymnasium.Env):
        if hasattr(env, "step"):
            raise make_old_api_error(name, f"{type(env).__name__} is not a gymnasium.Env")
        raise UsageError(f"{name} must return a gymnasium.Env, got {type(env).__name__}.")
    for attribute in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, attribute, None), gymnasium.Space):
            raise make_old_api_error(name, f"its {attribute} is {space!r}, which is not a gymnasium.Space")


class ApiChecker(gymnasium.Wrapper):
    """Raises `UsageError` from `reset` and `step` if `env`, which is named `name`, has the old Gym signatures."""

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env)
        self._name = name

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.env.reset(seed=seed, options=options)
        except TypeError as error:
            reject_old_api_exception(self._name, error)
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
            raise make_old_api_error(self._name, f"reset returns {type(result).__name__} instead of (obs, info)")
        return result

    def step(self, action: Any) -> StepTuple:
        try:
            obs, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:
            reject_old_api_exception(self._name, error)
            raise
        return obs, reward, terminated, truncated, info


def check_policy_spaces(trained: Spaces, actual: Spaces, description: str) -> None:
    """Raise `UsageError` unless a policy for `trained` can act in the environment `description`, which has `actual`."""
    expected_interface, interface = _describe_policy_interface(trained), _describe_policy_interface(actual)
    for name, expected in expected_interface.items():
        if interface[name] != expected:
            raise UsageError(f"The policy has the {name} {expected}, but {description} has {interface[name]}.")
    if trained.has_default_sources:
        return
    expected_fields, fields = trained.policy_fields, actual.policy_fields
    # An observation that is not a Dict has no key to compare.
    has_keys = all([field.name for field in sources] != [OBSERVATION_NAME] for sources in (expected_fields, fields))
    expected_inputs, inputs = (
        ", ".join(_describe_input(field, has_keys) for field in sources) for sources in (expected_fields, fields)
    )
    if inputs != expected_inputs:
        raise UsageError(f"The policy has the inputs {expected_inputs}, but {description} has {inputs}.")


def format_action_bounds(spaces: Spaces) -> str:
    """Return the action bounds of `spaces` for comparison: in float32, as wrappers receive those of a built-in task."""
    bounds = spaces.action_low, spaces.action_high
    low, high = ([float(str(np.float32(value))) for value in bound] for bound in bounds)  # `str` omits excess digits
    return f"from {low} to {high}"


def _describe_input(field: ImageField | VectorField, has_key: bool) -> str:
    """Omit what the conversion removes: the channel axis of an image, and the shape and the dtype of a vector."""
    if isinstance(field, ImageField):
        low, high = (list(bound) if len(set(bound)) > 1 else bound[0] for bound in (field.low, field.high))
        details = f"{field.dtype} {list(field.frame_shape)} from {low} to {high}"
    else:
        details = f"vector of {field.size}" if field.encoding is None else "{} {}".format(*field.encoding)
    return f"{field.name if has_key else OBSERVATION_NAME} ({details})"


def _describe_policy_interface(spaces: Spaces) -> dict[str, Any]:
    actions = range(spaces.action_start, spaces.action_start + spaces.action_size)
    return {
        "input shapes": {key: list(spaces.shapes[key]) for key in spaces.policy_observation_keys},
        "frame_stack": spaces.frame_stack,
        "channel groups": list(spaces.frame_format.channel_groups),
        "actions": format_action_bounds(spaces) if spaces.action_low else actions,
        "action type": "discrete" if spaces.discrete else "continuous",
    }


def reject_running_statistics(env: gymnasium.Env, name: str) -> None:
    """Raise `UsageError` if a wrapper of `env`, which is named `name`, updates a running mean and variance."""
    for wrapper in iterate_wrappers(env):
        is_frozen = not getattr(wrapper, "update_running_mean", True)
        members = [value for value in vars(wrapper).values() if not isinstance(value, gymnasium.Env)]
        if is_frozen or not any(map(_has_running_statistics, [wrapper, *members])):
            continue
        wrapper_name = type(wrapper).__name__
        is_reward_wrapper = isinstance(wrapper, gymnasium.RewardWrapper) or "reward" in wrapper_name.lower()
        fix = "reward_scale=FACTOR" if is_reward_wrapper else "standardize_observations=true"
        raise UsageError(
            f"env={name} has the wrapper {wrapper_name}, whose running statistics would not reach evaluation, "
            f"checkpoints or exported policies. Remove it and train with {fix}."
        )


def _has_running_statistics(value: Any) -> bool:
    names = getattr(value, "__dict__", ())
    return all(any(re.search(pattern, str(name).lower()) for name in names) for pattern in _STATISTICS_ATTRIBUTES)
