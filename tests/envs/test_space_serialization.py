"""Spaces as plain values."""

import json

import gymnasium
import numpy as np
from gymnasium import spaces
from helpers import make_debug_config

import lightning_rl
from lightning_rl.envs.space_serialization import deserialize_space, serialize_space

NESTED_SPACE = spaces.Dict([("b", spaces.MultiBinary([2])), ("a", spaces.Tuple([spaces.MultiDiscrete([2, 3])]))])
ONE_OF_SPACE = spaces.OneOf([spaces.Discrete(3, start=1), spaces.Box(-1, 1, (2,), np.float32), NESTED_SPACE])


class OneOfEnv(gymnasium.Env):
    observation_space = ONE_OF_SPACE
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return (0, np.int64(2)), {}

    def step(self, action):
        return (1, np.float32([0.5, -0.5])), 1.0, True, False, {}


def test_nested_space_is_unchanged_by_a_json_round_trip():
    restored = deserialize_space(json.loads(json.dumps(serialize_space(ONE_OF_SPACE))))
    assert restored.spaces == ONE_OF_SPACE.spaces
    assert list(restored.spaces[2]) == ["b", "a"]


def test_one_of_observation_is_flattened_as_by_gymnasium(workdir):
    result = lightning_rl.train(**make_debug_config("dqn", env=OneOfEnv, frames=64), progress=False)
    policy, (obs, _) = lightning_rl.load(result.run), OneOfEnv().reset()
    assert result.scores["train"]["return"] == 1
    assert policy.act(obs) == policy.act(spaces.flatten(ONE_OF_SPACE, obs))
