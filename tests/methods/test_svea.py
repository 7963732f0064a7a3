import pytest
import torch
from helpers import make_initialized_method


@pytest.mark.parametrize("augment", ["overlay", "conv"])
def test_critic_loss_weights_clean_and_augmented_losses_with_one_td_target(augment, monkeypatch):
    method, batch = make_initialized_method("svea", augment=augment, augmented_weight=0.25)
    calls, augmented_inputs = [], []
    loss_values, compute_critic_loss = iter([4.0, 8.0]), method.agent.compute_critic_loss

    def record_critic_loss(features, action, td_target):
        calls.append((features, td_target))
        return 0 * compute_critic_loss(features, action, td_target) + next(loss_values)

    method.strong_augmentation.register_forward_pre_hook(lambda _, inputs: augmented_inputs.append(inputs))
    monkeypatch.setattr(method.agent, "compute_critic_loss", record_critic_loss)
    assert method.update(batch)["critic_loss"].item() == 0.75 * 4 + 0.25 * 8
    (clean_features, clean_td_target), (augmented_features, augmented_td_target) = calls
    assert clean_td_target is augmented_td_target
    assert not torch.equal(clean_features, augmented_features)
    assert len(augmented_inputs) == 1  # `obs` only, not `next_obs`
