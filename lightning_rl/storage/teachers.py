"""Find the checkpoint that the setting `teacher` names."""

from typing import NamedTuple

from lightning_rl.errors import UsageError
from lightning_rl.storage.checkpoint import Checkpoint, read_checkpoint
from lightning_rl.storage.results import list_results, locate_policy
from lightning_rl.storage.run_directory import (
    RESULTS_DIRECTORY_NAME,
    RunDirectory,
    find_run_directory,
    list_run_directories,
)


class TeacherCheckpoint(NamedTuple):
    """The checkpoint of a teacher's run.

    Attributes:
        name: A name that selects the same checkpoint after other runs have started, or this one has been extended.
        checkpoint: Its content.
    """

    name: str
    checkpoint: Checkpoint

    @property
    def action_repeat(self) -> int:
        """The action repeat with which the teacher was trained."""
        return (self.checkpoint.teacher_snapshot or {}).get("config", self.checkpoint.config)["action_repeat"]


def read_teacher_checkpoint(run: str) -> TeacherCheckpoint:
    """Read the checkpoint of `run`, which is as in `find_run_directory`.

    `latest` skips runs without a checkpoint, because the ranks that start after rank 0 also see the student's own run.

    Raises:
        UsageError: There is no such run, or its checkpoint does not describe its method.
    """
    try:
        name = _find_latest_label() if run.lower() == "latest" else run
        directory = find_run_directory(name)
        path, _ = locate_policy(name)
        checkpoint = read_checkpoint(path)
    except UsageError as error:
        raise UsageError(f"teacher={run} is not `learned`, `scripted` or `module:function`. {error}") from error
    if "algo" not in checkpoint.config:
        raise UsageError(f"teacher={run} names no algo and no env, because its method was not created by `build`.")
    return TeacherCheckpoint(_pin_name(directory, checkpoint), checkpoint)


def _find_latest_label() -> str:
    labels = [directory.label for directory in list_run_directories() if directory.checkpoint_path.exists()]
    return labels[-1] if labels else "latest"  # `locate_policy` then reports the cause


def _pin_name(directory: RunDirectory, checkpoint: Checkpoint) -> str:
    """Return `ID@FRAMES` for a finished result in the store, and otherwise the label of `directory`."""
    is_earlier_result = directory.path.parent.name == RESULTS_DIRECTORY_NAME
    run_directory = RunDirectory(directory.path.parents[1]) if is_earlier_result else directory
    if run_directory.label != run_directory.path.name:
        return directory.label
    digests = {stored.result.weights_sha256 for stored in list_results(run_directory)}
    is_result = checkpoint.summary.weights_sha256 in digests
    return f"{run_directory.label}@{checkpoint.summary.frames}" if is_result else directory.label
