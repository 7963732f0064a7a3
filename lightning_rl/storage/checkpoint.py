"""The typed contents of a checkpoint, and the replay files that it references.

A checkpoint is a Lightning checkpoint, whether a run or a `lightning.Trainer` saved it. A run's has the additional keys
`record`, `metric_points`, `ranks` and `stopped_early`, and its replay buffers are in separate files.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_rl.errors import UsageError
from lightning_rl.storage.migration.checkpoints import is_replay_content, migrate_checkpoint, migrate_experience
from lightning_rl.storage.migration.settings import migrate_config
from lightning_rl.storage.records import RunRecord, RunSummary, parse_fields, parse_run_record
from lightning_rl.storage.serialization import FORMAT_VERSION, read_tensors, write_tensors

if TYPE_CHECKING:
    from torch import nn

CHECKPOINT_FILENAME = "checkpoint.ckpt"
_REQUIRED_KEYS = ("state_dict", "hyper_parameters", "spaces", "phase_index", "summary")


@dataclass(frozen=True)
class RankState:
    """The state that differs between ranks.

    Attributes:
        dataset: `EnvironmentDataset.state_dict()` without its `experience`.
        method: `Method.local_state_dict()`.
        replay_file: The name of the file with the dataset's `experience`, or None if it was not saved.
    """

    dataset: dict[str, Any]
    method: dict[str, Any]
    replay_file: str | None


@dataclass(frozen=True)
class Checkpoint:
    """A typed view of a checkpoint, which has the state of a run between two iterations.

    Attributes:
        content: The Lightning checkpoint. Restoring a method from it migrates its tensor names in place.
        config: Every setting, as `Config.to_dict` returns them. They are the method's `hparams`.
        spaces: The fields of the environment's `Spaces`.
        phase_index: The current phase, which determines the modules that the method has.
        summary: The progress of the run.
        record: The run record, so that the checkpoint can be resumed without its directory. None if a Trainer saved
            the checkpoint, in which case the following attributes have their defaults.
        metric_points: The metrics logged so far, so that those MLflow lacks can be uploaded on resume.
        ranks: The state of each rank.
        stopped_early: Whether a callback or `reward_threshold` finished the run before its last frame.
    """

    content: dict[str, Any]
    config: dict[str, Any]
    spaces: dict[str, Any]
    phase_index: int
    summary: RunSummary
    record: RunRecord | None = None
    metric_points: Sequence[Any] = ()
    ranks: Sequence[RankState] = ()
    stopped_early: bool = False

    @property
    def weights(self) -> dict[str, Any]:
        """The method's state dict."""
        return self.content["state_dict"]

    @property
    def teacher_snapshot(self) -> dict[str, Any] | None:
        """The method's `teacher_snapshot`."""
        return self.content.get("teacher_snapshot")

    @property
    def callback_states(self) -> dict[str, Any]:
        """The state dict of each callback, by its `state_key`."""
        return self.content.get("callbacks", {})

    @property
    def best_weights(self) -> dict[str, Any] | None:
        """The state dict of the policy that the run selected, or None if the policy is the one in `weights`.

        A Trainer's checkpoint selects none, because `ModelCheckpoint` has saved it for its own weights.
        """
        return None if self.record is None else self.callback_states["Validation"]["best_weights"]


def compute_weights_sha256(module: "nn.Module") -> str:
    """Return the hexadecimal SHA-256 digest of the values in the `state_dict` of `module`, in order."""
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def parse_checkpoint(content: dict[str, Any], path: Path) -> Checkpoint:
    """Build the view of `content`, which was read from `path`. An earlier format is migrated, except tensor names."""
    content = migrate_checkpoint(content)
    if is_replay_content(content):
        raise UsageError(f"{path} contains only a replay buffer. Pass the {CHECKPOINT_FILENAME} in the same directory.")
    if missing := [key for key in _REQUIRED_KEYS if key not in content]:
        raise UsageError(
            f"{path} lacks the entries {', '.join(missing)}. It was modified, or an unreleased version wrote it."
        )
    converted_fields = {
        "content": content,
        "config": migrate_config(content["hyper_parameters"], FORMAT_VERSION),
        "summary": parse_fields(RunSummary, content["summary"], path),
        "record": parse_run_record(content["record"], FORMAT_VERSION, path) if "record" in content else None,
        "ranks": [parse_fields(RankState, rank, path) for rank in content.get("ranks", [])],
    }
    return parse_fields(Checkpoint, content | converted_fields, path)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint at `path`, which a run or a Trainer saved in this or an earlier format."""
    return parse_checkpoint(read_tensors(path), path)


def read_run_checkpoint(path: Path) -> tuple[Checkpoint, RunRecord]:
    """Read the checkpoint at `path` and its record.

    Raises:
        UsageError: A Trainer saved the checkpoint, so it belongs to no run.
    """
    checkpoint = read_checkpoint(path)
    if checkpoint.record is None:
        raise UsageError(
            f"{path} was saved by a lightning.Trainer, and belongs to no run. Continue it with "
            f"`Trainer.fit(ckpt_path=...)`, or start a run from its weights with init_checkpoint={path}."
        )
    return checkpoint, checkpoint.record


def write_replay(path: Path, experience: Mapping[str, Any]) -> None:
    """Atomically write the `experience` entry of a dataset's state dict to `path`."""
    write_tensors(path, experience)


def read_replay(path: Path) -> dict[str, Any]:
    """Read the `experience` entry of a dataset's state dict from `path`. An earlier format is migrated in memory."""
    experience = read_tensors(path)
    del experience["format"]
    return migrate_experience(experience) if experience.pop("version") == 1 else experience
