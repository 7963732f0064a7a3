"""What `auto` selects on a machine with a GPU, which these tests simulate."""

import pytest
import torch

from lightning_rl.config import resolve_config
from lightning_rl.training.devices import resolve_devices
from lightning_rl.training.gpu_defaults import uses_cuda_graphs_by_default


@pytest.fixture(autouse=True)
def simulate_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))


def resolve_run(**settings):
    return resolve_devices(resolve_config(settings)).run


def test_classic_control_stays_on_the_cpu_unless_it_has_pixels_or_several_devices():
    assert resolve_run(algo="dqn").accelerator == resolve_run(algo="sac", env="Pendulum-v1").accelerator == "cpu"
    for overrides in ({"observation": "pixels"}, {"devices": 2}, {"accelerator": "cuda"}):
        assert resolve_run(algo="dqn", **overrides).accelerator == "cuda"
    assert resolve_run(algo="sac", env="HalfCheetah-v5").accelerator == "cuda"


def test_bf16_is_default_only_for_verified_updates_on_gpus_that_support_it(monkeypatch):
    assert resolve_run(algo="drqv2").precision == "bf16"
    assert resolve_run(algo="drqv2", encoder="resnet18").precision == resolve_run(algo="svea").precision == "float32"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    assert resolve_run(algo="drqv2").precision == "float32"


def test_graphs_are_default_only_for_verified_updates():
    assert uses_cuda_graphs_by_default("issa")
    assert not uses_cuda_graphs_by_default("issa_plus")
