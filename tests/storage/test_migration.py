"""Conversion of format-1 settings and tensor names."""

import pytest
from format_1_fixtures import read_archived_json
from torch import nn

from lightning_rl.config import resolve_config
from lightning_rl.nn.encoders import Encoder
from lightning_rl.storage.migration import settings as migration
from lightning_rl.storage.migration.tensors import migrate_state_dict


def migrate_archived_config(name):
    return migration.migrate_config(read_archived_json(name, "run.json")["config"], version=1)


def test_inherited_settings_are_renamed_and_own_settings_are_not():
    assert {"features", "hidden_dim", "tau"} <= migrate_archived_config("boltzmann").keys()
    assert {"blend", "target_update_interval"} <= migrate_archived_config("blended_dqn").keys()
    assert {"encoder_output_dim", "max_overlay_alpha"} <= migrate_archived_config("issa").keys()


def test_copied_settings_class_keeps_its_names():
    stored = read_archived_json("sac", "run.json")["config"] | {"algo": "user_methods:CopiedSAC", "actor_every": 7}
    del stored["layer_norm"], stored["reward_scale"]
    settings = resolve_config(migration.migrate_config(stored, version=1)).method
    assert (settings.actor_every, settings.hidden_dim) == (7, 4)


def test_only_attributes_of_library_classes_are_renamed():
    module = nn.ModuleDict({"body": Encoder(1, shared_layers=nn.ModuleDict({"body": nn.Linear(1, 1, bias=False)}))})
    assert migrate_state_dict({"body.body.body.weight": 1}, module) == {"body.shared_layers.body.weight": 1}


@pytest.mark.parametrize("algo", ["drqv2", "sac", "issa"])
def test_mlflow_params_of_both_formats_are_equal(algo):
    current = {key: str(value) for key, value in migrate_archived_config(algo).items()}
    stored = {key: str(value) for key, value in read_archived_json(algo, "run.json")["config"].items()}
    del stored["execution"]
    assert migration.migrate_mlflow_params(stored) == current | {"env_kwargs": "{}"}  # pools with new debug runs
    assert migration.migrate_mlflow_params(current | {migration.CONFIG_VERSION_PARAM: "2"}) == current


def test_unused_warmup_fraction_does_not_separate_drqv2_paper_runs():
    params = {"algo": "drqv2", "preset": "paper", "warmup_share": "0.02"}
    current = str(resolve_config({"algo": "drqv2", "preset": "paper"}).run.warmup_fraction)
    assert migration.migrate_mlflow_params(params | {"warmup_frames": "4000"})["warmup_fraction"] == current
    assert migration.migrate_mlflow_params(params | {"warmup_frames": "None"})["warmup_fraction"] == "0.02"


def test_one_entry_declares_an_added_setting(monkeypatch):
    config = migrate_archived_config("dqn")
    key = migration.compute_format_1_sweep_key(config, [])
    monkeypatch.setattr(migration, "_ADDED_SETTINGS", (*migration._ADDED_SETTINGS, migration._AddedSetting("new", 0)))
    assert migration.migrate_config(config, version=2)["new"] == 0
    assert migration.migrate_mlflow_params({"algo": "dqn", migration.CONFIG_VERSION_PARAM: "2"})["new"] == "0"
    assert migration.compute_format_1_sweep_key(config | {"new": 0}, []) == key
    assert migration.compute_format_1_sweep_key(config | {"new": 1}, []) != key


@pytest.mark.parametrize(
    ("layout", "expected"),
    [({}, False), ({"devices": None}, False), ({"devices": 2}, True), ({"num_nodes": "3"}, True)],
)
def test_run_on_several_ranks_keeps_its_sizes_for_each_rank(layout, expected):
    stored = read_archived_json("dqn", "run.json")["config"] | layout
    run = resolve_config(migration.migrate_config(stored, version=1)).run
    assert (run.per_rank_sizes, run.rank_env_count) == (expected, stored["num_envs"])
