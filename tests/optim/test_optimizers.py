"""The shared optimizer step, Muon and Polyak averaging."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_rl.optim import make_adam, make_target_network, polyak_update, step_optimizers
from lightning_rl.optim.muon import Muon, decompose_inverse_root, iterate_inverse_root, orthogonalize_matrix
from lightning_rl.optim.optimizers import FLUSH_INTERVAL, flush_small_moments


def test_polyak_update_interpolates_by_tau():
    online = nn.Linear(1, 1, bias=False)
    nn.init.constant_(online.weight, 2.0)
    target = make_target_network(online)
    nn.init.constant_(online.weight, 10.0)
    polyak_update(target, online, tau=0.25)
    assert target.weight.item() == 4


def test_step_optimizers_backpropagates_only_to_optimized_parameters():
    optimized, excluded = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(1.0))
    step_optimizers(optimized * excluded, make_adam(optimized, lr=0.5))
    assert optimized.item() == pytest.approx(0.5, rel=1e-6)
    assert excluded.grad is None


def test_flushing_prevents_subnormal_moments_and_changes_no_weight():
    results = []
    for flushes in (False, True):
        weight = nn.Parameter(torch.ones(2))
        optimizer, has_subnormal = make_adam(weight, lr=0.1), False
        for update in range(200):
            step_optimizers(weight @ torch.tensor([1.0, 0.0 if update else 1e-28]), optimizer)
            if flushes and update % FLUSH_INTERVAL == 0:
                flush_small_moments([optimizer])
            has_subnormal |= 0 < optimizer.state[weight]["exp_avg"][1].item() < torch.finfo().tiny
        results.append((has_subnormal, weight.tolist()))
    assert results == [(True, results[0][1]), (False, results[0][1])]


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_orthogonalize_matrix_sets_singular_values_to_one(shape):
    matrix = 1e-6 * torch.randn(shape)
    u, _, v_transposed = torch.linalg.svd(matrix, full_matrices=False)
    assert_close(orthogonalize_matrix(matrix), u @ v_transposed, atol=1e-3, rtol=0)
    assert not orthogonalize_matrix(torch.zeros(shape)).any()
    assert orthogonalize_matrix(torch.full(shape, math.nan)).isnan().all()


@pytest.mark.parametrize("rank", [1, 5, 48])
def test_newton_schulz_iteration_matches_eigendecomposition(rank):
    matrix = torch.randn(48, rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, 288)
    matrix /= matrix.norm()
    expected = decompose_inverse_root(matrix.double() @ matrix.double().T).float() @ matrix
    assert_close(iterate_inverse_root(matrix @ matrix.T) @ matrix, expected, atol=1e-3, rtol=0)


def test_muon_step_size_is_independent_of_singular_value():
    weight = nn.Parameter(torch.eye(2))
    step_optimizers(10 * weight[0, 0] - weight[1, 1], Muon([weight], lr=0.5, weight_decay=0.2))
    assert_close(weight.data, torch.tensor([[0.9 - 0.5, 0], [0, 0.9 + 0.5]]), atol=1e-3, rtol=0)
