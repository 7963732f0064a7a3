"""The validation interval and policy selection."""

from unittest.mock import Mock

import pytest
from helpers import fit_components, make_debug_config

import lightning_rl
from lightning_rl.storage.checkpoint import compute_weights_sha256


@pytest.mark.parametrize(("policy_selection", "expected_frames"), [("best", 160), ("last", 240)])
def test_final_policy_follows_policy_selection(policy_selection, expected_frames, monkeypatch):
    components = lightning_rl.build(**make_debug_config("dqn", validations=3, policy_selection=policy_selection))
    returns, digests = {80: 1.0, 160: 5.0, 240: 2.0}, {}

    def evaluate(policy, seeds):
        digests[components.stream.frames] = compute_weights_sha256(policy)
        return Mock(compute_means=lambda: {"return": returns[components.stream.frames]})

    monkeypatch.setattr(components.evaluators["train"], "evaluate", evaluate)
    trainer = fit_components(components)
    assert list(digests) == [80, 160, 240] and len(set(digests.values())) == 3
    assert compute_weights_sha256(components.validation.get_final_policy()) == digests[expected_frames]
    assert (trainer.callback_metrics["eval/return"], trainer.callback_metrics["eval/best_return"]) == (2.0, 5.0)
