"""Every run in docs/results has the learning settings that today's commands would use."""

import functools

import pytest

from docs.result_tables import RESULTS_DIRECTORY, read_rows
from lightning_rl.config import find_ineffective_settings, resolve_config
from lightning_rl.settings import Scope
from lightning_rl.storage.migration.settings import CONFIG_VERSION, migrate_config
from lightning_rl.sweeps.spec import list_builtin_studies, read_study

RUN_FILE_NAMES = [path.name for path in sorted(RESULTS_DIRECTORY.glob("*.csv")) if "setting/algo" in path.read_text()]
UNCOMPARED_SETTINGS = {
    *("accelerator", "precision", "devices", "num_nodes", "pretrained_weights_path"),  # resolved for the machine
    *("episodes", "validations", "validation_episodes", "validation_modes"),  # evaluation changes no weight
    "overlap_collection",  # delays the storage of one vector step; docs/results.md states it for the runs of 0.1
}


@functools.cache
def list_study_configs(study_name):
    return [run.config for run in read_study(study_name).runs] if study_name in list_builtin_studies() else []


def find_differences(row, config):
    """Return the (recorded, expected) values of each learning setting in which the CSV `row` differs from `config`."""
    recorded = {name.removeprefix("setting/"): value for name, value in row.items() if name.startswith("setting/")}
    recorded = migrate_config({name: value for name, value in recorded.items() if value}, CONFIG_VERSION)
    ignored = UNCOMPARED_SETTINGS.union(config.get_setting_names(Scope.POOLED))
    pairs = {name: (str(recorded.get(name)), str(value)) for name, value in config.to_dict().items()}
    differences = {name: pair for name, pair in pairs.items() if name not in ignored and pair[0] != pair[1]}
    ignored = find_ineffective_settings(config, differences)
    return {name: pair for name, pair in differences.items() if name not in ignored}


def find_closest_differences(row):
    """Compare `row` with the closest run of its built-in study or, if it has none, with the defaults."""
    task = {"algo": row["algo"], "env": row["env"]}
    configs = [config for config in list_study_configs(row["study"]) if task.items() <= config.to_dict().items()]
    return min((find_differences(row, config) for config in configs or [resolve_config(task)]), key=len)


@pytest.mark.parametrize("file_name", RUN_FILE_NAMES)
def test_recorded_runs_have_current_learning_settings(file_name):
    rows = read_rows(file_name).drop_duplicates("run").to_dict("records")
    differences = {(row["algo"], row["env"], row["seed"]): find_closest_differences(row) for row in rows}
    assert not {run: values for run, values in differences.items() if values}, (
        "Measure these runs again, or delete them."
    )


def test_changed_learning_setting_is_detected():
    row = read_rows("baselines.csv").iloc[0].to_dict()
    assert find_closest_differences(row | {"setting/tau": "0.5"}) == {"tau": ("0.5", row["setting/tau"])}
