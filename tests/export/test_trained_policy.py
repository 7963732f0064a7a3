"""The precision in which a stored policy is evaluated."""

import pytest

from lightning_rl.export import trained_policy


@pytest.mark.parametrize(
    ("is_native", "is_override", "expected"), [(True, False, True), (False, True, True), (False, False, False)]
)
def test_bf16_is_used_or_replaced_with_a_warning(is_native, is_override, expected, monkeypatch):
    warnings = []
    monkeypatch.setattr(trained_policy, "has_native_bf16", lambda: is_native)
    monkeypatch.setattr(trained_policy.logger, "warning", warnings.append)
    assert trained_policy._should_use_bf16("bf16", is_override) == expected
    assert bool(warnings) != expected
