"""A script that prints the EGL devices as JSON. A faulty driver can crash it, so it is never imported."""

import ctypes
import json
from typing import Any

_MAX_DEVICE_COUNT = 256
_EGL_EXTENSIONS, _EGL_CUDA_DEVICE_NV = 0x3055, 0x323A


def list_devices() -> list[dict[str, Any]]:
    """Return the fields of `egl_devices.EGLDevice` for each device, in EGL's order."""
    library = ctypes.CDLL("libEGL.so.1")
    library.eglGetProcAddress.restype = ctypes.c_void_p

    def load_function(name: bytes, *types: Any) -> Any:
        return ctypes.CFUNCTYPE(*types)(library.eglGetProcAddress(name))

    pointer, integer = ctypes.c_void_p, ctypes.c_int
    query_devices = load_function(b"eglQueryDevicesEXT", integer, integer, pointer, pointer)
    query_string = load_function(b"eglQueryDeviceStringEXT", ctypes.c_char_p, pointer, integer)
    query_attribute = load_function(b"eglQueryDeviceAttribEXT", integer, pointer, integer, pointer)
    handles, device_count, devices = (pointer * _MAX_DEVICE_COUNT)(), integer(), []
    query_devices(_MAX_DEVICE_COUNT, handles, ctypes.byref(device_count))
    for handle in handles[: device_count.value]:
        extensions, cuda_index = (query_string(handle, _EGL_EXTENSIONS) or b"").decode().split(), ctypes.c_ssize_t()
        is_visible = "EGL_NV_device_cuda" in extensions and query_attribute(
            handle, _EGL_CUDA_DEVICE_NV, ctypes.byref(cuda_index)
        )
        devices.append({"extensions": extensions, "cuda_index": cuda_index.value if is_visible else None})
    return devices


if __name__ == "__main__":
    print(json.dumps(list_devices()))
