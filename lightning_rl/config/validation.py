"""Conversion of untyped values to a range-checked settings dataclass, and errors for unknown names."""

import functools
import math
import re
import types
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from lightning_rl.config.parsing import normalize_key
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.runtime.paths import expand_user_path
from lightning_rl.settings import get_setting_names
from lightning_rl.storage.migration.settings import find_renamed_setting

T = TypeVar("T")

NULL_STRINGS = ("", "null", "none", "~")
_DIGIT_GROUPS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")  # `300.000` is 300 or 300000, depending on the locale
# Our setting for a name of Stable-Baselines3, or for a common abbreviation.
_EQUIVALENT_SETTINGS = {
    "gamma": "discount",
    "lr": "learning_rate",
    "total_timesteps": "frames",
    "n_timesteps": "frames",
    "learning_starts": "warmup_frames",
    "train_freq": "update_every",
    "n_steps": "n_step",
    "n_envs": "num_envs",
    "net_arch": "hidden_dim",
    "device": "accelerator",
    "ent_coef": "init_temperature",
    "policy_delay": "actor_update_interval",
    "target_noise_clip": "stddev_clip",
    "n_eval_episodes": "episodes",
    "env_id": "env",
}


def validate_settings(schema: type[T], values: Mapping[str, Any]) -> T:
    """Instantiate a settings dataclass.

    Args:
        schema: The dataclass.
        values: Values by name. Names that `schema` does not declare are ignored.

    Raises:
        UsageError: A value has the wrong type or is out of range.
    """
    hints = typing.get_type_hints(schema)
    declared = {key: _convert_value(key, values[key], hints[key]) for key in get_setting_names(schema) if key in values}
    try:
        return _get_type_adapter(schema).validate_python(declared)  # type: ignore[arg-type]
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(first_error["loc"][0]) if first_error["loc"] else schema.__name__
        reason = first_error["msg"].replace("Input should", "it should")
        raise UsageError(f"Invalid value {key}={str(values.get(key))[:80]}: {reason}.") from error


def dump_settings(settings: Any) -> dict[str, Any]:
    """Return the fields of a settings dataclass as JSON values."""
    schema: type = type(settings)
    return _get_type_adapter(schema).dump_python(settings, mode="json")


def match_name(kind: str, value: Any, known: Iterable[str]) -> str:
    """Return the name in `known` that equals `value`, ignoring case. `kind` describes the name in the error."""
    known = list(known)
    for name in known:
        if name.lower() == str(value).strip().lower():
            return name
    raise make_unknown_name_error(kind, value, known)


def make_unknown_setting_error(kind: str, name: str, known: Iterable[str], algo: str | None = None) -> UsageError:
    """Build the error for a setting that does not exist.

    Args:
        kind: The context of the setting, such as "setting for eval".
        name: The name that the user gave.
        known: The valid names.
        algo: The method. It disambiguates an earlier name that has several successors.

    Returns:
        An error that gives our name for a renamed or a Stable-Baselines3 setting, and otherwise the closest name.
    """
    known, key = list(known), normalize_key(name)
    if new_name := find_renamed_setting(key, known, algo):
        return UsageError(f"Unknown {kind} '{name}'. It was renamed to '{new_name}' in release 0.2.")
    if (equivalent := _EQUIVALENT_SETTINGS.get(key)) in known:
        return UsageError(f"Unknown {kind} '{name}'. The corresponding setting is '{equivalent}'.")
    return make_unknown_name_error(kind, name, known)


@functools.cache
def _get_type_adapter(schema: type) -> TypeAdapter:
    return TypeAdapter(schema)


def _convert_value(key: str, value: Any, hint: Any) -> Any:
    """Apply the conversions that pydantic lacks: `1e6` as an integer, case-insensitive choices, `a,b` as a tuple."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        if value is None or (isinstance(value, str) and value.lower() in NULL_STRINGS):
            return None
        hint = typing.get_args(hint)[0]
    if isinstance(value, str) and "${" in value:
        raise UsageError(f"{key} uses ${{...}}. Settings are logged, so they never read variables: write the value.")
    if typing.get_origin(hint) is Literal:
        return match_name(key, value, typing.get_args(hint))
    if typing.get_origin(hint) is tuple and isinstance(value, str):
        return tuple(item.strip() for item in value.split(",") if item.strip().lower() not in NULL_STRINGS)
    if hint is Path and isinstance(value, str | Path):
        return expand_user_path(value).absolute()
    if hint is int and isinstance(value, str) and _DIGIT_GROUPS.fullmatch(value):
        suggestion = re.sub("[.,]", "_", value)
        raise UsageError(f"Invalid value {key}={value}: separate digit groups with underscores, as in {suggestion}.")
    if hint in (int, float) and isinstance(value, str | float):
        with suppress(InvalidOperation):
            number = Decimal(value)
            if not number.is_finite() or not math.isfinite(number):
                raise UsageError(f"Invalid value {key}={value}: it should be a finite number.")
            return int(number) if hint is int and number == int(number) else float(number)
    return value
