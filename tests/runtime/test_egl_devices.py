"""Selection of the EGL device of a rank."""

import os

import pytest

from lightning_rl.runtime import egl_devices
from lightning_rl.runtime.egl_devices import DEVICE_VARIABLE, EGLDevice, list_egl_devices, select_egl_device

SOFTWARE = EGLDevice(["EGL_MESA_device_software"], None)


def make_gpu(cuda_index):
    return EGLDevice(["EGL_NV_device_cuda"], cuda_index)


@pytest.mark.parametrize(
    ("devices", "expected", "warning"),
    [
        ([make_gpu(None), make_gpu(0), make_gpu(None), make_gpu(1), SOFTWARE], "3", None),
        ([SOFTWARE], None, None),
        ([], None, None),
        ([make_gpu(None), SOFTWARE], "1", "the CPU"),
        ([make_gpu(None)], None, "its first device"),
    ],
)
def test_rank_1_selects_its_gpu_in_the_list_of_egl(devices, expected, warning, monkeypatch, capsys):
    inherited = {DEVICE_VARIABLE: "9", "LIGHTNING_RL_EGL_DEVICE": "9"}  # the selection of rank 0
    monkeypatch.setattr(os, "environ", inherited | {"CUDA_VISIBLE_DEVICES": "GPU-5b1c,GPU-07fe"})
    monkeypatch.setattr(egl_devices, "list_egl_devices", lambda: devices)
    select_egl_device(1)
    assert os.environ.get(DEVICE_VARIABLE) == expected
    stderr = capsys.readouterr().err
    assert warning in stderr if warning else not stderr


def test_value_of_the_user_is_kept(monkeypatch):
    monkeypatch.setattr(os, "environ", {DEVICE_VARIABLE: "7"})
    monkeypatch.setattr(egl_devices, "list_egl_devices", lambda: [make_gpu(0)])
    select_egl_device(0)
    assert os.environ[DEVICE_VARIABLE] == "7"


def test_probe_lists_a_device_that_renders():
    assert any(device.cuda_index == 0 or SOFTWARE.extensions[0] in device.extensions for device in list_egl_devices())
