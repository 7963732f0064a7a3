"""Run keys: hashes of settings, by which a repeated sweep finds the runs that it already started."""

import functools
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lightning_rl.config import Config
from lightning_rl.errors import UsageError
from lightning_rl.settings import Scope
from lightning_rl.storage.migration.settings import compute_format_1_sweep_key, omit_added_settings
from lightning_rl.storage.run_directory import RunDirectory, get_store_root, scan_run_directories
from lightning_rl.storage.sweep_manifest import KEY_TAG, read_entries

logger = logging.getLogger(__name__)


def hash_settings(settings: Mapping[str, Any], excluded: Collection[str] = ()) -> str:
    """Return 16 hexadecimal digits that identify `settings`, ignoring the names in `excluded`.

    A new setting at its backward-compatible value does not change the hash, so an upgrade repeats no run.
    """
    included = {name: value for name, value in omit_added_settings(settings).items() if name not in excluded}
    return hashlib.sha256(json.dumps(included, sort_keys=True).encode()).hexdigest()[:16]


def assign_run_keys(study_name: str, configs: Sequence[Config]) -> list[str]:
    """Return a unique key for each config.

    A key normally ignores `threads` and the settings of `Scope.SWEEP`. They affect at most the rounding of what is
    learned, so changing them trains no new run. Configs that differ in nothing else are keyed by all their settings.
    If the store has a manifest entry or a run under either key of a config, in this format or in format 1, the config
    takes that key, unless an earlier config has taken it.

    Args:
        study_name: The study whose manifest is searched.
        configs: The distinct configs of the study.
    """
    available_keys = read_entries(study_name).keys() | find_started_runs().keys()
    ignored_names = [[*config.get_setting_names(Scope.SWEEP), "threads"] for config in configs]
    all_settings = [config.to_dict() for config in configs]
    training_keys = list(map(hash_settings, all_settings, ignored_names))
    key_counts = Counter(training_keys)

    keys = []
    for settings, ignored, training_key in zip(all_settings, ignored_names, training_keys, strict=True):
        exclusions = [ignored, []] if key_counts[training_key] == 1 else [[], ignored]
        candidates = (
            compute_key(settings, excluded)
            for excluded in exclusions
            for compute_key in (compute_format_1_sweep_key, hash_settings)
        )
        keys.append(next((key for key in candidates if key in available_keys), hash_settings(settings, exclusions[0])))
        available_keys.discard(keys[-1])
    return keys


def find_started_runs() -> dict[str, RunDirectory]:
    """Return the directory of each run that a sweep has started, by run key. An original replaces its copies."""
    directories = sorted(scan_run_directories(get_store_root()), key=lambda directory: directory.has_generated_name)
    return {key: directory for directory in directories if (key := _read_run_key(directory))}


@functools.cache
def _read_run_key(directory: RunDirectory) -> str | None:
    """Cached, because a run's key never changes and every job scans the whole store."""
    try:
        return directory.read_record().tags.get(KEY_TAG)
    except UsageError as error:
        logger.warning("Skipping a run: %s", error)
        return None
