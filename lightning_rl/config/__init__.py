"""Settings: their schema, their layers of defaults, and the parsing of overrides and config files."""

from lightning_rl.config.config_file import read_config_file, resolve_config_file, write_config_file
from lightning_rl.config.effects import check_setting_effects, check_study_setting_effects, find_ineffective_settings
from lightning_rl.config.parsing import normalize_key, parse_overrides, read_yaml_file
from lightning_rl.config.registry import CONFIG_DIRECTORY, get_method_class, list_algos, load_builtin_config
from lightning_rl.config.resolution import Config, resolve_config, resolve_stored_config
from lightning_rl.config.schema import RunSettings
from lightning_rl.config.validation import make_unknown_setting_error, match_name, validate_settings

__all__ = [
    "CONFIG_DIRECTORY",
    "Config",
    "RunSettings",
    "check_setting_effects",
    "check_study_setting_effects",
    "find_ineffective_settings",
    "get_method_class",
    "list_algos",
    "load_builtin_config",
    "make_unknown_setting_error",
    "match_name",
    "normalize_key",
    "parse_overrides",
    "read_config_file",
    "read_yaml_file",
    "resolve_config",
    "resolve_config_file",
    "resolve_stored_config",
    "validate_settings",
    "write_config_file",
]
