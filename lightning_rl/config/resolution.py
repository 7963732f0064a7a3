"""Resolution of a complete config: the user's settings override the preset, which overrides the built-in defaults."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf

from lightning_rl.config.env_settings import (
    apply_overrides,
    get_setting_name,
    merge_settings,
    normalize_env_settings,
    select_default_modes,
    warn_about_unreachable_limit,
)
from lightning_rl.config.parsing import normalize_key
from lightning_rl.config.registry import get_algo_name, get_method_class, list_algos, list_presets, load_builtin_config
from lightning_rl.config.schema import RunSettings
from lightning_rl.config.validation import dump_settings, make_unknown_setting_error, match_name, validate_settings
from lightning_rl.envs.registry import check_mode, get_canonical_name, get_env_family
from lightning_rl.errors import UsageError
from lightning_rl.settings import MethodSettings, Scope, get_setting_names
from lightning_rl.storage.migration.settings import restore_declared_names

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Config:
    """The validated settings of a run and of its method.

    Attributes:
        run: The settings that every run has.
        method: The settings of the method.
        explicit_names: The settings that the user chose. It is an error if one of them has no effect.
        inherited_names: The non-default settings of a complete config file. One without an effect gives a warning.
    """

    run: RunSettings
    method: MethodSettings
    explicit_names: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    inherited_names: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return every setting as a JSON value. `resolve_config` restores this config from it, for any defaults."""
        return dump_settings(self.run) | dump_settings(self.method)

    def replace_run(self, **changes: Any) -> "Config":
        """Return a copy with the run settings in `changes` replaced. The new values are not validated."""
        return dataclasses.replace(self, run=dataclasses.replace(self.run, **changes))

    def replace_explicit_names(self, names: Iterable[str]) -> "Config":
        """Return a copy whose `explicit_names` are `names`."""
        return dataclasses.replace(self, explicit_names=frozenset(names))

    def find_differences(self, other: "Config") -> set[str]:
        """Return the names of the settings whose values differ in `other`."""
        other_values = other.to_dict()
        return {name for name, value in self.to_dict().items() if value != other_values.get(name)}

    def get_setting_names(self, scope: Scope = Scope.FIXED) -> list[str]:
        """Return the names of the run and method settings whose scope includes `scope`; by default, all."""
        return get_setting_names(self.run, scope) + get_setting_names(self.method, scope)


def resolve_config(settings: Mapping[str, Any]) -> Config:
    """Complete `settings` with defaults and validate the result.

    Args:
        settings: Values by setting name, as strings or in their final types. Their names become the config's
            `explicit_names`, unless they are a complete config, which has the unused settings too.

    Raises:
        UsageError: A name is unknown or a value is invalid.
    """
    return _complete_settings(normalize_env_settings(merge_settings({}, settings)), is_new_env=True)


def resolve_stored_config(stored: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """Resolve the config of a run without looking up its environments and wrappers, which this process may lack.

    Args:
        stored: The run's complete settings, in the current format.
        overrides: New values, as for `resolve_config`. The environments and wrappers among them are looked up.

    Raises:
        UsageError: A name is unknown or a value is invalid.
    """
    settings = apply_overrides(stored, overrides) if overrides else dict(stored)
    changed = {name: settings[name] for name in map(get_setting_name, overrides or ())}
    return _complete_settings(settings | normalize_env_settings(changed), is_new_env="env" in changed)


def _complete_settings(overrides: dict[str, Any], is_new_env: bool) -> Config:
    """`overrides` is a result of `normalize_env_settings`. The registration of `env` is read only if `is_new_env`."""
    algo = get_algo_name(overrides.get("algo", RunSettings.algo))
    if ":" not in algo:
        algo = match_name("algo", algo.replace("-", "_"), list_algos())
    preset = match_name(f"preset for {algo}", overrides.get("preset", "default"), list_presets(algo))

    schema = get_method_class(algo).Settings
    known = _list_setting_names(algo, schema)
    overrides = restore_declared_names(overrides, known)
    _check_names(f"setting for {algo}", overrides, known, algo)
    env = overrides.get("env") or get_canonical_name(str(_load_method_config(algo).get("env", RunSettings.env)))

    defaults = copy.deepcopy(_merge_defaults(algo, preset, env))
    _check_names(f"setting in configs/method/{algo}.yaml", defaults, known, algo)
    defaults |= schema.derive_defaults(defaults, overrides)
    if "warmup_fraction" in overrides:  # a default `warmup_frames` would take precedence over it
        defaults.pop("warmup_frames", None)
    if overrides.get("overlay_images") and defaults.get("augment") == "conv":  # which would not read the images
        defaults["augment"] = "overlay"
    defaults["modes"] = select_default_modes(defaults.get("modes", RunSettings.modes), overrides)
    values = defaults | overrides | {"algo": algo, "env": env, "preset": preset}
    explicit_names = frozenset(() if overrides.keys() == set(known) else overrides)
    run = _validate_run_settings(values)
    if is_new_env and run.episode_frames != defaults.get("episode_frames"):
        warn_about_unreachable_limit(env, run.env_kwargs, run.episode_frames)
    return Config(run, validate_settings(schema, values), explicit_names)


def _list_setting_names(algo: str, schema: type) -> list[str]:
    run_names, method_names = get_setting_names(RunSettings), get_setting_names(schema)
    if conflicts := sorted(set(run_names) & set(method_names)):
        raise UsageError(f"{algo} declares {', '.join(conflicts)}, which every run has already. Choose another name.")
    return run_names + method_names


def _check_names(kind: str, names: Iterable[str], known: list[str], algo: str) -> None:
    for name in names:
        if name not in known:
            raise make_unknown_setting_error(kind, name, known, algo)


def _load_method_config(algo: str) -> DictConfig:
    return OmegaConf.create() if ":" in algo else load_builtin_config(f"method/{algo}")


@functools.cache  # a merge takes 10 ms, and a study repeats it for each seed
def _merge_defaults(algo: str, preset: str, env: str) -> Any:
    """Merge each section's defaults for all environments, then for the family of `env`, then for `env`."""
    method_config = _load_method_config(algo)
    sections = [load_builtin_config("envs"), method_config]
    if preset == "debug":
        sections.append(load_builtin_config("debug"))
    sections.append(method_config.get("presets", {}).get(preset, {}))
    layers = []
    for section in sections:
        layers.append(section.get("settings", {}))
        layers += [section.get("envs", {}).get(name, {}) for name in (get_env_family(env), env)]
    return OmegaConf.to_container(OmegaConf.merge(*layers))


def _validate_run_settings(values: Mapping[str, Any]) -> RunSettings:
    run = validate_settings(RunSettings, values)
    if not run.modes:
        raise UsageError("modes is empty. Name at least one, such as modes=[train].")
    if not 0 < len(run.name) <= MAX_NAME_LENGTH:
        raise UsageError(f"name must have 1 to {MAX_NAME_LENGTH} characters, got {len(run.name)}.")
    return dataclasses.replace(
        run,
        modes=_normalize_modes(run, run.modes),
        validation_modes=_normalize_modes(run, run.validation_modes),
    )


def _normalize_modes(run: RunSettings, modes: Iterable[str]) -> tuple[str, ...]:
    unique_modes = tuple(dict.fromkeys(normalize_key(mode) for mode in modes))
    for mode in unique_modes:
        check_mode(run.env, mode, run.env_variants)
        if run.observation == "state" and mode not in ("train", *run.env_variants):
            raise UsageError(f"Mode '{mode}' changes only images, so it has no effect with observation=state.")
    return unique_modes
