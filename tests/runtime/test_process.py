"""Process-wide logging and thread configuration."""

import contextlib
import io
import logging

import pytest
import torch

from lightning_rl.runtime.process import silence_libraries, use_torch_threads


def test_package_warning_is_written_once_to_current_stderr(monkeypatch):
    silence_libraries()
    silence_libraries()
    stderr = io.StringIO()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(stderr)])  # as `logging.basicConfig` does
    with contextlib.redirect_stderr(stderr):
        logging.getLogger("lightning_rl.training").warning("Upload timed out after %d s.", 30)
        logging.getLogger("some_library").info("Version banner")
    assert stderr.getvalue() == "Upload timed out after 30 s.\n"


def test_thread_count_is_restored_after_exception():
    initial_count = torch.get_num_threads()
    with pytest.raises(KeyError), use_torch_threads(initial_count + 1):
        assert torch.get_num_threads() == initial_count + 1
        raise KeyError
    assert torch.get_num_threads() == initial_count
