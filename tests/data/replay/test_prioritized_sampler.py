"""Prioritized replay: the sum tree, the sampling frequencies and the importance weights."""

import numpy as np
import pytest
from helpers import make_initialized_method
from hypothesis import given
from hypothesis import strategies as st

from lightning_rl.data.replay.prioritized_sampler import PrioritizedSampler, SumTree
from lightning_rl.errors import TrainingError


def make_sampler(td_errors, alpha):
    sampler = PrioritizedSampler(500, alpha, initial_beta=0.5, epsilon=0)
    sampler.update_priorities(np.arange(len(td_errors)), np.array(td_errors, float))
    return sampler


@given(size=st.sampled_from([1, 17, 500, 70_000]), seed=st.integers(0, 99))
def test_sum_tree_matches_a_cumulative_sum(size, seed):
    rng, tree, values = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(3):
        indices = np.unique(rng.integers(size, size=40))
        values[indices] = rng.integers(1, 9, len(indices))
        tree.set_leaves(indices, values[indices])
        quantiles = rng.random(50)
        assert (tree.find_leaves(quantiles) == values.cumsum().searchsorted(quantiles * values.sum(), "right")).all()


def test_extreme_quantiles_select_nonzero_leaves():
    tree = SumTree(500)
    tree.set_leaves(np.arange(20, 100), 0.1)
    assert tree.find_leaves(np.array([0.0, 1.0])).tolist() == [20, 99]


def test_frequencies_and_weights_follow_the_exponents():
    indices, weights = make_sampler([1, -4, 25], alpha=0.5).sample(8000, 0.0, np.random.default_rng(0))
    assert np.bincount(indices) == pytest.approx([1000, 2000, 5000], abs=1)
    assert np.unique(weights) == pytest.approx([5**-0.5, 2**-0.5, 1])


def test_beta_is_annealed_to_one():
    _, weights = make_sampler([1, 4], alpha=1).sample(10, 1.0, np.random.default_rng(0))
    assert np.unique(weights) == pytest.approx([0.25, 1])


def test_alpha_is_applied_once_to_a_new_transition():
    sampler = make_sampler([16], alpha=0.5)
    sampler.add_indices(np.array([1]))
    assert sampler.tree.leaves[1] == 4


def test_alpha_zero_samples_uniformly():
    indices, weights = make_sampler([1, 100], alpha=0).sample(10, 0.0, np.random.default_rng(0))
    assert np.bincount(indices).tolist() == [5, 5]
    assert (weights == 1).all()


def test_weights_are_invariant_to_the_scale_of_priorities():
    samplers = (make_sampler([scale, 3 * scale], 0.7) for scale in (1, 1e6))
    small, large = (sampler.sample(9, 0.3, np.random.default_rng(0))[1] for sampler in samplers)
    assert small == pytest.approx(large)
    assert large.max() == 1


def test_nan_priorities_are_rejected():
    with pytest.raises(TrainingError, match="TD error"):
        make_sampler([1, np.nan], alpha=1)


def test_update_sets_priorities_to_its_td_errors():
    method, batch = make_initialized_method("ddqn_per", alpha=1)
    q, target = method.compute_q_and_td_target(batch)
    assert batch.weight.shape == q.shape
    method.update(batch)
    priorities = batch.obs.buffer.sampler.tree.leaves[batch.obs.indices]
    assert priorities == pytest.approx((target - q).abs().detach().numpy(), abs=1e-5)
