"""Versioning of the file that `--config` reads."""

from pathlib import Path

import pytest
import yaml
from format_1_fixtures import extract_archive, read_archived_json

from lightning_rl.config import read_config_file, resolve_config, write_config_file
from lightning_rl.errors import UsageError
from lightning_rl.storage.run_directory import RunDirectory


def write_yaml(path, settings):
    path.write_text(yaml.safe_dump(settings))
    return path


def test_written_file_has_version_and_round_trips(tmp_path):
    config, path = resolve_config({"algo": "sac", "name": "010"}), tmp_path / "config.yaml"
    write_config_file(config, path)
    assert path.read_text().startswith("version: 2\n")
    assert resolve_config(read_config_file(path)) == config


@pytest.mark.parametrize("header", [{}, {"version": 2}])
def test_deleted_setting_takes_the_current_default(header, tmp_path):
    settings = resolve_config({"algo": "sac"}).to_dict()
    del settings["reward_scale"]
    path = write_yaml(tmp_path / "config.yaml", header | settings)
    assert resolve_config(read_config_file(path)).method.reward_scale == 0.05


def test_unknown_version_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="has version 3"):
        read_config_file(write_yaml(tmp_path / "config.yaml", {"version": 3, "seed": 1}))


@pytest.mark.parametrize("name", ["dqn", "soda", "issa", "issa_plus", "boltzmann"])
def test_complete_format_1_config_is_migrated(name, tmp_path):
    directory = RunDirectory(extract_archive(name, tmp_path))
    expected = resolve_config(directory.read_record().config)
    directory.record_path.unlink()
    assert resolve_config(read_config_file(tmp_path / "config.yaml")) == expected


def test_incomplete_format_1_config_is_migrated_only_with_a_matching_record(tmp_path):
    settings = read_archived_json("early_svm_rfe", "run.json")["config"]
    path = write_yaml(tmp_path / "config.yaml", settings)
    with pytest.raises(UsageError, match="renamed to 'policy_selection'"):
        resolve_config(read_config_file(path))

    extract_archive("early_svm_rfe", tmp_path)
    assert resolve_config(read_config_file(path)).method.hidden_dim == 4

    with pytest.raises(UsageError, match="renamed"):
        resolve_config(read_config_file(write_yaml(path, settings | {"seed": 2})))


def test_command_line_overrides_file_which_overrides_preset(cli):
    Path("run.yaml").write_text("algo: dqn\npreset: debug\nframes: 320\nhidden_dim: 8\nsave_video: false")
    assert cli("train", "hidden_dim=4", "--config", "run.yaml", "seed=7", "log_model=false")[0] == 0
    used = yaml.safe_load(next(Path("mlruns/runs").glob("*/config.yaml")).read_text())
    assert (used["hidden_dim"], used["frames"], used["batch_size"], used["seed"]) == (4, 320, 8, 7)
