"""The runs that sweeps planned and why any failed, in `mlruns/studies/`. MLflow has only the runs that started."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

from lightning_rl.storage.records import parse_fields
from lightning_rl.storage.run_directory import get_store_root
from lightning_rl.storage.serialization import create_directory, read_json, write_json

KEY_TAG = "study/key"  # the MLflow tag that links a run to its manifest entry
LABEL_TAG = "study/label"  # its label in the study, from which its MLflow name is made


@dataclass(frozen=True)
class ManifestEntry:
    """One planned run.

    Attributes:
        label: The description of the run in progress messages.
        failure: The error message of its last attempt, if that failed.
    """

    label: str
    failure: str | None = None


def get_sweep_directory(study: str) -> Path:
    """Return the directory of the study named `study`. Its name is a digest, because `study` is arbitrary text."""
    return get_store_root() / "studies" / hashlib.sha256(study.encode()).hexdigest()[:16]


def write_entry(study: str, key: str, entry: ManifestEntry) -> None:
    """Atomically write the entry of the run with the sweep key `key` in the study named `study`."""
    directory = get_sweep_directory(study)
    create_directory(directory)
    write_json(directory / f"{key}.json", {"study": study, **dataclasses.asdict(entry)})


def read_entries(study: str) -> dict[str, ManifestEntry]:
    """Return the entries of the study named `study`, by sweep key."""
    paths = get_sweep_directory(study).glob("*.json")
    return {path.stem: parse_fields(ManifestEntry, read_json(path), path) for path in paths}
