"""Atomic writing and validated reading of versioned JSON and tensor files.

Torch is imported inside the functions that need it, so that listing and finding runs stays fast.
"""

import contextlib
import json
import os
import pickle
import shutil
import zipfile
import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from lightning_rl.errors import TrainingError, UsageError

FORMAT_NAME = "lightning-rl"
FORMAT_VERSION = 2

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, bytearray)


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Call `write` on a temporary file in the same directory, flush the file to disk, and rename it to `path`.

    Raises:
        TrainingError: The file cannot be written. An existing file at `path` is unchanged.
    """
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except (OSError, RuntimeError) as error:  # torch wraps the OSError of a full disk
        cause = error.__context__ or error
        raise TrainingError(f"Cannot write {path}: {cause}. Previously saved files are intact.") from error
    finally:
        with contextlib.suppress(OSError):  # a read-only file system rejects the removal of a missing file too
            temporary_path.unlink()


def copy_atomically(source: Path, destination: Path) -> None:
    """Copy the file `source` to `destination` with `write_atomically`."""
    with source.open("rb") as source_file:
        write_atomically(destination, lambda file: shutil.copyfileobj(source_file, file))


@contextlib.contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `TrainingError` that names `path` and the cause."""
    try:
        yield
    except OSError as error:
        raise TrainingError(f"Cannot write {path}: {error.strerror or error}.") from error


def create_directory(path: Path) -> None:
    """Create the directory `path` and its parents, unless it exists. A failure raises `TrainingError`."""
    with convert_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Atomically write `content`, with the keys `format` and `version` added, as JSON."""
    write_atomically(path, lambda file: file.write(json.dumps(add_header(content), indent=1).encode()))


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that `write_json` wrote, in this or an earlier format. The result includes its `version`."""
    try:
        return _check_header(json.loads(path.read_bytes()), path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(
            f"{path} is corrupted. Delete it; a checkpoint in the same directory still opens by its path."
        ) from error


def write_tensors(path: Path, content: Mapping[str, Any]) -> None:
    """Atomically write `content`, with the keys `format` and `version` added, with `torch.save`."""
    import torch

    write_atomically(path, lambda file: torch.save(add_header(content), file))


def read_tensors(path: Path) -> dict[str, Any]:
    """Read a file that `write_tensors` wrote, in this or an earlier format. The result includes its `version`.

    No code from the file is executed, and tensors are memory-mapped.
    """
    import torch

    if not path.is_file():
        raise UsageError(f"{path} is missing.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise UsageError(f"{path} is corrupted: its checksum does not match.")
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path} is not a lightning-rl checkpoint: it has Python objects that weights_only=True does not load."
        ) from error
    except (OSError, RuntimeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is corrupted, or is not a lightning-rl checkpoint.") from error
    if isinstance(content, dict) and "pytorch-lightning_version" in content and "format" not in content:
        raise UsageError(
            f"{path} is a Lightning checkpoint without the entries that `Method.on_save_checkpoint` adds since release "
            "0.2. Only `Trainer.fit(ckpt_path=...)` can read it."
        )
    return _check_header(content, path)


def is_loadable(value: Any) -> bool:
    """Return whether `value` consists of the types that `read_tensors` accepts."""
    import torch

    if type(value) in (dict, OrderedDict, Counter):
        return all(map(is_loadable, value.items()))
    if type(value) in (list, tuple, set):
        return all(map(is_loadable, value))
    return type(value) in _SCALAR_TYPES or isinstance(value, torch.Tensor | torch.Size | torch.dtype | torch.device)


def add_header(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return `content` with the keys `format` and `version`, which readers check."""
    return {**content, "format": FORMAT_NAME, "version": FORMAT_VERSION}


def _check_header(content: Any, path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or content.get("format") != FORMAT_NAME:
        raise UsageError(f"{path} was not written by lightning-rl.")
    if content.get("version") not in range(1, FORMAT_VERSION + 1):
        raise UsageError(f"{path} has format version {content.get('version')}. Upgrade lightning-rl to open it.")
    return content
