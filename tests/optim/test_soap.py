"""SOAP: equal to Adam in the identity basis, and correct after a change of basis."""

import copy

import pytest
import torch
from torch import nn

from lightning_rl.nn.layers import TwinLinear
from lightning_rl.optim import make_adam, step_optimizers
from lightning_rl.optim.soap import Soap


@pytest.mark.parametrize("layer_class", [nn.Linear, TwinLinear])
def test_steps_equal_adam_before_the_first_refresh(layer_class):
    layer, x = layer_class(3, 4), torch.randn(5, 3)
    reference = copy.deepcopy(layer)
    optimizers = Soap(layer, 0.1), make_adam(reference, lr=0.1, betas=(0.9, 0.99))
    for _ in range(3):
        for module, optimizer in zip((layer, reference), optimizers, strict=True):
            step_optimizers((module(x) - 1).square().mean(), optimizer)
    torch.testing.assert_close(layer.state_dict(), reference.state_dict())


def test_step_follows_a_rank_one_gradient_instead_of_its_sign():
    layer, direction = nn.Linear(2, 1, bias=False), torch.tensor([[0.6, 0.8]])
    optimizer = Soap(layer, 0.1)
    step_optimizers(layer(direction).sum(), optimizer)
    optimizer.refresh_bases()
    for key in ("exp_avg", "exp_avg_sq", "step"):
        optimizer.state[layer.weight][key].zero_()
    previous_weight = layer.weight.detach().clone()
    step_optimizers(1e-4 * layer(direction).sum(), optimizer)  # scaled so that rounding errors stay below epsilon
    torch.testing.assert_close(previous_weight - layer.weight, 0.1 * direction, atol=1e-3, rtol=0)


@pytest.mark.parametrize("layer_class", [nn.Linear, TwinLinear])
def test_refresh_preserves_the_momentum_in_parameter_space(layer_class):
    layer = layer_class(3, 4)
    optimizer = Soap(layer, 0.1)
    step_optimizers((layer(torch.randn(5, 3)) - 1).square().mean(), optimizer)
    state = optimizer.state[layer.weight]
    momentum = state["exp_avg"].clone()
    optimizer.refresh_bases()
    assert not torch.allclose(state["exp_avg"], momentum)
    torch.testing.assert_close(state["left_basis"] @ state["exp_avg"] @ state["right_basis"].mT, momentum)
