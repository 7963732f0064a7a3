import pytest
import torch
from helpers import clone_weights, find_changed_weights, make_initialized_method
from run_helpers import train_debug_run
from torch import tensor

import lightning_rl
from lightning_rl.methods.pad import compute_inverse_dynamics_loss


def test_inverse_dynamics_loss_averages_over_action_dimensions():
    assert compute_inverse_dynamics_loss(tensor([[2.0, 0.0]]), tensor([[0.0, 0.0]])).tolist() == [2]


def test_inverse_dynamics_model_receives_consecutive_observations_with_n_step_returns(monkeypatch):
    method, batch = make_initialized_method("pad", n_step=3, crop=1, auxiliary_update_interval=1)
    replay_buffer, inputs = batch.obs.buffer, []
    # Fill each frame with its buffer index.
    replay_buffer.observations["pixels"][:] = torch.arange(replay_buffer.capacity).view(-1, 1, 1, 1)
    monkeypatch.setattr(method.inverse_dynamics, "update", lambda obs, action, next_obs: inputs.extend([obs, next_obs]))
    method.update(batch)
    obs, next_obs = inputs
    assert torch.equal(obs[:, 3:], next_obs[:, :6])
    assert not torch.equal(next_obs, batch.next_obs["pixels"])


def test_adaptation_changes_shared_layers_of_copy_only():
    method, batch = make_initialized_method("pad")
    policy_copy = method.get_policy().copy_for_episode()
    method_weights, copy_weights = clone_weights(method), clone_weights(policy_copy)
    policy_copy.adapt(batch.obs["pixels"][:1], batch.action[:1], batch.next_obs["pixels"][:1])
    changed_modules = {".".join(name.split(".")[:2]) for name in find_changed_weights(policy_copy, copy_weights)}
    assert changed_modules == {"encoder.shared_layers", "inverse_dynamics.encoder", "inverse_dynamics.action_predictor"}
    assert not find_changed_weights(method, method_weights)


@pytest.mark.parametrize(("overrides", "expected_step"), [({}, 1), ({"reset_adaptation_optimizer": False}, 2)])
def test_adaptation_starts_with_a_new_optimizer_by_default(overrides, expected_step):
    method, batch = make_initialized_method("pad", **overrides)
    policy_copy = method.get_policy().copy_for_episode()
    policy_copy.adapt(batch.obs["pixels"][:1], batch.action[:1], batch.next_obs["pixels"][:1])
    assert {state["step"].item() for state in policy_copy.inverse_dynamics.optimizer.state.values()} == {expected_step}
    assert {state["step"].item() for state in method.inverse_dynamics.optimizer.state.values()} == {1}


def test_evaluation_can_change_the_optimizer_of_a_stored_run(workdir):
    result = train_debug_run("pad", frames=64, episodes=1, auxiliary_lr=0.01, reset_adaptation_optimizer=False)
    stored, trained = result.scores["train"], lightning_rl.load(result.run)
    changed = trained.evaluate({"reset_adaptation_optimizer": True})["train"]
    assert changed["return_unadapted"] == stored["return_unadapted"]
    assert changed["return"] != stored["return"] == trained.evaluate({})["train"]["return"]
