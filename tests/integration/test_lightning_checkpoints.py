"""A run's checkpoint and a Trainer's have one format, which Lightning's functions and this package's both read."""

import signal
from pathlib import Path

import pytest
import torch
from format_1_fixtures import extract_archive
from helpers import fit_components, make_debug_config
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from run_helpers import resume_silently, train_debug_run

import lightning_rl
from lightning_rl.errors import SignalInterrupt
from lightning_rl.methods.dqn import DQN
from lightning_rl.methods.issa_plus import ISSAPlus
from lightning_rl.methods.sac import SAC
from lightning_rl.storage.checkpoint import compute_weights_sha256
from lightning_rl.storage.run_directory import find_run_directory

pytestmark = pytest.mark.usefixtures("workdir")


def fit_from_checkpoint(settings, path):
    components = lightning_rl.build(**settings)
    trainer = fit_components(components, ckpt_path=path)
    return compute_weights_sha256(components.method.get_policy()), trainer.global_step


def test_load_from_checkpoint_reads_file_of_run():
    result = train_debug_run("sac", env="Pendulum-v1", frames=80, hidden_dim=12)
    path, rng_state = find_run_directory("latest").checkpoint_path, torch.get_rng_state()
    assert "pytorch-lightning_version" in torch.load(path, weights_only=True)
    method = SAC.load_from_checkpoint(path, discount=0.5, learning_rate=1e-5)
    assert method.agent.critic_optimizer.param_groups[0]["initial_lr"] == 1e-5
    assert compute_weights_sha256(method.get_policy()) == result.weights_sha256
    assert (method.hparams.env, method.hparams.hidden_dim, method.settings.discount) == ("Pendulum-v1", 12, 0.5)
    assert torch.equal(torch.get_rng_state(), rng_state)
    with pytest.raises(lightning_rl.UsageError, match="Did you mean 'discount'"):
        SAC.load_from_checkpoint(path, discont=0.5)


@pytest.mark.parametrize("save_weights_only", [False, True])
def test_checkpoint_of_trainer_loads_evaluates_and_exports(save_weights_only, cli):
    components = lightning_rl.build(**make_debug_config("dqn", frames=80, policy_selection="best"))
    fit_components(components).save_checkpoint("trainer.ckpt", weights_only=save_weights_only)
    expected_digest = compute_weights_sha256(components.method.get_policy())
    assert compute_weights_sha256(DQN.load_from_checkpoint("trainer.ckpt").get_policy()) == expected_digest
    trained = lightning_rl.load("trainer.ckpt")
    assert compute_weights_sha256(trained.policy) == expected_digest and trained.checkpoint.summary.frames == 80
    assert ("combined_loader" in trained.checkpoint.content["loops"]["fit_loop"]["state_dict"]) != save_weights_only
    assert cli("eval", "trainer.ckpt")[0] == 0
    if save_weights_only:
        assert cli("export", "trainer.ckpt", "--out", "policy.pt2")[0] == 0
    with pytest.raises(lightning_rl.UsageError, match="belongs to no run"):
        resume_silently("trainer.ckpt")


def test_fit_resumes_interrupted_run_bit_exact():
    def interrupt(trainer, *args):
        if trainer.global_step == 12:
            signal.raise_signal(signal.SIGTERM)

    settings = make_debug_config("ddqn_per")
    with pytest.raises(SignalInterrupt):
        train_debug_run(**settings, callbacks=LambdaCallback(on_train_batch_end=interrupt))
    path = find_run_directory("latest").checkpoint_path
    assert fit_from_checkpoint(settings, path) == fit_from_checkpoint(settings, None)


def test_fit_resumes_bit_exact_from_validation_at_each_phase_switch():
    settings = make_debug_config("issa_plus", validations=0)
    components = lightning_rl.build(**settings)
    trainer = fit_components(
        components, ModelCheckpoint("saved", "{step:03d}", save_top_k=-1), enable_checkpointing=True
    )
    expected = compute_weights_sha256(components.method.get_policy()), trainer.global_step
    switch_path, final_path = sorted(Path("saved").iterdir())
    assert fit_from_checkpoint(settings, switch_path) == expected
    assert ISSAPlus.load_from_checkpoint(final_path).teacher is None


def test_fit_resumes_bit_exact_from_checkpoint_saved_after_stop():
    settings = make_debug_config("dqn", policy_selection="last")
    fit_components(lightning_rl.build(**settings), max_steps=12).save_checkpoint("stopped.ckpt")
    assert fit_from_checkpoint(settings, "stopped.ckpt") == fit_from_checkpoint(settings, None)


def test_lightning_functions_read_run_of_format_1():
    path = extract_archive("dqn", Path("stored")) / "checkpoint.ckpt"
    checkpoint = lightning_rl.load(path).checkpoint
    torch.testing.assert_close(DQN.load_from_checkpoint(path).state_dict(), checkpoint.weights, rtol=0, atol=0)
    digest, _ = fit_from_checkpoint(checkpoint.config, path)
    assert digest == resume_silently(path.parent).weights_sha256
