"""A setting that a user gives has an effect, or is reported."""

from pathlib import Path

import pytest
from helpers import make_debug_config
from run_helpers import resume_silently, train_debug_run

import lightning_rl
from lightning_rl.config import check_study_setting_effects, resolve_config, resolve_config_file, write_config_file
from lightning_rl.errors import UsageError
from lightning_rl.training.builder import build_components
from lightning_rl.training.devices import resolve_devices

pytestmark = pytest.mark.usefixtures("workdir")

VECTOR_SAC = {"algo": "sac", "env": "Pendulum-v1", "preset": "debug"}


def write_complete_config(settings):
    write_config_file(resolve_config(settings), Path("config.yaml"))
    return Path("config.yaml")


def test_error_names_every_ineffective_setting(cli):
    command = "train algo=drqv2 env=Pendulum-v1 encoder=conv4 image_size=84 pretrained_weights_path=/nonexistent"
    exit_status, _, stderr = cli(*command.split())
    assert exit_status == 2
    assert "encoder=conv4 has no effect: it requires image observations" in stderr
    assert "image_size=84 has no effect" in stderr and "pretrained_weights_path=/nonexistent has no effect" in stderr
    assert not Path("mlruns/runs").exists()


@pytest.mark.parametrize(
    ("algo", "name", "value", "enabling_settings"),
    [
        ("sac", "encoder", "conv4", {"env": "toy_envs:PixelBandit-v0"}),
        ("dqn", "alpha", 0.5, {"prioritized": True}),
        ("dqn", "xi", 0.5, {"gate": "td"}),
        ("dqn", "warmup_fraction", 0.5, {"warmup_frames": None}),
    ],
)
def test_setting_is_accepted_only_if_its_condition_is_met(algo, name, value, enabling_settings):
    settings = make_debug_config(algo, env="Pendulum-v1" if algo == "sac" else "CartPole-v1", **{name: value})
    with pytest.raises(UsageError, match=f"{name}={value} has no effect"):
        lightning_rl.build(**settings)
    assert lightning_rl.build(**settings | enabling_settings).config.to_dict()[name] == value


def test_resnet_weights_are_rejected_for_another_encoder():
    with pytest.raises(UsageError, match="requires a ResNet encoder"):
        lightning_rl.build(**make_debug_config("sac", pretrained_weights_path="checkpoint.ckpt"))


def test_resume_and_eval_reject_ineffective_settings():
    train_debug_run("dqn")
    for run_command in (resume_silently, lightning_rl.evaluate):
        with pytest.raises(UsageError, match="requires a dm_control task"):
            run_command("latest", videos="clips")


def test_complete_config_is_accepted_with_warning_but_its_overrides_are_checked(capsys):
    settings = VECTOR_SAC | {"encoder": "conv4"}
    assert lightning_rl.build(**resolve_config(settings).to_dict()).config.method.encoder == "conv4"
    path = write_complete_config(settings)
    build_components(resolve_devices(resolve_config_file(path, {})))
    assert capsys.readouterr().err == "encoder=conv4 has no effect: it requires image observations.\n"
    with pytest.raises(UsageError, match="feature_dim=8 has no effect"):
        build_components(resolve_devices(resolve_config_file(path, {"feature_dim": "8"})))


def test_only_non_default_settings_of_partial_file_are_explicit():
    Path("run.yaml").write_text("algo: sac\nenv: Pendulum-v1\nimage_size: 84\nencoder: conv4")
    assert resolve_config_file(Path("run.yaml"), {"seed": "1"}).explicit_names == {"encoder", "seed"}


def test_study_setting_must_affect_at_least_one_run(cli):
    check_study_setting_effects([resolve_config({"algo": "dqn", "gate": gate, "xi": 0.5}) for gate in ("none", "td")])
    exit_status, _, stderr = cli("sweep", "algo=[dqn,ddqn]", "preset=debug", "xi=[0.1,0.5]", "--dry-run")
    assert exit_status == 2 and "For every run, xi=0.5 has no effect" in stderr


@pytest.mark.parametrize(("stored", "requested"), [("default", "paper"), ("paper", "default"), ("debug", "paper")])
def test_preset_is_rejected_if_complete_file_overrides_it(stored, requested):
    path = write_complete_config({"algo": "sac", "env": "Pendulum-v1", "preset": stored, "hidden_dim": 1024})
    assert resolve_config_file(path, {"preset": stored}).run.preset == stored
    with pytest.raises(UsageError, match=f"preset={requested} has no effect, because config.yaml overrides"):
        resolve_config_file(path, {"preset": requested})


def test_preset_edited_into_complete_file_is_rejected(cli):
    path = write_complete_config({"algo": "sac", "env": "Pendulum-v1"})
    path.write_text(path.read_text().replace("preset: default", "preset: paper"))
    exit_status, _, stderr = cli("train", "--config", path)
    assert exit_status == 2 and "preset=paper has no effect" in stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config empty.yaml", "empty.yaml has no settings"),
        ("train algo=dqn frames=300.000", "frames=300.000: separate digit groups with underscores, as in 300_000"),
        ("train algo=dqn frames=1,000,000", "as in 1_000_000"),
        ("train algo=dqn devices=1 --devices 2", "--devices 2 contradicts devices=1"),
        ("train algo=dqn pretrained_weights_path=~nouser/x", "~nouser names no home directory"),
        ("train --config ~nouser/x", "~nouser names no home directory"),
        ("sweep ~nouser/x --dry-run", "~nouser names no home directory"),
        ("eval ~nouser/x", "~nouser names no home directory"),
    ],
)
def test_ambiguous_input_exits_2_with_cause(command, message, cli):
    Path("empty.yaml").write_text("# no settings\n")
    exit_status, _, stderr = cli(*command.split())
    assert exit_status == 2 and message in stderr
