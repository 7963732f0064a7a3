"""Expand a study file and `key=value` overrides into a list of planned runs."""

import functools
import itertools
import math
import types
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lightning_rl.config import (
    CONFIG_DIRECTORY,
    Config,
    RunSettings,
    make_unknown_setting_error,
    parse_overrides,
    read_yaml_file,
    resolve_config,
    validate_settings,
)
from lightning_rl.config.env_settings import get_setting_name, merge_settings
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.runtime.paths import expand_user_path
from lightning_rl.settings import define_setting, get_setting_names
from lightning_rl.sweeps.keys import assign_run_keys, hash_settings

STUDY_FILE_VERSION = "1"
MAX_RUN_COUNT = 10_000
BUILTIN_STUDY_DIRECTORY = CONFIG_DIRECTORY / "studies"
_MAPPING_NAMES = {name for name, default in vars(RunSettings()).items() if isinstance(default, dict)}


@dataclass(frozen=True)
class SlurmSettings:
    """The `slurm:` block of a study file."""

    minutes: int = define_setting(1440, "Time limit of a job. A job that reaches it is requeued.", ge=1)
    cpus: int = define_setting(4, "CPU cores for each run.", ge=1)
    gpus: int = define_setting(0, "GPUs for each run.", ge=0, le=1)
    memory_gb: int | None = define_setting(None, "Memory for each run. Unset: the cluster's default.", ge=1)
    array_parallelism: int = define_setting(256, "The maximum number of concurrent jobs.", ge=1)
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study.

    Attributes:
        key: Identifies the run in every sweep that includes it.
        label: The algo, the settings that vary in the study, the env and the seed.
        config: The resolved settings.
    """

    key: str
    label: str
    config: Config


@dataclass(frozen=True)
class Study:
    """The runs of one MLflow experiment, and the SLURM settings to submit them with."""

    name: str
    runs: list[PlannedRun]
    slurm: SlurmSettings


class _GridPoint(NamedTuple):
    config: Config
    user_settings: dict[str, Any]  # what the study file and the overrides set, except the seed


def list_builtin_studies() -> dict[str, Path]:
    """Return the path of each built-in study file, by a name such as `paper/issa_table1`."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(BUILTIN_STUDY_DIRECTORY.glob("*/*.yaml"))}


def read_study(file: str | None, overrides: Iterable[str] = ()) -> Study:
    """Read a study and expand its lists into runs.

    Args:
        file: The path of a study file, the name of a built-in study, or None to use `overrides` alone.
        overrides: `key=value` arguments, which take precedence over the file.

    Returns:
        The study. Its runs are sorted by seed, so that an interrupted sweep covers every method and task.

    Raises:
        UsageError: The file or a setting is invalid, or the study exceeds `MAX_RUN_COUNT` runs.
    """
    file_settings = _read_study_file(file) if file else {}
    override_settings = parse_overrides(overrides)
    slurm = _pop_slurm_settings(file_settings, override_settings)
    variants = file_settings.pop("variants", [{}])
    if not (variants and isinstance(variants, list) and all(isinstance(variant, dict) for variant in variants)):
        raise UsageError(f"variants must be a non-empty list of `key: value` mappings, got {str(variants)[:80]}.")

    points: dict[str, _GridPoint] = {}
    for variant in variants:
        for point in _expand_grid([file_settings, variant, override_settings], MAX_RUN_COUNT - len(points)):
            points.setdefault(hash_settings(point.config.to_dict()), point)
    name, *other_names = sorted({point.config.run.name for point in points.values()})
    if other_names:
        raise UsageError(f"A study must have one name, got name={name} and name={other_names[0]}.")

    keys = assign_run_keys(name, [point.config for point in points.values()])
    varied_names = _find_varied_settings(points.values())
    runs = [
        PlannedRun(key, _format_label(point, varied_names), point.config)
        for key, point in zip(keys, points.values(), strict=True)
    ]
    return Study(name, sorted(runs, key=lambda run: run.config.run.seed), slurm)


def _read_study_file(file: str) -> dict[str, Any]:
    path = expand_user_path(file)
    if not path.suffix and not path.is_file():
        builtin_studies = list_builtin_studies()
        if file not in builtin_studies:
            raise make_unknown_name_error("study", file, builtin_studies)
        path = builtin_studies[file]
    settings = read_yaml_file(path)
    version = str(settings.pop("version", STUDY_FILE_VERSION))
    if version.removesuffix(".0") != STUDY_FILE_VERSION:
        raise UsageError(f"{path} has version {version}, but this release reads study version {STUDY_FILE_VERSION}.")
    if not settings:
        raise UsageError(f"{path} has no settings.")
    return {"name": path.stem} | settings


def _pop_slurm_settings(file_settings: dict[str, Any], override_settings: dict[str, Any]) -> SlurmSettings:
    """Remove the `slurm:` block and the `slurm.*` overrides from the arguments, and merge them."""
    block = file_settings.pop("slurm", {})
    if not isinstance(block, dict):
        raise UsageError(f"slurm must be a `key: value` mapping, got {str(block)[:80]}.")
    prefixed_names = [name for name in override_settings if name.startswith("slurm.")]
    values = block | {name.removeprefix("slurm."): override_settings.pop(name) for name in prefixed_names}
    known_names = get_setting_names(SlurmSettings)
    for name in values:
        if name not in known_names:
            raise make_unknown_setting_error("slurm setting", name, known_names)
    return validate_settings(SlurmSettings, values)


def _expand_grid(layers: Sequence[Mapping[str, Any]], max_count: int) -> Iterator[_GridPoint]:
    """Yield the Cartesian product of the lists in `layers`, or raise if it exceeds `max_count` points.

    A later layer replaces a setting of an earlier one, but is merged into a mapping such as `env_kwargs`.
    """
    settings = {
        (index if get_setting_name(name) in _MAPPING_NAMES else 0, name): value
        for index, layer in enumerate(layers)
        for name, value in layer.items()
    }
    point_count = 0
    for algo in _get_axis_values("algo", settings.get((0, "algo"), RunSettings.algo)):
        list_names = _find_list_settings(algo)
        axes = {
            (index, name): _get_axis_values(name, value, is_list_setting=name in list_names)
            for (index, name), value in (settings | {(0, "algo"): algo}).items()
        }
        point_count += math.prod(map(len, axes.values()))
        if point_count > max_count:
            raise UsageError(f"The study has more than {MAX_RUN_COUNT:,} runs. Split it into several studies.")
        seed_values = axes.pop((0, "seed"), [RunSettings.seed])
        seeds = [validate_settings(RunSettings, {"seed": seed}).seed for seed in seed_values]
        for values in itertools.product(*axes.values()):
            point_layers: list[dict[str, Any]] = [{} for _ in layers]
            for (index, name), value in zip(axes, values, strict=True):
                point_layers[index][name] = value
            user_settings: dict[str, Any] = functools.reduce(merge_settings, point_layers, {})
            _check_run_names(user_settings)
            config = resolve_config(user_settings)
            _check_single_device(config.run)
            yield from (_GridPoint(config.replace_run(seed=seed), user_settings) for seed in seeds)


def _find_list_settings(algo: str) -> set[str]:
    """Return the names of the settings of `algo` that accept a list or a tuple."""
    method_schema = type(resolve_config({"algo": algo, "env": "CartPole-v1"}).method)  # this env loads no simulator
    hints = typing.get_type_hints(RunSettings) | typing.get_type_hints(method_schema)
    return {name for name, hint in hints.items() if _accepts_list(hint)}


def _accepts_list(hint: Any) -> bool:
    if (origin := typing.get_origin(hint)) in (typing.Union, types.UnionType):
        return any(map(_accepts_list, typing.get_args(hint)))
    return origin in (tuple, list)


def _get_axis_values(name: str, value: Any, is_list_setting: bool = False) -> list[Any]:
    """A list is an axis of the grid, except that a list-valued setting varies only with a list of lists."""
    if name in ("algo", "env", "seed") and isinstance(value, str) and "," in value:
        raise UsageError(f"A list of values needs brackets: {name}=[{value}].")
    if not isinstance(value, list) or (is_list_setting and not any(isinstance(item, list) for item in value)):
        return [value]
    if not value:
        raise UsageError(f"{name} is an empty list, so the study has no runs.")
    return value


def _check_run_names(settings: Mapping[str, Any]) -> None:
    for name in ("teacher", "init_checkpoint"):
        if str(settings.get(name)).lower().partition("@")[0] == "latest":
            raise UsageError(f"{name}={settings[name]} names another run after each run of a sweep. Use the run's id.")


def _check_single_device(run: RunSettings) -> None:
    device_count, node_count = run.devices or 1, run.num_nodes or 1
    if device_count * node_count > 1:
        raise UsageError(
            f"Each run of a sweep uses one device, got devices={device_count} and num_nodes={node_count}. "
            "Leave both unset."
        )


def _find_varied_settings(points: Iterable[_GridPoint]) -> set[str]:
    """Return the names of the settings that differ between two points with the same algo and env."""
    groups = defaultdict(list)
    for config, user_settings in points:
        groups[config.run.algo, config.run.env].append(user_settings)
    return {
        name
        for group in groups.values()
        for name in set().union(*group) - {"algo", "env"}
        if len({str(user_settings.get(name)) for user_settings in group}) > 1
    }


def _format_label(point: _GridPoint, varied_names: set[str]) -> str:
    run = point.config.run
    assignments = [f"{name}={value}" for name, value in point.user_settings.items() if name in varied_names]
    return " ".join([run.algo, *assignments, run.env, f"seed={run.seed}"])
