"""Selection and verification of MuJoCo's OpenGL backend."""

import functools
import os
import subprocess
import sys

from lightning_rl.errors import UsageError
from lightning_rl.runtime.egl_devices import DEVICE_VARIABLE

OPENGL_INSTALL_COMMAND = "sudo apt-get install -y libegl1 libegl-mesa0 libgl1-mesa-dri"

_PROBE_SCRIPT = """
import mujoco
from OpenGL import GL
context = mujoco.GLContext(8, 8)
context.make_current()
print(GL.glGetString(GL.GL_RENDERER).decode())
context.free()
"""

_inherited_renderer: str | None = None


def get_verified_renderer() -> str | None:
    """Return the result of `load_opengl`, or None if it has not succeeded in this process."""
    return load_opengl() if load_opengl.cache_info().currsize else None


def skip_opengl_verification(renderer: str) -> None:
    """Make `load_opengl` return `renderer` at once, in a worker process that inherits its parent's verified backend."""
    global _inherited_renderer
    _inherited_renderer = renderer


@functools.cache
def load_opengl() -> str:
    """Select an OpenGL backend and verify that it works. Call this before importing MuJoCo.

    Returns:
        The driver's `GL_RENDERER` string.

    Raises:
        UsageError: If an OpenGL context cannot be created.
    """
    if _inherited_renderer is not None:
        return _inherited_renderer
    os.environ.setdefault("MUJOCO_GL", "egl" if sys.platform == "linux" else "glfw")
    # For small images, the overhead of Mesa's worker threads exceeds their speedup.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    # A faulty driver can crash the process that loads it, so a subprocess loads it first.
    with subprocess.Popen(
        [sys.executable, "-c", _PROBE_SCRIPT], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as probe:
        # Optimizers import Triton, which crashes if Mesa was loaded before it.
        import torch._dynamo  # noqa: F401

        stdout, stderr = probe.communicate()
    if probe.returncode != 0:
        # The finalizer of a context that was not created prints a second traceback.
        cause = stderr.partition("Exception ignored")[0].strip().rpartition("\n")[2]
        if DEVICE_VARIABLE in cause:
            raise UsageError(f"{cause.partition(': ')[2]} Unset it to use the default device.")
        raise UsageError(
            f"Cannot create an OpenGL context with MUJOCO_GL={os.environ['MUJOCO_GL']}: {cause}\n"
            f"Unset MUJOCO_GL and install the headless OpenGL libraries: {OPENGL_INSTALL_COMMAND}"
        )
    return stdout.strip()
