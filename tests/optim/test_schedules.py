"""Schedule values at their breakpoints."""

import pytest
import torch

from lightning_rl.optim.schedules import compute_delayed_decay, compute_warmup_cosine, interpolate_linear


@pytest.mark.parametrize("to_scalar", [float, torch.tensor])
def test_interpolate_linear_is_constant_after_end_fraction(to_scalar):
    values = [float(interpolate_linear(1, 0.2, to_scalar(progress), end_fraction=0.5)) for progress in (0, 0.25, 0.9)]
    assert values == pytest.approx([1, 0.6, 0.2])


def test_warmup_cosine_peaks_at_warmup_fraction():
    values = [compute_warmup_cosine(progress, warmup_fraction=0.2) for progress in (0.1, 0.2, 0.6, 1)]
    assert values == pytest.approx([0.5, 1, 0.5, 0])


def test_delayed_decay_starts_at_half_progress():
    assert [compute_delayed_decay(progress) for progress in (0, 0.5, 0.75, 1)] == pytest.approx([1, 1, 0.55, 0.1])
