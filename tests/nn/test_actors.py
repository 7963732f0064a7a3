"""The actors' sampling distributions."""

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.testing import assert_close

from lightning_rl.nn.actors import add_clipped_noise, compute_squashed_gaussian


def test_squashed_gaussian_log_prob_matches_torch_distributions():
    mean, log_std = torch.tensor([[0.3, -0.5]]), torch.tensor([[-1.0, 0.2]])
    action, log_prob = compute_squashed_gaussian(mean, log_std, torch.tensor([[0.7, -0.2]]))
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    assert_close(log_prob, reference.log_prob(action).sum(-1), atol=1e-4, rtol=0)


def test_add_clipped_noise_clips_noise_and_has_straight_through_gradient():
    mean = torch.tensor([0.0, 1.0]).repeat(200, 1).requires_grad_()
    action = add_clipped_noise(mean, 10.0, clip=0.3)
    action.sum().backward()
    assert action[:, 0].abs().max().item() == pytest.approx(0.3)
    assert action.max() < 1
    assert (mean.grad == 1).all()
