"""The SVM-RFE admission filter and its random control."""

import numpy as np
import pytest
import torch
from helpers import fit_components

import lightning_rl
from lightning_rl.data.replay.admission_filters import (
    Criterion,
    SvmRfeAdmissionFilter,
    label_by_reward,
    restrict_to_feature,
)
from lightning_rl.data.replay.buffer import ReplayBuffer

TRANSITION_COUNT = 1000


def make_transitions():
    """Return obs, next_obs, action and reward. The reward depends only on obs_2 and next_obs_4."""
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(size=(2, TRANSITION_COUNT, 6))
    reward = (obs[:, 2] - next_obs[:, 4] > 0).astype(float)
    scale = 10.0 ** np.arange(-3, 3)
    return obs * scale + 5, next_obs * scale, rng.integers(2, size=TRANSITION_COUNT), reward


def make_filtered_buffer(obs, next_obs, action, reward, terminated=None):
    """Return a buffer of one-step episodes behind an SVM-RFE filter, and the indices of the transitions."""
    svm_filter = SvmRfeAdmissionFilter(label_by_reward, False, 0.1, TRANSITION_COUNT, TRANSITION_COUNT, feature_count=2)
    buffer = ReplayBuffer(2 * len(obs), 1, 0.9, np.random.default_rng(0), admission_filter=svm_filter)
    indices, next_indices = (buffer.add_observations({"vector": torch.tensor(x).float()}) for x in (obs, next_obs))
    not_done = np.zeros(len(obs), bool)
    terminated = not_done if terminated is None else terminated
    buffer.add_transitions(indices, torch.as_tensor(action), reward, terminated, not_done, next_indices)
    return buffer, indices


def test_rfe_selects_the_informative_features_and_admits_by_them():
    transitions = make_transitions()
    buffer, indices = make_filtered_buffer(*transitions)
    assert buffer.admission_filter.selection_counts == {"obs_2": 1, "next_obs_4": 1}
    admitted, rewarded = buffer.is_sampleable[indices], transitions[-1] == 1
    assert admitted[rewarded].mean() > 0.97
    assert admitted[~rewarded].mean() == pytest.approx(0.1, abs=0.04)


def test_single_feature_threshold_lies_on_the_decision_boundary():
    x, is_positive = np.array([[0.0, 0.0], [4.0, -8.0]]), np.array([False, True])
    criterion = Criterion(np.array([2.0, -1.0]), -4.0, [0, 1])  # zero at 1/4 of the line between the class means
    first, second = (restrict_to_feature(criterion, feature_index, x, is_positive) for feature_index in (0, 1))
    assert (first.weights.tolist(), first.bias) == ([1, 0], -1)
    assert (second.weights.tolist(), second.bias) == ([0, -1], -2)


def test_single_class_skips_the_fit_and_admits_everything():
    buffer, indices = make_filtered_buffer(*make_transitions()[:3], np.full(TRANSITION_COUNT, -1.0))
    assert buffer.is_sampleable[indices].all()
    assert (buffer.admission_filter.counts["fits"], buffer.admission_filter.counts["skipped_fits"]) == (0, 1)


def test_terminal_steps_are_labeled_negative_and_always_admitted():
    obs, next_obs, action, _ = make_transitions()
    terminated = next_obs[:, 3] > 1
    buffer, indices = make_filtered_buffer(obs, next_obs, action, np.ones(TRANSITION_COUNT), terminated)
    assert (label_by_reward(buffer, indices) == ~terminated).all()
    assert buffer.is_sampleable[indices][terminated].all()
    assert (buffer.reward[indices] == 1).all()


def test_filter_always_leaves_a_sampleable_transition():
    settings = {"gate": "random", "gate_admission_probability": 0.01, "buffer_size": 32}
    components = lightning_rl.build(algo="svm_rfe", preset="debug", **settings)
    fit_components(components)
    assert components.stream.schedule.is_finished


@pytest.mark.parametrize(("gate", "low", "high"), [("paper", 0.2, 0.95), ("td", 0.3, 0.8), ("random", 0.28, 0.4)])
def test_admission_rate_in_a_training_run(gate, low, high):
    settings = {"gate": gate} | (
        {"gate_admission_probability": 0.3} if gate == "random" else {"gate_refit_interval": 500}
    )
    components = lightning_rl.build(algo="svm_rfe", frames=4000, validations=0, **settings)
    metrics = fit_components(components).callback_metrics
    assert low < metrics["gate/admission_rate"] < high
    buffer = components.stream.collector.replay_buffer
    assert ((buffer.sampler.tree.leaves[: buffer.capacity] > 0) == buffer.is_sampleable).all()
    assert gate == "random" or any(name.startswith("gate/survived/") for name in metrics)
