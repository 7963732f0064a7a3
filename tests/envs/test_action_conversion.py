"""The conversion of a method's actions to elements of the action space."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from space_envs import register_env

from lightning_rl.envs import EnvConfig, make_action_repeat_env
from lightning_rl.envs.observation_layout import ConversionConfig
from lightning_rl.errors import UsageError


def convert_actions(action_space, actions, **conversion):
    """Return the actions that the environment receives."""
    log = []
    name = register_env(spaces.Discrete(2), action_space, log)
    env = make_action_repeat_env(EnvConfig(name, conversion=ConversionConfig(**conversion)))
    for action in actions:
        env.reset(0)
        env.step(np.asarray(action))
    return [np.asarray(action).tolist() for _, action in log]


@pytest.mark.parametrize(("integer_actions", "expected"), [("round", [-1, 0, 0, 1]), ("truncate", [0, 0, 0, 0])])
def test_integer_box_actions_follow_setting(integer_actions, expected):
    space, actions = spaces.Box(-1, 1, (4,), np.int64), np.float32([[-0.6, -0.4, 0.4, 0.6]])
    assert convert_actions(space, actions, integer_actions=integer_actions) == [expected]


def test_extreme_actions_equal_float64_bounds():
    space = spaces.Box(-0.1, 0.3, (2, 1), np.float64)  # -0.1 + (0.3 + 0.1) exceeds 0.3
    assert convert_actions(space, np.float32([[-1, 1]])) == [[[-0.1], [0.3]]]


def test_each_repeated_frame_gets_its_own_action_array():
    log = []
    env = make_action_repeat_env(EnvConfig(register_env(spaces.Discrete(2), log=log), action_repeat=2))
    env.reset(0)
    env.step(np.float32([0.5]))
    assert not np.shares_memory(log[0][1], log[1][1])


def test_indices_enumerate_all_combinations():
    actions = convert_actions(spaces.MultiDiscrete([2, 3], start=[5, -1]), range(6))
    assert actions == list(map(list, itertools.product([5, 6], [-1, 0, 1])))
    assert convert_actions(spaces.MultiBinary(2), range(4)) == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.MultiDiscrete([10] * 20), f"has {10**20} combinations, and at most 1024"),
        (spaces.Box(-np.inf, np.inf, (1,)), "must have finite bounds"),
        (spaces.Dict(arm=spaces.Discrete(2)), "got Dict. Convert it .*TransformAction"),
    ],
)
def test_unsupported_action_space_is_rejected(space, message):
    with pytest.raises(UsageError, match=message):
        convert_actions(space, [])
