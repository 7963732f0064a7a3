"""Select the EGL device that renders on a rank's GPU.

EGL lists the devices of every driver, in its own order and regardless of CUDA_VISIBLE_DEVICES.
"""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
_SELECTION_VARIABLE = "LIGHTNING_RL_EGL_DEVICE"  # lets a child rank distinguish an inherited value from the user's


class EGLDevice(NamedTuple):
    """An EGL device's extensions, and its index among the visible CUDA devices, or None if it is not one of them."""

    extensions: list[str]
    cuda_index: int | None


def list_egl_devices() -> list[EGLDevice]:
    """Return the EGL devices in order. Without a working EGL there are none, which `load_opengl` reports."""
    probe = subprocess.run([sys.executable, "-I", "-S", Path(__file__).with_name("egl_probe.py")], capture_output=True)
    return [] if probe.returncode else [EGLDevice(**fields) for fields in json.loads(probe.stdout.splitlines()[-1])]


def select_egl_device(cuda_index: int) -> None:
    """Set MUJOCO_EGL_DEVICE_ID to the CUDA device `cuda_index`, unless the user has set it.

    If EGL lists other GPUs but not that one, as for a MIG instance, Mesa's software renderer is selected with a
    warning. If there is no such device either, the variable is unset, and MuJoCo uses the first device that works.
    """
    if os.environ.get(DEVICE_VARIABLE) not in (None, os.environ.get(_SELECTION_VARIABLE)):
        return
    devices = list_egl_devices()
    indices = [index for index, device in enumerate(devices) if device.cuda_index == cuda_index]
    if not indices and any("EGL_NV_device_cuda" in device.extensions for device in devices):
        indices = [index for index, device in enumerate(devices) if "EGL_MESA_device_software" in device.extensions]
        logger.warning(
            "EGL has no device for cuda:%d, so images are rendered on %s. Set %s to select a device.",
            cuda_index,
            "the CPU" if indices else "its first device",
            DEVICE_VARIABLE,
        )
    if indices:
        os.environ[DEVICE_VARIABLE] = os.environ[_SELECTION_VARIABLE] = str(indices[0])
    else:
        os.environ.pop(DEVICE_VARIABLE, None)
