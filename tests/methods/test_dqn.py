import copy
from dataclasses import replace
from operator import attrgetter

import pytest
import torch
from helpers import make_debug_config, make_initialized_method
from torch import tensor

import lightning_rl
from lightning_rl.data.batch import Observations
from lightning_rl.methods.dqn import compute_next_value, compute_weighted_huber_loss


def read_vector(batch):
    return batch.obs["vector"]


def read_next_vector(batch):
    return batch.next_obs["vector"]


def test_next_value_is_target_value_of_selected_action():
    online_q, target_q = tensor([[3.0, 1.0]]), tensor([[2.0, 10.0]])
    assert compute_next_value(online_q, target_q).tolist() == [2]  # Double DQN
    assert compute_next_value(target_q, target_q).tolist() == [10]  # DQN


def test_importance_weights_scale_each_huber_loss():
    loss = compute_weighted_huber_loss(tensor([0.5, 3.0]), tensor([0.0, 0.0]), tensor([1.0, 0.5]))
    assert loss.tolist() == [0.125, 1.25]


def test_reward_scale_multiplies_the_reward_in_the_td_target():
    method, batch = make_initialized_method("dqn", reward_scale=0.25, discount=0)
    assert method.compute_q_and_td_target(batch)[1].tolist() == [0.25] * 8  # CartPole's reward is 1


@pytest.mark.parametrize("algo", ["dqn", "ddqn"])
def test_block_updates_match_updates_that_evaluate_the_target_network_separately(algo):
    """The target network changes after 5 updates, which is in the middle of an iteration of 4."""
    components = lightning_rl.build(**make_debug_config(algo, gradient_steps=4, learning_rate=0.01))
    method, dataset = components.method, components.stream
    reference = copy.deepcopy(method)
    while method.updates < 16:
        for batch in dataset.collect_iteration():
            assert batch.next_obs["target_q"].shape == (8, 2)
            reference.bind_position(method.position)
            expected = reference.update(replace(batch, next_obs=Observations({"vector": batch.next_obs["vector"]})))
            torch.testing.assert_close(method.update(batch), expected)
    torch.testing.assert_close(method.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)


def test_block_contains_the_transitions_that_the_buffer_samples():
    components = lightning_rl.build(**make_debug_config("dqn", gradient_steps=4))
    list(components.stream.collect_iteration())
    replay_buffer = components.stream.collector.replay_buffer
    reference_buffer = copy.deepcopy(replay_buffer)
    expected = [reference_buffer.sample(8) for _ in range(3)]
    block = components.method.sample_block(replay_buffer, 8, 3)
    for read_field in (*map(attrgetter, ("action", "reward", "discount")), read_vector, read_next_vector):
        torch.testing.assert_close(list(map(read_field, block)), list(map(read_field, expected)), atol=0, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        {"prioritized": True},
        {"standardize_observations": True},
        {"target_update_interval": 1},
        {"algo": "user_methods:BlendedDQN", "prioritized": False},
    ],
)
def test_blocks_are_not_sampled_if_an_update_can_change_the_next_target_or_batch(overrides):
    (phase,) = lightning_rl.build(**make_debug_config("dqn", gradient_steps=4) | overrides).method.phases
    assert phase.sample_block is None


def test_state_dict_contains_each_tensor_once():
    tensors = lightning_rl.build(**make_debug_config("dqn")).method.state_dict().values()
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)


def test_svm_rfe_rejects_pixel_observations():
    with pytest.raises(lightning_rl.UsageError, match=r"gate=paper .* requires vector observations"):
        lightning_rl.build(**make_debug_config("svm_rfe", env="toy_envs:DiscretePixelBandit-v0"))
