"""Process-wide configuration: the allocator, threads, telemetry and logging. Entry points call these functions."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameter numbers of glibc's mallopt


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


_STDERR_HANDLER = _StderrHandler()
_previous_thread_counts: list[int] = []  # one for each active `use_torch_threads`


@functools.cache
def configure_process() -> None:
    """Tune the process for training and disable telemetry. Call it before torch and MLflow are imported."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # BufferedMLflowLogger queues failed uploads itself
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    # Idle OpenMP threads busy-wait, which takes CPU time from other processes.
    os.environ.setdefault("GOMP_SPINCOUNT", "500")
    # Imports allocate about a million objects, and each full garbage collection traverses all of them.
    gc.set_threshold(2000, 20, 50)
    if platform.libc_ver()[0] == "glibc":
        # Page faults on newly mapped activations cost more than the arithmetic, so malloc retains freed memory.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def silence_libraries() -> None:
    """Suppress INFO records, and the library banners and warnings that do not apply to reinforcement learning.

    Warnings and errors of the `lightning_rl` logger are written to `sys.stderr` once each, without a prefix.
    """
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    logging.disable(logging.INFO)
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.|torch\.|torchmetrics\.|gymnasium\.|metaworld\.")
    package_logger = logging.getLogger("lightning_rl")
    package_logger.setLevel(logging.WARNING)
    package_logger.addHandler(_STDERR_HANDLER)
    package_logger.propagate = False  # libraries add handlers to the root logger, which would duplicate each record


def disable_nvml_check() -> None:
    """Stop `torch.cuda.is_available` from using NVML if there is no GPU.

    Optimizers call that function at every step. Lightning enables the NVML check, which searches for the shared
    library on each call.
    """
    import torch

    if not torch.cuda.is_available():
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"


@contextlib.contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    """Set torch's intra-op thread count to `thread_count`, and restore the previous count on exit."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    _previous_thread_counts.append(previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(_previous_thread_counts.pop())


def get_core_budget() -> int:
    """Return torch's thread count outside `use_torch_threads`, which a sweep or OMP_NUM_THREADS may have limited."""
    import torch

    return _previous_thread_counts[0] if _previous_thread_counts else torch.get_num_threads()
