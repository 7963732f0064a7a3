"""The typed contents of a run's JSON files."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lightning_rl.errors import UsageError
from lightning_rl.storage.migration.settings import migrate_config

T = TypeVar("T")


@dataclass(frozen=True)
class RunRecord:
    """The identity and config of a run, stored in `run.json`.

    Attributes:
        created: The Unix time at which the run was created.
        schedule_frames: The initial value of `frames`. Schedules keep this length when the run is extended.
        config: Every setting, as `Config.to_dict` returns them.
        tags: MLflow tags of the run.
        run: The id of the MLflow run, or None before it exists.
        tracking_store: The store of that MLflow run: the path of an `mlruns/` directory, or a URI without credentials.
            None if it is unknown.
    """

    created: float
    schedule_frames: int
    config: dict[str, Any]
    tags: dict[str, str]
    run: str | None = None
    tracking_store: str | None = None


@dataclass(frozen=True)
class RunSummary:
    """The progress of a run at a checkpoint.

    Attributes:
        run: The id of the MLflow run.
        frames: Frames collected, over all environments and ranks.
        updates: Updates made.
        world_size: The number of ranks.
        train_seconds: Training time, summed over resumptions.
        weights_sha256: The digest of the policy's weights after the last update.
    """

    run: str
    frames: int
    updates: int
    world_size: int
    train_seconds: float
    weights_sha256: str


@dataclass(frozen=True)
class TrainingResult(RunSummary):
    """The summary and scores of a finished run, stored in `result.json`.

    Attributes:
        scores: The final policy's statistics on test episodes, by mode and then by name.
        measures: The method's final metrics and the best validation return.
    """

    scores: dict[str, dict[str, Any]]
    measures: dict[str, float]


def parse_fields(schema: type[T], content: Mapping[str, Any], path: Path) -> T:
    """Instantiate the dataclass `schema` from the matching keys of `content`, which was read from `path`."""
    fields = dataclasses.fields(schema)  # type: ignore[arg-type]
    missing = [field.name for field in fields if field.name not in content and field.default is dataclasses.MISSING]
    if missing:
        raise UsageError(f"{path} is not a valid {schema.__name__}: it lacks {', '.join(missing)}.")
    return schema(**{field.name: content[field.name] for field in fields if field.name in content})


def parse_run_record(content: Mapping[str, Any], version: int, path: Path) -> RunRecord:
    """Build a `RunRecord` from `content`, which was read from `path` in format `version`, and migrate its config."""
    record = parse_fields(RunRecord, content, path)
    return dataclasses.replace(record, config=migrate_config(record.config, version))
