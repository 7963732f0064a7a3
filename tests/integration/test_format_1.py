"""Runs, sweeps and checkpoints that release 0.1 stored open, resume, export and pool in the current release."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from format_1_fixtures import extract_archive, read_archived_json
from helpers import make_debug_config
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

import lightning_rl
from lightning_rl.config import resolve_config
from lightning_rl.envs import make_action_repeat_env
from lightning_rl.nn.resnet import ResNetBackbone
from lightning_rl.reports.loading import read_results
from lightning_rl.settings import Scope
from lightning_rl.storage.migration.settings import compute_format_1_sweep_key, migrate_config
from lightning_rl.storage.migration.tensors import migrate_state_dict
from lightning_rl.storage.serialization import read_json, read_tensors
from lightning_rl.training.builder import make_method

pytestmark = pytest.mark.usefixtures("workdir")

STORED_RUNS = [
    *["dqn", "ddqn", "ddqn_per", "svm_rfe", "sac", "drq", "drqv2", "svea", "soda", "pad", "dil", "issa", "issa_plus"],
    *["issa_finetune", "issa_plus_finetune", "boltzmann", "blended_dqn"],
]
LAYOUTS = read_archived_json("layouts", "layouts.json")
SWEEP_ARGUMENTS = [
    *["name=stored", "algo=dqn", "preset=debug", "frames=160", "warmup_frames=16", "hidden_dim=4", "threads=1"],
    *["save_video=false", "log_model=false"],
]
PREVIOUS_PAPER_VALUES = {
    "critic_projection_tau": None,
    "full_warmup_updates": False,
    "reset_adaptation_optimizer": False,
}
ACTION_TOLERANCE = 1e-4  # convolution kernels round differently on other CPUs


def make_observations(shape):
    values = np.random.RandomState(0).randint(256, size=(4, *shape))
    return values.astype(np.uint8) if len(shape) == 3 else (values / 128 - 1).astype(np.float32)


def extract_run(name):
    directory = extract_archive(name, Path("stored"))
    return directory, json.loads((directory / "expected.json").read_text())


def mark_weights_loaded(backbone, path=None):
    backbone.has_weights = True


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", STORED_RUNS)
def test_stored_run_reproduces_actions_and_score_and_resumes(name):
    directory, expected = extract_run(name)
    original_files = read_files(directory)

    trained = lightning_rl.load(directory)
    actions = trained.act(make_observations(trained.deployed.inputs[0].shape))
    np.testing.assert_allclose(actions, expected["actions"], atol=ACTION_TOLERANCE)
    assert trained.evaluate({})["train"]["return"] == pytest.approx(expected["eval_return"], abs=1e-2)
    assert trained.checkpoint.phase_index == expected["phase_index"]
    assert read_files(directory) == original_files

    result = lightning_rl.resume(directory, progress=False)
    assert (result.frames, result.updates) == (160, expected["final_updates"])
    assert read_tensors(directory / "checkpoint.ckpt")["version"] == 2


def test_directory_with_both_formats_resumes(monkeypatch):
    """A resume that fails before its first checkpoint leaves a format-2 record and a format-1 checkpoint."""
    directory, expected = extract_run("svm_rfe")
    uninterrupted = lightning_rl.resume(extract_archive("svm_rfe", Path("copy")), progress=False)

    def raise_training_error(*arguments):
        raise lightning_rl.TrainingError("injected failure")

    with monkeypatch.context() as patch, pytest.raises(lightning_rl.TrainingError, match="injected"):
        patch.setattr("lightning_rl.methods.dqn.DQN.update", raise_training_error)
        lightning_rl.resume(directory, progress=False)
    assert read_json(directory / "run.json")["version"] == 2
    assert read_tensors(directory / "checkpoint.ckpt")["version"] == 1

    result = lightning_rl.resume(directory, progress=False)
    assert (result.updates, result.weights_sha256) == (expected["final_updates"], uninterrupted.weights_sha256)


@pytest.mark.slow
def test_stored_run_exports(cli):
    directory, expected = extract_run("issa_plus")
    assert cli("export", directory, "--out", "policy.pt2")[0] == 0
    actions = torch.export.load("policy.pt2").module()(torch.from_numpy(make_observations((9, 40, 40))))
    np.testing.assert_allclose(actions.detach(), expected["actions"], atol=ACTION_TOLERANCE)


def test_run_that_flattened_its_image_and_truncated_actions_keeps_its_score_and_resumes():
    directory, expected = extract_run("flattened_image")
    assert lightning_rl.evaluate(directory)["train"]["return"] == expected["eval_return"]
    for frames in (136, 152):  # the second resume reads the format-2 files of the first
        assert lightning_rl.resume(directory, frames=frames, progress=False).frames == frames
    trained = lightning_rl.load(directory)
    assert (trained.deployed.inputs[0].shape, trained.config.run.integer_actions) == ((256,), "truncate")


def test_run_that_lacks_added_settings_resumes():
    directory = extract_archive("early_svm_rfe", Path("stored"))
    trained = lightning_rl.load(directory)
    assert (trained.checkpoint.summary.frames, trained.config.method.observation_scale) == (104, 8)
    assert lightning_rl.resume(directory, log_model=False, progress=False).updates == 26


def test_checkpoint_of_user_trainer_loads_and_resumes(monkeypatch):
    directory, expected = extract_run("trainer")
    # The checkpoint has the backbone's weights, so nothing needs to be downloaded.
    monkeypatch.setattr(ResNetBackbone, "load_pretrained_weights", mark_weights_loaded)
    sizes = {"frames": 160, "warmup_frames": 16, "validations": 4, "hidden_dim": 4, "encoder_output_dim": 4}
    architecture = {"teacher_learner": "adam", "encoder": "resnet18_layer2"}  # the changelog's upgrade step
    components = lightning_rl.build(**make_debug_config("issa", precision="float32", **sizes, **architecture))
    restored = {}

    def record_restored_state(trainer, method):
        restored["actions"] = method.get_policy()(torch.from_numpy(make_observations((9, 40, 40)))).detach()
        restored["frames"] = components.validation.last_frames, components.metrics_logger.last_frames

    callbacks = [LambdaCallback(on_train_start=record_restored_state), *components.callbacks]
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = Trainer(callbacks=callbacks, max_epochs=1, enable_model_summary=False, **options)
    trainer.fit(components.method, components.stream, ckpt_path=directory / "trainer.ckpt")
    components.close()

    np.testing.assert_allclose(restored["actions"], expected["actions"], atol=ACTION_TOLERANCE)
    assert restored["frames"] == (120, 120)
    assert components.method.updates == expected["final_updates"]


def test_finished_sweep_trains_nothing_and_pools_with_new_run(cli, workdir):
    extract_archive("sweep", workdir)
    original_files = read_files(Path("mlruns/runs"))
    status, stdout, stderr = cli("sweep", *SWEEP_ARGUMENTS, "seed=[1,2]")
    assert status == 0
    assert "2 runs, 2 already finished" in stdout + stderr
    assert read_files(Path("mlruns/runs")) == original_files

    assert cli("train", *SWEEP_ARGUMENTS, "seed=3")[0] == 0
    results = read_results("stored")
    assert [(run.method, run.seed) for run in results.runs] == [("dqn", 1), ("dqn", 2), ("dqn", 3)]
    assert results.runs[0].settings == results.runs[2].settings
    assert not results.excluded_runs


@pytest.mark.parametrize("algo", LAYOUTS)
def test_early_config_builds_the_stored_tensor_shapes(algo):
    config = resolve_config(migrate_config(LAYOUTS[algo]["config"], version=1))
    method = make_method(config, make_action_repeat_env(config.run.make_env_config()).spaces)
    weight_shapes = {name: list(tensor.shape) for name, tensor in method.state_dict().items()}
    optimizer_shapes = {
        name: [list(parameter.shape) for parameter in optimizer.param_groups[0]["params"]]
        for name, optimizer in method.get_named_optimizers().items()
    }
    assert migrate_state_dict(LAYOUTS[algo]["weight_shapes"], method) == weight_shapes
    assert migrate_state_dict(LAYOUTS[algo]["optimizer_shapes"], method) == optimizer_shapes
    assert config.method.reward_scale == 1


@pytest.mark.parametrize("algo", [algo for algo in LAYOUTS if LAYOUTS[algo]["paper_key"]])
def test_paper_preset_with_previous_values_keeps_its_format_1_sweep_key(algo):
    config = resolve_config({"algo": algo, "preset": "paper"})
    previous_values = {name: value for name, value in PREVIOUS_PAPER_VALUES.items() if hasattr(config.method, name)}
    config = resolve_config(config.to_dict() | previous_values | ({"augment": "overlay"} if algo == "svea" else {}))
    excluded = [*config.get_setting_names(Scope.SWEEP), "threads"]
    assert compute_format_1_sweep_key(config.to_dict(), excluded) == LAYOUTS[algo]["paper_key"]
