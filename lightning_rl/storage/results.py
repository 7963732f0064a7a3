"""The finished results of a run, which are never changed.

Each evaluation that gives a new result adds `results/<number>.json`. Before an extension replaces the checkpoint, it
is copied to `results/<frames>/`. `result.json` repeats the latest result.
"""

import dataclasses
import filecmp
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_rl.errors import UsageError
from lightning_rl.runtime.paths import expand_user_path
from lightning_rl.storage.checkpoint import CHECKPOINT_FILENAME
from lightning_rl.storage.records import RunRecord, TrainingResult, parse_fields, parse_run_record
from lightning_rl.storage.run_directory import RESULTS_DIRECTORY_NAME, RunDirectory, find_run_directory
from lightning_rl.storage.serialization import copy_atomically, create_directory, read_json, write_json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredResult:
    """One finished result of a run.

    Attributes:
        number: Its 1-based index among the run's results.
        result: The summary and the scores.
        record: The run's record when the result was computed.
    """

    number: int
    result: TrainingResult
    record: RunRecord

    @property
    def budget_frames(self) -> int:
        """The `frames` setting, which may differ from the frames collected."""
        return self.record.config["frames"]

    def select_valid_scores(self, config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the scores whose clips and environment variant are the same in `config`, a complete config."""
        stored_config = self.record.config
        return {
            mode: score
            for mode, score in self.result.scores.items()
            if ("clips" not in score or stored_config["videos"] == config["videos"])
            and stored_config["env_variants"].get(mode) == config["env_variants"].get(mode)
        }


def list_results(directory: RunDirectory) -> list[StoredResult]:
    """Return the results of the run in `directory`, oldest first."""
    if paths := list(directory.results_path.glob("*.json")):
        return sorted(map(_read_result_file, paths), key=lambda stored: stored.number)
    # Format 1 has only result.json. Its record may describe an unfinished extension.
    if not directory.record_path.exists() or (result := directory.read_result()) is None:
        return []
    record = directory.read_record()
    config = record.config | {"frames": min(record.config["frames"], result.frames)}
    return [StoredResult(1, result, dataclasses.replace(record, config=config))]


def read_latest_result(directory: RunDirectory) -> StoredResult | None:
    """Return the latest result of the run in `directory`, or None if it has never finished."""
    return next(reversed(list_results(directory)), None)


def add_result(directory: RunDirectory, result: TrainingResult, record: RunRecord) -> StoredResult:
    """Store `result` and `record` as the run's latest result, unless they equal it. The caller holds the lock."""
    latest = read_latest_result(directory)
    if latest is None or _serialize_result(latest) != _serialize_result(StoredResult(latest.number, result, record)):
        latest = StoredResult(1 if latest is None else latest.number + 1, result, record)
        _write_result_file(directory, latest)
    directory.write_result(result)
    return latest


def preserve_latest_result(directory: RunDirectory, checkpoint_frames: int, will_train: bool) -> None:
    """Store what a resume would overwrite. Call it with the lock held, before the record changes.

    Args:
        directory: The run's directory.
        checkpoint_frames: The frame count of the run's checkpoint.
        will_train: Whether the resume trains, and so replaces the checkpoint.
    """
    if (latest := read_latest_result(directory)) is None:
        return
    if not _get_result_path(directory, latest.number).exists():
        _write_result_file(directory, latest)
    archive = directory.get_result_directory(latest.result.frames)
    if will_train and checkpoint_frames == latest.result.frames and not archive.checkpoint_path.exists():
        create_directory(archive.path)
        for path in [*directory.path.glob("*.mp4"), *directory.path.glob("episodes.csv"), directory.checkpoint_path]:
            copy_atomically(path, archive.path / path.name)


def find_resume_checkpoint(directory: RunDirectory, frames: int) -> Path:
    """Return the checkpoint that a resume with the setting `frames` continues.

    It is the archived one of the latest result, if `frames` is that result's budget and the run is being extended. The
    content is the same before and after `cancel_extension`, so other ranks need not wait for that call on rank 0.
    """
    latest = read_latest_result(directory)
    if latest is not None and latest.budget_frames == frames < directory.read_record().config["frames"]:
        archived_path = directory.get_result_directory(latest.result.frames).checkpoint_path
        if archived_path.exists():
            return archived_path
    return directory.checkpoint_path


def cancel_extension(directory: RunDirectory, frames: int) -> None:
    """Restore the checkpoint of the latest result, if `frames` is its budget and the run is being extended.

    Args:
        directory: The run's directory, which the caller has locked.
        frames: The `frames` setting of the resume.
    """
    if (archived_path := find_resume_checkpoint(directory, frames)) != directory.checkpoint_path:
        extension_frames = directory.read_record().config["frames"]
        logger.warning("The unfinished extension to frames=%d is discarded.", extension_frames)
        copy_atomically(archived_path, directory.checkpoint_path)


def locate_policy(run: str | Path) -> tuple[Path, dict[str, Any]]:
    """Find the policy that `run` names. A run's policy is that of its latest result, if it has one.

    Args:
        run: As for `find_run_directory`. The path of a file selects that file.

    Returns:
        The path of the checkpoint, and the config with which its policy was last evaluated. The config is empty for a
        checkpoint outside a run directory.

    Raises:
        UsageError: The run does not exist or has no checkpoint.
    """
    directory = find_run_directory(run)
    if not directory.checkpoint_path.exists():
        raise UsageError(f"Run {directory.label} has no checkpoint yet. Continue it with `lightning-rl resume`.")
    if directory.checkpoint_name != CHECKPOINT_FILENAME:
        return directory.checkpoint_path, {}
    try:
        if directory.path.parent.name == RESULTS_DIRECTORY_NAME and not directory.record_path.exists():
            results = list_results(RunDirectory(directory.path.parents[1]))
            configs = {str(stored.result.frames): stored.record.config for stored in results}
            return directory.checkpoint_path, configs.get(directory.path.name, {})
        if not directory.record_path.exists():
            return directory.checkpoint_path, {}
        config, latest = directory.read_record().config, read_latest_result(directory)
    except UsageError as error:
        logger.warning("%s Using the checkpoint's own settings.", error)
        return directory.checkpoint_path, {}
    if latest is None:
        return directory.checkpoint_path, config
    archive = directory.get_result_directory(latest.result.frames)
    if archive.checkpoint_path.exists() and not expand_user_path(run).is_file():
        if not filecmp.cmp(archive.checkpoint_path, directory.checkpoint_path):
            logger.warning(
                "The extension to frames=%d is unfinished, so the policy at %d frames is used. In progress: %s.",
                config["frames"],
                latest.result.frames,
                directory.checkpoint_path,
            )
        return archive.checkpoint_path, latest.record.config
    return directory.checkpoint_path, latest.record.config


def _get_result_path(directory: RunDirectory, number: int) -> Path:
    return directory.results_path / f"{number}.json"


def _read_result_file(path: Path) -> StoredResult:
    content = read_json(path)
    fields = parse_fields(StoredResult, content, path)
    result = parse_fields(TrainingResult, content["result"], path)
    return StoredResult(fields.number, result, parse_run_record(content["record"], content["version"], path))


def _write_result_file(directory: RunDirectory, stored: StoredResult) -> None:
    create_directory(directory.results_path)
    write_json(_get_result_path(directory, stored.number), dataclasses.asdict(stored))


def _serialize_result(stored: StoredResult) -> str:
    """Results are compared as text, in which NaN equals NaN."""
    return json.dumps(dataclasses.asdict(stored), sort_keys=True)
