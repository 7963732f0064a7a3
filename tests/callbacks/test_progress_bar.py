"""Progress output."""

import io

import pytest
from helpers import fit_components, make_debug_config
from rich.console import Console

import lightning_rl
from lightning_rl.callbacks import progress_bar
from lightning_rl.callbacks.progress_bar import ProgressBar, format_duration


@pytest.mark.parametrize(("seconds", "expected"), [(99, "99 s"), (120, "2 min"), (9000, "2.5 h")])
def test_format_duration_selects_unit(seconds, expected):
    assert format_duration(seconds) == expected


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_reaches_frame_budget_and_uses_escape_codes_only_on_terminal(is_terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress_bar, "REFRESH_INTERVAL_SECONDS", 0)
    components, output = lightning_rl.build(**make_debug_config("dqn")), io.StringIO()
    console = Console(file=output, force_terminal=is_terminal, width=120)
    callback = ProgressBar(components.method, components.stream, console, iteration_seconds=[2.0])
    assert callback.estimate_remaining_seconds() == 2.0 * 240 / components.config.method.update_every
    fit_components(components, callback)
    assert "240/240 frames" in output.getvalue()
    assert ("\x1b" in output.getvalue()) == is_terminal
