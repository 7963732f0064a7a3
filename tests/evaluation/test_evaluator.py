"""Scores, rollouts and the isolation of evaluation from training."""

import numpy as np
import pytest
import torch
from torch import nn

from lightning_rl.envs import EnvConfig, Episode
from lightning_rl.evaluation.evaluator import EvaluationResult, Evaluator
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.policy import Policy

VARIABLE_LENGTH_ENV = EnvConfig("toy_envs:VariableLengthPixelBandit-v0")


class LinearPixelActor(nn.Linear):
    """Its action depends on every frame of the stack."""

    def __init__(self):
        super().__init__(9 * 40 * 40, 1)

    def forward(self, pixels):
        return super().forward(pixels.flatten(1) / 255).tanh()


def make_pixel_policy():
    return Policy("pixels", Encoder(9 * 40 * 40), LinearPixelActor())


def test_summary_averages_returns_and_counts_missing_success_flags_as_zero():
    result = EvaluationResult([Episode(0, 1.0, [], {"success": 1.0}), Episode(1, 4.0)], {"source": "clips"})
    details = {"return_std": 1.5, "episode_returns": [1.0, 4.0]}
    assert result.summarize() == {"return": 2.5, "success": 0.5, "episodes": 2, "source": "clips", **details}


def test_batched_episodes_of_different_lengths_match_single_episodes():
    policy, evaluator, seeds = make_pixel_policy(), Evaluator(VARIABLE_LENGTH_ENV), range(7)
    episodes = evaluator.evaluate(policy, seeds).episodes
    assert [episode.seed for episode in episodes] == list(seeds)
    assert {len(episode.actions) for episode in episodes[:5]} == {7, 31}
    for episode in episodes:
        (expected,) = evaluator.evaluate(policy, [episode.seed]).episodes
        np.testing.assert_allclose(episode.actions, expected.actions, atol=1e-5)


def test_closing_frame_iterator_early_restores_training_state():
    policy = make_pixel_policy()
    rng_state = torch.get_rng_state()
    frames = Evaluator(VARIABLE_LENGTH_ENV).record_frames(policy, seed=3)
    assert next(frames).shape == (40, 40, 3)
    assert not policy.training
    frames.close()
    assert policy.training
    assert torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_adaptation_requires_adaptive_policy():
    with pytest.raises(TypeError, match="adapt=True requires an AdaptivePolicy, got Policy"):
        Evaluator(VARIABLE_LENGTH_ENV).evaluate(make_pixel_policy(), [0], adapt=True)
