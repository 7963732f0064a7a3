"""Policies and their episode actors. With identity networks, an action equals the policy's input."""

import copy

import pytest
import torch
from torch import nn

from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.policy import AdaptivePolicy, Policy


class RecordingPolicy(AdaptivePolicy):
    """Records its transitions. Its action is the newest frame plus 100 for each completed adaptation."""

    def __init__(self):
        super().__init__("pixels", Encoder(3), nn.Identity())
        self.transitions = []

    def copy_for_episode(self):
        return copy.deepcopy(self)

    def adapt(self, obs, action, next_obs):
        self.transitions.append((obs.tolist(), action.tolist(), next_obs.tolist()))

    def forward(self, obs):
        return obs[:, -1:] + 100 * len(self.transitions)


def make_observation(*values, key="pixels"):
    """Return a batch with one single-element frame for each environment."""
    return {key: torch.tensor(values)[:, None]}


def test_episode_actor_repeats_first_frame_and_encodes_each_frame_once():
    backbone, backbone_inputs = nn.Identity(), []
    backbone.register_forward_pre_hook(lambda module, args: backbone_inputs.append(args[0].tolist()))
    actor = Policy("pixels", Encoder(3, backbone=backbone), nn.Identity()).make_episode_actor()
    actions = [actor.act(make_observation(value))[0].tolist() for value in (1, 2, 3, 4)]
    assert actions == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert actor.stacked_frames.tolist() == [[2, 3, 4]]
    assert backbone_inputs == [[[1]], [[2]], [[3]], [[4]]]


def test_keep_envs_preserves_frames_of_remaining_environments():
    actor = Policy("pixels", Encoder(3), nn.Identity()).make_episode_actor()
    actor.act(make_observation(10, 20, 30))
    actor.keep_envs([0, 2])
    assert actor.act(make_observation(11, 31)).tolist() == [[10, 10, 11], [30, 30, 31]]


def test_episode_actor_does_not_stack_vectors():
    actor = Policy("vector", Encoder(1), nn.Identity()).make_episode_actor()
    assert [actor.act(make_observation(value, key="vector")).tolist() for value in (1, 2)] == [[[1]], [[2]]]


def test_privileged_policy_requires_state_and_appends_it_to_features():
    policy = Policy("pixels", Encoder(3), nn.Identity(), privileged=True)
    assert policy.observation_keys == ("pixels", "state")
    obs = make_observation(1) | make_observation(7, key="state")
    assert policy.make_episode_actor().act(obs).tolist() == [[1, 1, 1, 7]]
    with pytest.raises(ValueError, match="requires state"):
        policy(obs["pixels"])


def test_adapting_actor_adapts_a_copy_before_each_action():
    policy = RecordingPolicy()
    actor = policy.make_adapting_actor()
    assert [actor.act(make_observation(value)).item() for value in (1, 2, 3)] == [1, 102, 203]
    assert actor.policy.transitions == [([[1, 1, 1]], [[1]], [[1, 1, 2]]), ([[1, 1, 2]], [[102]], [[1, 2, 3]])]
    assert not actor.policy.training
    assert policy.training
    assert policy.transitions == []
