"""Verification of the OpenGL backend."""

import pytest

from lightning_rl.errors import UsageError
from lightning_rl.runtime.opengl import OPENGL_INSTALL_COMMAND, load_opengl


def test_invalid_backend_error_names_value_and_install_command(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "invalid")
    with pytest.raises(UsageError, match="MUJOCO_GL=invalid") as error:
        load_opengl.__wrapped__()  # bypasses the cached result
    assert OPENGL_INSTALL_COMMAND in str(error.value)


def test_device_index_outside_the_list_of_egl_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setenv("MUJOCO_EGL_DEVICE_ID", "99")
    with pytest.raises(UsageError, match=r"MUJOCO_EGL_DEVICE_ID .* got 99\. Unset it"):
        load_opengl.__wrapped__()
