"""The running statistics of states and rewards."""

import pytest
import torch
from torch import tensor

from lightning_rl.nn.normalizers import CLIP_BOUND, ObservationStandardizer, RewardNormalizer, StateNormalizer


@pytest.mark.parametrize("unit", [0.1, 1e4])
def test_first_batch_is_standardized_in_any_unit_and_outliers_are_clipped(unit):
    normalizer = StateNormalizer(1)
    normalizer.update_statistics(unit * tensor([[1.0], [5.0]]))
    normalized = normalizer(unit * tensor([[1.0], [7.0], [1000.0]]))
    torch.testing.assert_close(normalized, tensor([[-1.0], [2.0], [10.0]]), atol=2e-3, rtol=0)


def test_largest_reward_at_every_step_has_a_value_of_ten():
    normalizer = RewardNormalizer(discount=0.5, n_step=2)
    for rewards in ([1.0, -300.0], [2.0, 3.0]):
        normalizer.update_statistics(tensor(rewards))
    assert normalizer(tensor([300.0, -30.0])).tolist() == pytest.approx([10 * (1 - 0.5**2), -0.75])


@pytest.mark.parametrize(("max_reward", "expected"), [(0, 10), (1, 10), (4, 7.5), (12, 2.5)])
def test_limited_scale_changes_only_for_rewards_above_twice_the_largest(max_reward, expected):
    normalizer = RewardNormalizer(discount=0.5, n_step=1)
    normalizer.update_statistics(tensor([float(max_reward)]))
    normalizer.limit_scale(tensor([6.0]))
    assert normalizer(tensor([6.0])).item() == pytest.approx(expected)


def test_zero_rewards_stay_zero():
    normalizer = RewardNormalizer(discount=1, n_step=1)
    normalizer.update_statistics(torch.zeros(2))
    assert normalizer(torch.zeros(2)).tolist() == [0, 0]


def test_statistics_are_those_of_all_batches():
    standardizer = ObservationStandardizer(2)
    for batch in ([[1000.0, 5], [1002, 5]], [[1006.0, 5], [1008, 5]]):
        standardizer.update_statistics(torch.tensor(batch))
    assert (standardizer.running_mean.tolist(), standardizer.running_var.tolist()) == ([1004, 5], [10, 0])
    outputs = standardizer(torch.tensor([[1014.0, 5], [1004, 6]]))
    torch.testing.assert_close(outputs, torch.tensor([[10**0.5, 0], [0, CLIP_BOUND]]))
