"""The fast copies of the global generators, compared with uninterrupted draws."""

import random

import numpy as np
import pytest
import torch

from lightning_rl.envs import global_state
from lightning_rl.envs.global_state import GlobalRandomState, use_seeded_generators


def draw_values():
    """Each Gaussian draw caches or consumes the second value of a pair. The bulk draws regenerate the state."""
    bulk_values = random.getrandbits(8000), np.random.rand(200).sum()
    return random.gauss(0, 1), np.random.randn(), torch.rand(()).item(), *bulk_values


def test_python_generator_has_the_expected_memory_layout():
    assert global_state._PYTHON_GENERATOR_MEMORY is not None


@pytest.mark.parametrize("has_memory_view", [True, False])
def test_interleaved_states_draw_as_uninterrupted_ones(has_memory_view, monkeypatch):
    if not has_memory_view:
        monkeypatch.setattr(global_state, "_PYTHON_GENERATOR_MEMORY", None)
    expected, actual, states = [], [[], []], [GlobalRandomState(), GlobalRandomState()]
    with use_seeded_generators(0):
        for seed, state in enumerate(states):
            state.seed(seed)
            expected.append([draw_values() for _ in range(5)])
            state.seed(seed)
            state.save()
        for _ in range(5):
            for state, values in zip(states, actual, strict=True):
                state.restore()
                values.append(draw_values())
                state.save()
    assert actual == expected
