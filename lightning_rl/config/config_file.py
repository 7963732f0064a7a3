"""The versioned config file that a run writes and `--config` reads."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from lightning_rl.config.env_settings import merge_settings
from lightning_rl.config.parsing import format_yaml, read_yaml_file
from lightning_rl.config.registry import list_presets
from lightning_rl.config.resolution import Config, resolve_config
from lightning_rl.errors import UsageError
from lightning_rl.runtime.paths import expand_user_path
from lightning_rl.storage.migration.settings import CONFIG_VERSION, is_complete_format_1_config, migrate_config
from lightning_rl.storage.run_directory import RunDirectory
from lightning_rl.storage.serialization import read_json, write_atomically


def write_config_file(config: Config, path: Path) -> None:
    """Write every setting of `config` to `path` as YAML, after the config `version`."""
    text = format_yaml({"version": CONFIG_VERSION, **config.to_dict()})
    write_atomically(path, lambda file: file.write(text.encode()))


def read_config_file(path: Path) -> dict[str, Any]:
    """Read the settings in a config file.

    A file without a `version` is migrated only if an earlier release provably wrote it: it has every setting of that
    release, or it equals the config in a format-1 run record in the same directory.

    Args:
        path: A YAML file of `key: value` lines.

    Returns:
        The settings, for `resolve_config`.
    """
    settings = read_yaml_file(path)
    if not settings.keys() - {"version"}:
        raise UsageError(f"{path} has no settings.")
    if "version" in settings:
        if str(version := settings.pop("version")).removesuffix(".0") != str(CONFIG_VERSION):
            raise UsageError(
                f"{path} has version {version}, and this lightning-rl reads config version {CONFIG_VERSION}."
            )
        return settings
    if is_complete_format_1_config(settings) or _matches_format_1_record(path):
        return migrate_config(settings, version=1)
    return settings


def resolve_config_file(path: Path, overrides: Mapping[str, Any]) -> Config:
    """Resolve the settings of a config file and of the command line.

    A file may list unused settings at their defaults, as a run's `config.yaml` does.

    Args:
        path: The file that `--config` names.
        overrides: Values by normalized name, which take precedence over the file.

    Raises:
        UsageError: A setting is invalid, or the file overrides every setting of the preset.
    """
    file_settings = read_config_file(path)
    settings = merge_settings(merge_settings({}, file_settings), overrides)
    config = resolve_config(settings)
    _check_preset_effect(config, settings, file_settings.get("preset", "default"), path)
    changed_names = config.find_differences(_resolve_defaults(config, config.run.preset)) & file_settings.keys()
    if file_settings.keys() >= set(config.get_setting_names()):
        inherited_names = frozenset(changed_names - overrides.keys())
        return dataclasses.replace(config, explicit_names=frozenset(overrides), inherited_names=inherited_names)
    return config.replace_explicit_names(changed_names | overrides.keys())


def _resolve_defaults(config: Config, preset: str) -> Config:
    return resolve_config({"algo": config.run.algo, "env": config.run.env, "preset": preset})


def _check_preset_effect(config: Config, settings: Mapping[str, Any], file_preset: str, path: Path) -> None:
    """Reject a preset that would only label the run: one that replaces the file's, or one edited into the file."""
    preset, presets = config.run.preset, list_presets(config.run.algo)
    preset_config = _resolve_defaults(config, preset)
    is_replaced = file_preset.lower() != preset and file_preset.lower() in presets
    baseline = _resolve_defaults(config, file_preset if is_replaced else "default")
    preset_names = preset_config.find_differences(baseline) - {"preset"}
    overridden_names = settings.keys() if is_replaced else config.find_differences(preset_config)
    if preset_names and preset_names <= overridden_names:
        raise UsageError(
            f"preset={preset} has no effect, because {path} overrides its settings: {', '.join(sorted(preset_names))}. "
            "Remove them from the file, or omit --config."
        )


def _matches_format_1_record(path: Path) -> bool:
    path = expand_user_path(path)
    try:
        record = read_json(RunDirectory(path.parent).record_path)
        # The file was written by `yaml.safe_dump`, so implicit typing restores the record's values.
        return record["version"] == 1 and record["config"] == yaml.safe_load(path.read_bytes())
    except (UsageError, yaml.YAMLError, ValueError):  # no readable record, or a file that no run wrote
        return False
