"""Detection of CPUs, memory and instruction sets."""

import os

import pytest
import torch

from lightning_rl.runtime.resources import get_cpu_count, get_free_memory, has_fast_bf16, has_native_bf16


def test_free_memory_respects_parent_cgroup_limit(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    for cgroup, limit in (("job", "5000"), ("job/step", "max")):
        (tmp_path / cgroup / "memory.max").write_text(limit)
        (tmp_path / cgroup / "memory.stat").write_text("anon 2000\nfile 9999\n")
    assert get_free_memory(tmp_path / "cgroup", tmp_path) == 3000


def write_files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize("directory", ["memory/job", "memory"])  # a container mounts its own cgroup as the root
def test_free_memory_respects_cgroup_v1_limit(directory, tmp_path):
    files = {"memory.limit_in_bytes": "5000\n", "memory.stat": "rss 1\ntotal_cache 9999\ntotal_rss 2000\n"}
    write_files(tmp_path / directory, files)
    (tmp_path / "cgroup").write_text("9:name=systemd:/\n4:memory:/job\n0::/\n")
    assert get_free_memory(tmp_path / "cgroup", tmp_path) == 3000


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/job/step", {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("2:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "300", "cpu,cpuacct/a/cpu.cfs_period_us": "100"}, 3),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cpu_count_respects_quota(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    write_files(tmp_path, {"cgroup": membership, **files})
    assert get_cpu_count(tmp_path / "cgroup", tmp_path) == expected


def test_cpu_count_respects_affinity_mask(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 4, 9}, raising=False)
    assert get_cpu_count(tmp_path / "cgroup", tmp_path) == 3


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx512_bf16": True, "amx_tile": False}, True),
        ({"avx512_bf16": False, "amx_tile": True}, True),
        ({"avx512_f": True, "avx512_bf16": False, "amx_tile": False}, False),
        ({"neon": True}, False),
    ],
)
def test_native_bf16_requires_avx512_bf16_or_amx(capabilities, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert has_native_bf16() is expected


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True}, False),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_tile": True}, True),
        ({"cpu_name": "AMD EPYC", "avx512_bf16": True}, True),
        ({"cpu_name": "AMD EPYC"}, False),
    ],
)
def test_bf16_is_fast_with_amx_or_on_amd(capabilities, expected, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: capabilities)
    assert has_fast_bf16() is expected
