from helpers import clone_weights, find_changed_weights, make_initialized_method
from torch import tensor

from lightning_rl.methods.soda import compute_consistency_loss


def test_consistency_loss_is_mean_squared_error_of_unit_vectors():
    loss = compute_consistency_loss(tensor([[2.0, 0.0], [5.0, 0.0]]), tensor([[0.0, 3.0], [1.0, 0.0]]))
    assert loss.tolist() == [1, 0]


def test_auxiliary_update_changes_only_encoder_and_auxiliary_networks():
    method, batch = make_initialized_method("soda")
    weights = clone_weights(method)
    method.update_representation(batch.obs["pixels"])
    changed_modules = {name.removeprefix("agent.").split(".")[0] for name in find_changed_weights(method, weights)}
    assert changed_modules == {"encoder", "projector", "projector_target", "predictor"}
