"""Loss functions, with inputs that expose the likely errors."""

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lightning_rl.nn import losses


def test_critic_loss_sums_both_critics():
    assert losses.compute_critic_loss(tensor([[1.0, 0.0], [5.0, 0.0]]), tensor([2.0, 1.0])).tolist() == [1 + 9, 1 + 1]


def test_td_target_does_not_bootstrap_after_termination():
    assert losses.compute_td_target(tensor([1.0, 1.0]), tensor([0.25, 0.0]), tensor([8.0, 8.0])).tolist() == [3, 1]


def test_policy_loss_uses_minimum_q_value():
    assert losses.compute_policy_loss(tensor([[1.0, 7.0], [4.0, 2.0]])).tolist() == [-1, -2]


def test_saturation_loss_is_squared_pre_tanh_excess_over_two():
    pre_tanh = tensor([[0.0, -1.9], [3.0, -4.0]])
    assert_close(losses.compute_saturation_loss(pre_tanh.tanh()), tensor([0.0, 5.0]), atol=1e-3, rtol=0)
    assert losses.compute_saturation_loss(tensor([[1.0]])).isfinite()


def test_saturation_loss_gradient_does_not_vanish_with_tanh_gradient():
    pre_tanh = tensor([[1.0, 3.0, -6.0]], requires_grad=True)
    losses.compute_saturation_loss(pre_tanh.tanh()).sum().backward()
    assert_close(pre_tanh.grad, tensor([[0.0, 2.0, -8.0]]), atol=0.05, rtol=0)


def test_losses_reject_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match=r"reward, discount and next_value .* got \[4, 1\], \[4\] and \[4\]"):
        losses.compute_td_target(torch.zeros(4, 1), torch.zeros(4), torch.zeros(4))
    with pytest.raises(ValueError, match=r"q and target .* got \[2, 4\] and \[4, 1\]"):
        losses.compute_critic_loss(torch.zeros(2, 4), torch.zeros(4, 1))


def test_soft_value_adds_entropy_bonus_to_minimum_q_value():
    assert losses.compute_soft_value(tensor([[3.0], [2.0]]), tensor([-4.0]), tensor(0.5)).tolist() == [4]


def test_temperature_loss_is_negative_below_target_entropy():
    # The entropy of -3 is below the target of -1, so gradient descent increases the temperature.
    assert losses.compute_temperature_loss(tensor(0.5), tensor([3.0]), -1.0).tolist() == [-1]
