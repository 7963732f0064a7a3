"""The CPUs, memory and instruction sets that are available to this process."""

import contextlib
import os
from pathlib import Path

_CGROUP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file with the limit, and the entry of memory.stat that excludes the page cache, in cgroup v2 and v1.
_MEMORY_LIMIT_NAMES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))
# The files that contain the quota and the period, in cgroup v2 and v1.
_CPU_QUOTA_FILENAMES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def get_cpu_count(cgroup_file: Path = _CGROUP_FILE, cgroup_root: Path = _CGROUP_ROOT) -> int:
    """Return the number of logical CPUs in this process's affinity mask, or its CPU quota if that is lower.

    A fractional quota is rounded down, to at least 1: throttling one thread stalls all threads of an operation.

    Args:
        cgroup_file: The file that names this process's cgroups.
        cgroup_root: The mount point of the cgroup hierarchies.
    """
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for directory in _list_cgroup_directories("cpu", cgroup_file, cgroup_root):
        for filenames in _CPU_QUOTA_FILENAMES:
            with contextlib.suppress(OSError, ValueError):  # the file does not exist, or the quota is "max"
                quota, period = map(int, " ".join((directory / name).read_text() for name in filenames).split())
                if quota > 0:  # cgroup v1 has -1 for no quota
                    cpu_count = min(cpu_count, max(1, quota // period))
    return cpu_count


def get_free_memory(cgroup_file: Path = _CGROUP_FILE, cgroup_root: Path = _CGROUP_ROOT) -> int:
    """Return the bytes that this process can still allocate, within the limit of its container or SLURM job.

    Args:
        cgroup_file: The file that names this process's cgroups.
        cgroup_root: The mount point of the cgroup hierarchies.
    """
    import psutil

    free_bytes = psutil.virtual_memory().available
    for directory in _list_cgroup_directories("memory", cgroup_file, cgroup_root):
        for limit_filename, usage_key in _MEMORY_LIMIT_NAMES:
            with contextlib.suppress(OSError, ValueError, KeyError):  # the file does not exist, or the limit is "max"
                usage = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
                free_bytes = min(free_bytes, int((directory / limit_filename).read_text()) - int(usage[usage_key]))
    return free_bytes


def _list_cgroup_directories(controller: str, cgroup_file: Path, cgroup_root: Path) -> list[Path]:
    """List this process's cgroups for `controller`, with their ancestors: a container mounts its own as the root."""
    directories = [cgroup_root]
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # cgroup v2 has one unnamed hierarchy
            cgroup = Path(path.lstrip("/"))
            mounts = {controllers, controller} if controllers else {""}
            directories += [cgroup_root / mount / name for mount in mounts for name in (cgroup, *cgroup.parents)]
    return directories


def has_fast_bf16() -> bool:
    """Return whether training is faster in bfloat16 than in float32: with AMX, or with AVX-512 BF16 on an AMD CPU.

    Intel CPUs with AVX-512 BF16 but without AMX have the instructions, yet train about 28% slower with them.
    """
    import torch

    capabilities = torch.cpu.get_capabilities()
    is_amd = "AMD" in capabilities.get("cpu_name", "")
    return bool(capabilities.get("amx_tile") or (capabilities.get("avx512_bf16") and is_amd))


def has_native_bf16() -> bool:
    """Return whether the CPU has x86 bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    import torch

    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_tile"))
