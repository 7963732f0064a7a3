import shutil

import pytest

from lightning_rl.storage.records import RunRecord
from lightning_rl.storage.run_directory import create_run_directory
from lightning_rl.storage.sweep_manifest import KEY_TAG, ManifestEntry, write_entry
from lightning_rl.sweeps.keys import find_started_runs
from lightning_rl.sweeps.spec import read_study

pytestmark = pytest.mark.usefixtures("workdir")


def get_run_keys(*overrides):
    return [run.key for run in read_study(None, ["algo=dqn", "preset=debug", "name=study", *overrides]).runs]


def store_manifest_entry(key):
    write_entry("study", key, ManifestEntry("label"))


def store_run_record(key):
    create_run_directory(key).write_record(RunRecord(0.0, 1, {"algo": "dqn"}, {KEY_TAG: key}))


def test_key_ignores_only_settings_that_need_no_retraining():
    default_keys = get_run_keys()
    assert get_run_keys("threads=2", "episodes=3", "save_video=true", "execution=eager") == default_keys
    assert get_run_keys("hidden_dim=7") != default_keys and get_run_keys("seed=2") != default_keys


@pytest.mark.parametrize("store_key", [store_manifest_entry, store_run_record])
@pytest.mark.parametrize(
    ("overrides", "format_1_key"),  # computed by release 0.1, for the first run of each study
    [(["episodes=2"], "8c3f9d66d1f08e1f"), (["save_video=false", "episodes=[2,3]"], "ff0a9952bd5505b3")],
)
def test_format_1_key_is_used_only_if_stored(store_key, overrides, format_1_key):
    current_key, *other_keys = get_run_keys(*overrides)
    assert current_key != format_1_key
    store_key(format_1_key)
    assert get_run_keys(*overrides) == [format_1_key, *other_keys]


def test_new_evaluation_axis_reuses_the_stored_run_for_one_value():
    (stored_key,) = get_run_keys("episodes=10")
    store_manifest_entry(stored_key)
    first_key, second_key = get_run_keys("episodes=[10,100]")
    assert first_key == stored_key != second_key
    store_manifest_entry(second_key)
    assert get_run_keys("episodes=[100,10]") == [second_key, first_key]


def test_removed_evaluation_axis_reuses_the_stored_run():
    _, stored_key = get_run_keys("episodes=[10,100]")
    store_manifest_entry(stored_key)
    assert get_run_keys("episodes=100") == [stored_key]


def test_original_is_preferred_to_copies_with_any_name():
    key = "c" * 32
    store_run_record(key)
    original = find_started_runs()[key]
    for name in ("backup", "old"):
        shutil.copytree(original.path, original.path.with_name(name))
    assert find_started_runs() == {key: original}
