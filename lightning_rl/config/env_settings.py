"""The settings that are mappings or Python callables: `env`, `env_kwargs`, `wrappers`, `env_variants`, `teacher`."""

import functools
import logging
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from lightning_rl.config.parsing import normalize_key
from lightning_rl.config.validation import NULL_STRINGS
from lightning_rl.envs.callables import is_local_name, load_callable, register_callable
from lightning_rl.envs.gymnasium_factory import find_env_spec
from lightning_rl.envs.registry import MODES, get_canonical_name
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.teacher_names import LEARNED, SCRIPTED, is_callable_name

logger = logging.getLogger(__name__)

_MAPPING_SETTINGS = ("env_kwargs", "env_variants")
_VARIANT_NAME = re.compile(r"\w{1,50}", re.ASCII)  # it becomes part of a metric name and of a file name


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`, whose keys are normalized.

    `env_kwargs` is merged recursively and `env_variants` by name, unless the new mapping is empty. A dotted key such as
    `env_kwargs.g` sets one entry.
    """
    merged = dict(base)
    for key in sorted(overrides, key=lambda key: key.count(".")):  # a dotted key overrides the mapping that it is in
        value = overrides[key]
        name, *path = normalize_key(key).split(".")
        if name not in _MAPPING_SETTINGS:
            merged[normalize_key(key)] = value
            continue
        for component in reversed(path):
            value = {component: value}
        replaces_variants = name == "env_variants" and len(path) < 2
        merged[name] = _merge_values(merged.get(name), value, is_recursive=not replaces_variants)
    return merged


def apply_overrides(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into a run's `stored` settings.

    New variants are appended to the stored `modes`, and removed variants leave `modes` and `validation_modes`.
    """
    variants = merge_settings(stored, overrides)["env_variants"]
    if not isinstance(variants, Mapping):
        return merge_settings(stored, overrides)
    removed_names = stored["env_variants"].keys() - variants.keys()
    modes = {key: [mode for mode in stored[key] if mode not in removed_names] for key in ("modes", "validation_modes")}
    modes["modes"] += [name for name in variants if name not in stored["env_variants"]]
    return merge_settings({**stored, **modes}, overrides)


def get_setting_name(key: str) -> str:
    """Return the normalized name of the setting that `key` sets, such as `env_kwargs` for `env_kwargs.g`."""
    name = normalize_key(key).partition(".")[0]
    return name if name in _MAPPING_SETTINGS else normalize_key(key)


def is_replaceable(name: str, stored_value: Any, value: Any) -> bool:
    """Return whether `value` can supply what a new process cannot look up from the `stored_value` of setting `name`.

    Any value can replace a local callable, and `module:Id` can replace `Id`.
    """
    if name == "teacher":
        return is_callable_name(stored_value) and is_local_name(stored_value)
    if name == "env":
        return is_local_name(stored_value) or (value.endswith(f":{stored_value}") and find_env_spec(value) is not None)
    return name == "wrappers" and any(map(is_local_name, stored_value))


def normalize_env_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with the environment's settings validated, and converted to the values that a run stores."""
    converters = _VARIANT_CONVERTERS | {"env_variants": _convert_variants, "teacher": _convert_teacher}
    return {name: converters[name](value) if name in converters else value for name, value in settings.items()}


def select_default_modes(builtin_modes: Iterable[str], settings: Mapping[str, Any]) -> list[str]:
    """Return the default of `modes`: those `builtin_modes` that can affect the policy, then the `env_variants`."""
    has_images = str(settings.get("observation")).lower() != "state"
    return [*(builtin_modes if has_images else ["train"]), *settings.get("env_variants", ())]


def warn_about_unreachable_limit(env: str, env_kwargs: Mapping[str, Any], episode_frames: int | None) -> None:
    """Log a warning, once, if `episode_frames` exceeds the time limit that `env` is registered with."""
    spec = None if "max_episode_steps" in env_kwargs else find_env_spec(env)
    if spec and spec.max_episode_steps and episode_frames and episode_frames > spec.max_episode_steps:
        _log_unreachable_limit(env, episode_frames, spec.max_episode_steps)


@functools.cache
def _log_unreachable_limit(env: str, episode_frames: int, time_limit: int) -> None:
    logger.warning(
        "episode_frames=%d has no effect, because %s ends at its own limit of %d. To replace that limit, set "
        "env_kwargs.max_episode_steps=%d.",
        *(episode_frames, env, time_limit, episode_frames),
    )


def _merge_values(base: Any, override: Any, is_recursive: bool = True) -> Any:
    if not (isinstance(base, Mapping) and isinstance(override, Mapping) and override):
        return override
    previous = base if is_recursive else {}
    return {**base, **{key: _merge_values(previous.get(key), value) for key, value in override.items()}}


def _convert_env(value: Any) -> str:
    if isinstance(value, gymnasium.Env) or (hasattr(value, "step") and not isinstance(value, type)):
        raise UsageError(
            f"env is an instance of {type(value).__name__}, but a run creates several instances. Pass a function that "
            "returns a new one, such as env=lambda: MyEnv()."
        )
    return register_callable(value) if callable(value) else get_canonical_name(str(value))


def _convert_env_kwargs(value: Any) -> dict[str, Any]:
    """Convert to JSON values with sorted keys, so that a resumed run passes the same arguments as the original."""
    if not isinstance(value, Mapping):
        raise UsageError(f"env_kwargs must be a mapping, got {value!r:.80}. Set one entry with env_kwargs.KEY=value.")
    return {str(key): _convert_to_json(value[key], f"env_kwargs.{key}") for key in sorted(value, key=str)}


def _convert_to_json(value: Any, name: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        return [_convert_to_json(item, name) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _convert_to_json(value[key], f"{name}.{key}") for key in sorted(value)}
    if value is None or type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    raise UsageError(
        f"{name}={value!r:.80} cannot be stored with the run: use finite numbers, strings, booleans, None, lists and "
        "mappings with string keys. For other arguments, pass a function that creates the environment as env=."
    )


def _convert_wrappers(value: Any) -> list[str]:
    if isinstance(value, str):
        value = [item for item in value.split(",") if item.strip().lower() not in NULL_STRINGS]
    wrappers = value if isinstance(value, list | tuple) else [value]
    names = [register_callable(wrapper) if callable(wrapper) else str(wrapper).strip() for wrapper in wrappers]
    for name in names:
        if not is_local_name(name):
            load_callable(name, "wrappers")
    return names


def _convert_teacher(value: Any) -> Any:
    if callable(value):
        return register_callable(value)
    if isinstance(value, str) and value.lower() in (LEARNED, SCRIPTED):
        return value.lower()
    return str(value) if isinstance(value, Path) else value


def _convert_camera(value: Any) -> str | None:
    return None if str(value).strip().lower() in NULL_STRINGS else str(value).strip()


_VARIANT_CONVERTERS: dict[str, Any] = {
    "env": _convert_env,
    "env_kwargs": _convert_env_kwargs,
    "wrappers": _convert_wrappers,
    "camera": _convert_camera,
}


def _convert_variants(value: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(value, Mapping):
        raise UsageError(f"env_variants must map mode names to settings, got {value!r:.80}.")
    return {normalize_key(name): _convert_variant(normalize_key(name), variant) for name, variant in value.items()}


def _convert_variant(name: str, variant: Any) -> dict[str, Any]:
    if not _VARIANT_NAME.fullmatch(name) or any(name in modes for modes in MODES.values()):
        raise UsageError(
            f"env_variants has the name '{name}'. Use at most 50 letters, digits and underscores, and no built-in mode."
        )
    if not (isinstance(variant, Mapping) and variant):
        raise UsageError(
            f"env_variants.{name} must set at least one of {', '.join(_VARIANT_CONVERTERS)}, got {variant!r:.80}."
        )
    settings = merge_settings({}, variant)
    for key in settings:
        if key not in _VARIANT_CONVERTERS:
            raise make_unknown_name_error(f"setting in env_variants.{name}", key, _VARIANT_CONVERTERS)
    return normalize_env_settings(settings)
