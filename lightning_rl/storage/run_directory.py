"""Runs on disk: `mlruns/runs/<id>/` contains a run's record, checkpoint and result.

Files are replaced atomically, and the checkpoint references its replay files by name. One consistent checkpoint
therefore remains whenever a process is killed.
"""

import dataclasses
import hashlib
import json
import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lightning_rl.errors import UsageError
from lightning_rl.runtime.paths import expand_user_path
from lightning_rl.storage.checkpoint import CHECKPOINT_FILENAME, Checkpoint, read_replay, read_run_checkpoint
from lightning_rl.storage.records import RunRecord, TrainingResult, parse_fields, parse_run_record
from lightning_rl.storage.serialization import (
    convert_write_errors,
    copy_atomically,
    create_directory,
    read_json,
    write_json,
)

logger = logging.getLogger(__name__)

RECORD_FILENAME = "run.json"
RESULTS_DIRECTORY_NAME = "results"
_GENERATED_NAME = re.compile(r"[0-9a-f]{32}")  # an MLflow run id, or the digest of a copied checkpoint


def get_store_root() -> Path:
    """Return the absolute path of `mlruns/` in the working directory."""
    return Path("mlruns").absolute()


@dataclass(frozen=True)
class RunDirectory:
    """The files of one run.

    Attributes:
        path: The directory.
        checkpoint_name: The checkpoint's file name, which differs from the default if a user renamed the file.
    """

    path: Path
    checkpoint_name: str = CHECKPOINT_FILENAME

    @property
    def checkpoint_path(self) -> Path:
        return self.path / self.checkpoint_name

    @property
    def record_path(self) -> Path:
        """The record is written first, so that a run without a checkpoint can be restarted."""
        return self.path / RECORD_FILENAME

    @property
    def result_path(self) -> Path:
        return self.path / "result.json"

    @property
    def results_path(self) -> Path:
        return self.path / RESULTS_DIRECTORY_NAME

    def get_result_directory(self, frames: int) -> "RunDirectory":
        """Return the directory that keeps the policy at `frames` once the run has been extended beyond it."""
        return RunDirectory(self.results_path / str(frames))

    @property
    def label(self) -> str:
        """The command-line argument that identifies this run."""
        is_in_store = self.path.parent == _get_runs_root() and self.checkpoint_name == CHECKPOINT_FILENAME
        return self.path.name if is_in_store else str(self.checkpoint_path)

    @property
    def has_generated_name(self) -> bool:
        """Whether this package named the directory, unlike a user's copy such as `<id>.bak`."""
        return _GENERATED_NAME.fullmatch(self.path.name) is not None

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the run's exclusive write lock. The operating system releases it if the process is killed."""
        lock = FileLock(self.path / "lock")
        with convert_write_errors(self.path):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise UsageError(f"Run {self.label} is still running. Stop it before you resume it.") from None
        try:
            yield
        finally:
            lock.release()

    def read_record(self) -> RunRecord:
        """Read `run.json`. The config of an earlier format is migrated in memory."""
        content = read_json(self.record_path)
        return parse_run_record(content, content["version"], self.record_path)

    def write_record(self, record: RunRecord) -> None:
        """Atomically replace `run.json`."""
        write_json(self.record_path, dataclasses.asdict(record))

    def read_result(self) -> TrainingResult | None:
        """Read `result.json`, or return None if the run has never finished."""
        if not self.result_path.exists():
            return None
        return parse_fields(TrainingResult, read_json(self.result_path), self.result_path)

    def write_result(self, result: TrainingResult) -> None:
        """Atomically replace `result.json`."""
        write_json(self.result_path, dataclasses.asdict(result))

    def read_record_for_resume(self) -> RunRecord:
        """Read the record. A copy of a directory that is still in the store resumes as a new MLflow run."""
        record = self.read_record()
        return detach_record(record) if self.is_copy_of(record.run or self.path.name, get_store_root()) else record

    def is_copy_of(self, run_id: str, store_root: Path) -> bool:
        """Return whether another directory in `store_root` is the original one of the MLflow run `run_id`."""
        original_path = store_root / "runs" / run_id
        if original_path.is_dir():
            return not original_path.samefile(self.path)
        if self.has_generated_name and self.path.resolve().parent == original_path.parent.resolve():
            return False
        return any(
            record.run == run_id and other.has_generated_name and not other.path.samefile(self.path)
            for other, record in _read_records(store_root).items()
        )

    def get_replay_path(self, checkpoint: Checkpoint, rank: int) -> Path | None:
        """Return the replay file of `rank` that `checkpoint` references, or None if a finished run has none.

        Raises:
            UsageError: The run is unfinished and the file is missing.
        """
        if (name := checkpoint.ranks[rank].replay_file) is None:
            return None
        if (path := self.path / Path(name).name).is_file():
            return path
        if checkpoint.summary.frames < checkpoint.config["frames"] and not checkpoint.stopped_early:
            raise UsageError(f"{path} is missing.")
        return None

    def read_dataset_state(self, checkpoint: Checkpoint, rank: int) -> dict[str, Any]:
        """Return the state dict of the dataset of `rank` in `checkpoint`, with the content of its replay file."""
        replay_path = self.get_replay_path(checkpoint, rank)
        return checkpoint.ranks[rank].dataset | {"experience": replay_path and read_replay(replay_path)}

    def remove_replay_files(self, retained_names: Collection[str | None] = ()) -> None:
        """Delete the replay files and partially written checkpoints whose names are not in `retained_names`."""
        for path in [*self.path.glob("replay-*.ckpt"), *self.path.glob("*.ckpt.*.partial")]:
            if path.name not in retained_names:
                path.unlink(missing_ok=True)


def create_run_directory(run_id: str) -> RunDirectory:
    """Create the empty directory of the MLflow run `run_id`."""
    path = _get_runs_root() / run_id
    create_directory(path)
    return RunDirectory(path)


def locate_checkpoint_copy(source: RunDirectory, overrides: Mapping[str, Any]) -> RunDirectory:
    """Return the directory, which may not exist, in which a copy of the checkpoint of `source` resumes.

    The checkpoint's digest and the settings in `overrides` determine its name, so that all ranks, and a repetition of
    the command, use the same copy.
    """
    with source.checkpoint_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps(overrides, sort_keys=True, default=str).encode())
    return RunDirectory(_get_runs_root() / digest.hexdigest()[:32])


def ensure_writable_run_directory(source: RunDirectory, overrides: Mapping[str, Any]) -> RunDirectory:
    """Return a directory that a resumed run may write to.

    Args:
        source: The run to resume. A checkpoint outside a run directory is copied into the store, as a new run.
        overrides: The settings that change on resume.
    """
    if source.checkpoint_name == CHECKPOINT_FILENAME and source.record_path.is_file():
        return source
    checkpoint, record = read_run_checkpoint(source.checkpoint_path)
    replay_paths = [source.get_replay_path(checkpoint, rank) for rank in range(len(checkpoint.ranks))]
    destination = locate_checkpoint_copy(source, overrides)
    create_directory(destination.path)
    with convert_write_errors(destination.path), FileLock(destination.path / "copy.lock"):
        if not destination.record_path.exists():
            for replay_path in filter(None, replay_paths):
                copy_atomically(replay_path, destination.path / replay_path.name)
            copy_atomically(source.checkpoint_path, destination.checkpoint_path)
            destination.write_record(detach_record(record))
    return destination


def scan_run_directories(store_root: Path) -> list[RunDirectory]:
    """Return the directories in the store `store_root` that have a record, sorted by name. No record is read."""
    return [RunDirectory(path.parent) for path in sorted(store_root.glob(f"runs/*/{RECORD_FILENAME}"))]


def list_run_directories() -> list[RunDirectory]:
    """Return the runs in the store, oldest first, with a copy before its original. Unreadable ones are skipped."""
    records = _read_records(get_store_root())
    return sorted(records, key=lambda directory: (records[directory].created, directory.has_generated_name))


def find_run_directory(run: str | Path) -> RunDirectory:
    """Find one run.

    Args:
        run: A run id or a unique prefix of one, the path of a checkpoint or of its directory, or `latest`. The suffix
            `@FRAMES` selects the run's finished result at that frame count.

    Raises:
        UsageError: No run matches, or several do.
    """
    path, prefix = expand_user_path(run).absolute(), str(run).lower()
    if path.is_file():
        return RunDirectory(path.parent, path.name)
    for candidate in (path, _get_runs_root() / run) if prefix else ():
        if (candidate / RECORD_FILENAME).is_file() or (candidate / CHECKPOINT_FILENAME).is_file():
            return RunDirectory(candidate)
    if match := re.fullmatch(r"(.+)@(\d+)", str(run)):
        return _find_result_directory(find_run_directory(match[1]), int(match[2]))
    matches = _match_latest() if prefix == "latest" else _match_id_prefix(prefix)
    if not matches:
        raise UsageError(
            f"No run or checkpoint '{run}' in {get_store_root()}. `lightning-rl list runs` shows the runs."
        )
    if len(matches) > 1:
        names = ", ".join(match.path.name for match in matches[:5])
        raise UsageError(f"The prefix '{run}' matches several runs: {names}.")
    return matches[0]


def detach_record(record: RunRecord) -> RunRecord:
    """Return a record that belongs to no MLflow run and to no study."""
    tags = {key: value for key, value in record.tags.items() if not key.startswith("study/")}
    return dataclasses.replace(record, created=time.time(), tags=tags, run=None, tracking_store=None)


def _get_runs_root() -> Path:
    return get_store_root() / "runs"


def _read_records(store_root: Path) -> dict[RunDirectory, RunRecord]:
    records = {}
    for directory in scan_run_directories(store_root):
        try:
            records[directory] = directory.read_record()
        except UsageError as error:
            logger.warning("Skipping a run: %s", error)
    return records


def _match_latest() -> list[RunDirectory]:
    """If no record is readable, an unreadable one is returned, so that the caller reports its error."""
    return (list_run_directories() or scan_run_directories(get_store_root()))[-1:]


def _match_id_prefix(prefix: str) -> list[RunDirectory]:
    if not prefix:
        return []
    matches = [other for other in scan_run_directories(get_store_root()) if other.path.name.startswith(prefix)]
    if not matches:
        # The MLflow id differs from the directory name if the run began as a copy, or if its MLflow run was recreated.
        records = _read_records(get_store_root())
        matches = [other for other, record in records.items() if (record.run or "").startswith(prefix)]
    return [match for match in matches if match.has_generated_name] or matches


def _find_result_directory(directory: RunDirectory, frames: int) -> RunDirectory:
    choices = {
        int(path.parent.name): RunDirectory(path.parent)
        for path in directory.results_path.glob(f"*/{CHECKPOINT_FILENAME}")
    }
    result = directory.read_result()
    # An extension by release 0.1 replaced the checkpoint of the result, and created no `results/`.
    if result is not None and (
        directory.results_path.exists() or directory.read_record().config["frames"] <= result.frames
    ):
        choices.setdefault(result.frames, directory)
    if frames not in choices:
        listed = ", ".join(map(str, sorted(choices))) or "none"
        raise UsageError(f"Run {directory.label} has no finished policy at {frames} frames. Choose from: {listed}.")
    return choices[frames]
