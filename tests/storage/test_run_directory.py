"""Records, lookup and locking of run directories, and the sweep manifest."""

import json
import shutil

import pytest

from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.storage.migration.settings import migrate_config
from lightning_rl.storage.records import RunRecord, TrainingResult
from lightning_rl.storage.run_directory import create_run_directory, find_run_directory
from lightning_rl.storage.serialization import FORMAT_VERSION, write_atomically
from lightning_rl.storage.sweep_manifest import ManifestEntry, read_entries, write_entry

pytestmark = pytest.mark.usefixtures("workdir")


def make_record(run_id, created=0.0):
    return RunRecord(created, 100, migrate_config({"algo": "dqn"}, FORMAT_VERSION), {}, run_id)


def create_run(name, created=0.0, run_id=None):
    directory = create_run_directory(name)
    directory.write_record(make_record(run_id or name, created))
    return directory


def test_record_and_result_round_trip():
    directory, result = create_run("a"), TrainingResult("a", 100, 5, 1, 0.5, "00", {"train": {"return": 1.0}}, {})
    assert (directory.read_record(), directory.read_result()) == (make_record("a"), None)
    directory.write_result(result)
    assert directory.read_result() == result


def test_run_is_found_by_prefix_path_mlflow_id_or_latest():
    newest, oldest = create_run("ab1", created=2.0), create_run("ab2", created=1.0, run_id="ff")
    assert [find_run_directory(name) for name in ("AB1", "latest", oldest.path, "f")] == [newest] * 2 + [oldest] * 2
    for name, message in (("ab", "several runs: ab1, ab2"), ("c", "No run"), ("", "No run")):
        with pytest.raises(UsageError, match=message):
            find_run_directory(name)


def test_backup_copy_and_empty_record_do_not_affect_lookup(capsys):
    original = create_run("a" * 32, created=1.0)
    backup_path = shutil.copytree(original.path, f"{original.path}.bak")
    shutil.copytree(original.path, original.path.with_name("copy"))
    create_run("b" * 32).record_path.write_text("")
    assert [find_run_directory(name) for name in ("a" * 32, "aaa", "latest")] == [original] * 3
    assert str(find_run_directory("a" * 32 + ".bak").path) == backup_path
    assert "run.json is corrupted" in capsys.readouterr().err


def test_lock_is_exclusive():
    directory = create_run("a")
    with directory.acquire_lock(), pytest.raises(UsageError, match="still running"), directory.acquire_lock():
        pass


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "corrupted"),
        ("{}", "not written by lightning-rl"),
        (json.dumps({"format": "lightning-rl", "version": 3}), "format version 3"),
        (json.dumps({"format": "lightning-rl", "version": 2, "created": 0}), "lacks schedule_frames, config, tags"),
    ],
)
def test_invalid_record_raises_usage_error(content, message):
    directory = create_run("a")
    directory.record_path.write_text(content)
    with pytest.raises(UsageError, match=message):
        directory.read_record()


def test_failed_write_keeps_the_previous_file():
    def write_partially(file):
        file.write(b"{")
        raise OSError("No space left on device")

    directory = create_run("a")
    with pytest.raises(TrainingError, match="No space left"):
        write_atomically(directory.record_path, write_partially)
    assert directory.read_record() == make_record("a")
    assert list(directory.path.iterdir()) == [directory.record_path]


def test_manifest_entries_are_separate_for_each_study():
    write_entry("../a", "key", ManifestEntry("dqn", "failed"))
    assert (read_entries("../a"), read_entries("b")) == ({"key": ManifestEntry("dqn", "failed")}, {})
