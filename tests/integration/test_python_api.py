"""The functions of `lightning_rl`, and training with a user's own Trainer."""

import subprocess
import sys

import lightning
import numpy as np
import pytest
import torch
from helpers import fit_components, make_debug_config, make_short_config
from lightning.pytorch.callbacks import ModelCheckpoint
from run_helpers import train_debug_run

import lightning_rl
from lightning_rl.storage.checkpoint import compute_weights_sha256

IMPORT_SCRIPT = """
import logging, os, signal, sys, warnings

def get_process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), list(sys.path), list(warnings.filters), logging.root.manager.disable, handlers

initial_state = get_process_state()
import lightning_rl, lightning_rl.cli
assert get_process_state() == initial_state
for command in lightning_rl.cli.COMMANDS:
    try:
        lightning_rl.cli.main([command, "--help"])
    except SystemExit as exit:
        assert exit.code == 0
assert not {"torch", "mlflow", "numpy", "gymnasium"} & set(sys.modules)
assert not os.listdir()
"""


def test_import_and_help_have_no_side_effects_and_do_not_import_torch(tmp_path):
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], cwd=tmp_path, env={}, check=True)


def test_train_load_and_evaluate_agree_and_preserve_global_state(workdir):
    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    result = train_debug_run("sac", env="Pendulum-v1", frames=96, threads=None)
    assert lightning_rl.evaluate(result.run) == result.scores
    trained = lightning_rl.load(result.run[:8])
    assert isinstance(result, lightning_rl.TrainingResult) and isinstance(trained, lightning_rl.TrainedPolicy)
    assert torch.equal(torch.get_rng_state(), rng_state) and torch.get_num_threads() == thread_count

    observations = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    assert trained.act(observations)[2] == pytest.approx(trained.act(observations[2]), abs=1e-5)
    with pytest.raises(lightning_rl.UsageError, match=r"shape \[3\]"):
        trained.act(np.zeros(4))


def test_evaluate_writes_to_video_directory_and_rejects_its_previous_name(workdir):
    train_debug_run("dqn", env="toy_envs:DiscretePixelBandit-v0", frames=48)
    with pytest.raises(lightning_rl.UsageError, match="film_to= was renamed to video_directory="):
        lightning_rl.evaluate("latest", film_to="output")
    lightning_rl.evaluate("latest", video_directory="output")
    assert (workdir / "output/train.mp4").stat().st_size > 0


def test_user_trainer_switches_phases_and_reaches_same_weights(workdir):
    settings = make_short_config("issa_plus", accelerator="cpu")
    components = lightning_rl.build(**settings)
    fit_components(components)
    components.close()
    assert components.method.teacher is None
    result = lightning_rl.train(**settings, progress=False)
    assert compute_weights_sha256(components.method.get_policy()) == result.weights_sha256


def test_user_trainer_stops_and_saves_by_iteration_count(workdir):
    components = lightning_rl.build(**make_debug_config("dqn"))
    callbacks = [*components.callbacks, ModelCheckpoint("saved", "{step}", every_n_train_steps=4, save_top_k=-1)]
    trainer = lightning.Trainer(accelerator="cpu", callbacks=callbacks, max_steps=8, logger=False)
    trainer.fit(components.method, components.stream)
    assert components.stream.frames == 8 * components.config.method.update_every
    assert sorted(path.name for path in (workdir / "saved").iterdir()) == ["step=4.ckpt", "step=8.ckpt"]


def test_invalid_settings_raise_before_run_is_created(workdir):
    with pytest.raises(lightning_rl.UsageError, match="Did you mean 'frames'"):
        lightning_rl.train(algo="dqn", frame=10)
    with pytest.raises(lightning_rl.UsageError, match="No run"):
        lightning_rl.load("latest")
