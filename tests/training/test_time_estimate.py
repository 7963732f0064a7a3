"""The duration estimate that precedes a run."""

import torch
from helpers import fit_components, make_debug_config

import lightning_rl
from lightning_rl.storage.checkpoint import compute_weights_sha256
from lightning_rl.training import time_estimate


def test_estimate_covers_each_phase_and_does_not_affect_training(monkeypatch):
    monkeypatch.setattr(time_estimate, "TIMED_ITERATION_RANGE", (2, 2))
    reference = lightning_rl.build(**make_debug_config("issa_plus"))
    fit_components(reference)

    components = lightning_rl.build(**make_debug_config("issa_plus"))
    iteration_seconds = time_estimate.estimate_iteration_seconds(components, torch.device("cpu"))
    assert len(iteration_seconds) == 3 and min(iteration_seconds) > 0
    fit_components(components)
    assert compute_weights_sha256(components.method) == compute_weights_sha256(reference.method)
