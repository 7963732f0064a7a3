import pytest

from lightning_rl.sweeps.requirements import ResourceRequirements, compute_worker_count


@pytest.mark.parametrize(
    ("replay_bytes", "thread_count", "uses_gpu", "expected_count"),
    [(0, 1, False, 16), (0, 4, False, 4), (16e9, 1, False, 3), (99e9, 1, False, 1), (0, 1, True, 2)],
)
def test_worker_count_is_limited_by_cores_memory_and_gpus(replay_bytes, thread_count, uses_gpu, expected_count):
    requirements = ResourceRequirements(int(replay_bytes), thread_count, uses_gpu)
    assert compute_worker_count(requirements, cpu_count=16, free_bytes=int(64e9), gpu_count=2) == expected_count
