"""One update at the published tensor shapes, on a replay buffer of noise. It needs no simulator and no download."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from benchmarks.timing import (
    Comparison,
    call_in_subprocess,
    enable_early_capture,
    list_precisions,
    make_speedup,
    measure_median_seconds,
)
from lightning_rl.data.replay.buffer import ReplayBuffer
from lightning_rl.runtime.process import configure_process

BATCH_SIZE, ACTION_DIM, STATE_DIM, BUFFER_SIZE = 256, 6, 24, 2048
UPDATES_PER_SYNCHRONIZATION = 20


def measure_update_seconds(update: Callable[[], object], device: str) -> float:
    """Return the median seconds of one call of `update`, whose tensors are on `device`."""
    if device == "cpu":
        return measure_median_seconds(update, 7, warmup_count=3)

    def run_updates() -> None:
        for _ in range(UPDATES_PER_SYNCHRONIZATION):
            update()
        torch.cuda.synchronize()

    return measure_median_seconds(run_updates, 7, warmup_count=2) / UPDATES_PER_SYNCHRONIZATION


def fill_replay_buffer(replay_buffer: ReplayBuffer, obs: dict[str, torch.Tensor], actions: torch.Tensor) -> None:
    """Store one unfinished episode of N + 1 observations `obs` and N `actions`, with a reward of 1 at each step."""
    indices, is_done = replay_buffer.add_observations(obs), np.zeros(len(actions), bool)
    replay_buffer.add_transitions(indices[:-1], actions, np.ones(len(actions)), is_done, is_done, indices[1:])


def measure_reference_update_seconds(device: str, tune_allocator: bool) -> float:
    """Return the seconds of one update of the reference DrQ-v2, with our allocator settings if `tune_allocator`.

    It receives a prepared batch, whereas `measure_method_update_seconds` also samples and checks for finite losses.
    """
    from tests.reference_drqv2 import ReferenceDrQV2

    if tune_allocator:
        configure_process()
    agent = ReferenceDrQV2(ACTION_DIM, device=device)
    pixels, next_pixels = torch.randint(256, (2, BATCH_SIZE, 9, 84, 84), dtype=torch.uint8, device=device)
    action = torch.rand(BATCH_SIZE, ACTION_DIM, device=device)
    reward, discount = torch.rand(2, BATCH_SIZE, device=device)
    return measure_update_seconds(lambda: agent.update(pixels, action, reward, discount, next_pixels), device)


def measure_method_update_seconds(algo: str, device: str, precision: str, execution: str = "traced") -> float:
    """Return the seconds of one update of `algo` at `preset=paper`, including sampling."""
    from lightning_rl.config import resolve_config
    from lightning_rl.nn.resnet import ResNetBackbone
    from lightning_rl.spaces import Spaces
    from lightning_rl.training.builder import make_method

    configure_process()
    enable_early_capture()
    settings = {"algo": algo, "preset": "paper", "batch_size": BATCH_SIZE, "accelerator": device}
    # A dm_control task would load OpenGL. The spaces below replace those of Pendulum-v1.
    config = resolve_config(settings | {"env": "Pendulum-v1", "precision": precision, "execution": execution})
    method = make_method(config, Spaces({"pixels": (3, 84, 84), "state": (STATE_DIM,)}, ACTION_DIM)).to(device)
    for module in method.modules():
        if isinstance(module, ResNetBackbone):
            module.has_weights = True  # the duration is the same with random weights
    replay_buffer = method.make_replay(BUFFER_SIZE, np.random.default_rng(0))
    obs = {
        "pixels": torch.randint(256, (BUFFER_SIZE, 3, 84, 84), dtype=torch.uint8, device=device),
        "state": torch.randn(BUFFER_SIZE, STATE_DIM, device=device),
    }
    fill_replay_buffer(replay_buffer, obs, torch.rand(BUFFER_SIZE - 1, ACTION_DIM, device=device))
    return measure_update_seconds(lambda: method.training_step([replay_buffer.sample(BATCH_SIZE)]), device)


def run_benchmarks() -> Iterator[Comparison]:
    """Yield our DrQ-v2 update in each precision, against the reference with and without our allocator settings."""
    tuned_ms = 1000 * call_in_subprocess(measure_reference_update_seconds, "cpu", tune_allocator=True)
    unmodified_ms = 1000 * call_in_subprocess(measure_reference_update_seconds, "cpu", tune_allocator=False)
    for precision in list_precisions():
        targets = ("3", "8") if precision == "bf16" else ("", "")
        workload = f"DrQ-v2 update, {precision}"
        value = 1000 * call_in_subprocess(measure_method_update_seconds, "drqv2", "cpu", precision)
        yield make_speedup(workload, "the reference with our allocator settings", "ms", value, tuned_ms, targets[0])
        yield make_speedup(workload, "the unmodified reference", "ms", value, unmodified_ms, targets[1])
