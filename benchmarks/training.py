"""The throughput of acting and updating together on cartpole_swingup, for the pixel methods."""

import collections
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import lightning_rl
from benchmarks.timing import (
    Comparison,
    call_in_subprocess,
    enable_early_capture,
    list_precisions,
    make_ratio,
    measure_median_seconds,
    measure_peak_gflops,
)

PAPER_SETTINGS = {
    "preset": "paper",
    "warmup_frames": 600,
    "warmup_gradient_steps": 0,
    "buffer_size": 5000,
    "modes": "train",
}


def build_initialized_components(phase_index: int = 0, **settings: Any) -> Any:
    """Return the `TrainingComponents` of `settings`, advanced past the first update of phase `phase_index`."""
    components = lightning_rl.build(**settings)
    enable_early_capture()
    for _ in range(phase_index):
        components.stream.advance_phase()
    while not components.method.updates:
        components.method.training_step(components.stream.collect_iteration())
    return components


def measure_frames_per_second(iteration_count: int, phase_index: int = 0, **settings: Any) -> float:
    """Return the median throughput over `iteration_count` iterations of phase `phase_index`."""
    components = build_initialized_components(phase_index, **settings)
    method, dataset, schedule = components.method, components.stream, components.stream.schedule
    frames = schedule.count_iteration_vector_steps(schedule.phase) * schedule.budget.frames_per_vector_step
    return frames / measure_median_seconds(lambda: method.training_step(dataset.collect_iteration()), iteration_count)


def measure_reference_frames_per_second() -> float:
    """Return the reference DrQ-v2's throughput in its authors' loop: action repeat 2, one update in two agent steps."""
    from tests.reference_drqv2 import ReferenceDrQV2

    agent = ReferenceDrQV2(action_dim=1)  # first, because creating an optimizer after OpenGL is loaded crashes
    os.environ.setdefault("MUJOCO_GL", "egl")
    from dm_control import suite

    env, frames, stacks = suite.load("cartpole", "swingup"), collections.deque(maxlen=3), []
    env.reset()

    def append_observation() -> None:
        frames.extend([env.physics.render(84, 84, 0).transpose(2, 0, 1).copy()] * (1 if frames else 3))
        stacks.append(torch.from_numpy(np.concatenate(frames)))

    def run_iteration() -> None:
        for _ in range(2):
            action = agent.act(stacks[-1][None])[0].numpy()
            for _ in range(2):
                env.step(action)
            append_observation()
        pixels, next_pixels = (torch.stack(random.choices(stacks, k=256)) for _ in range(2))
        agent.update(pixels, torch.rand(256, 1), *torch.rand(2, 256), next_pixels)

    append_observation()
    return 4 / measure_median_seconds(run_iteration, 5, warmup_count=2)


def measure_gflops(repeat_count: int, include_acting: bool, phase_index: int = 0, **settings: Any) -> float:
    """Return the FLOPs of convolutions and matrix products divided by the total time, in GFLOP/s."""
    components = build_initialized_components(phase_index, **settings)
    dataset = components.stream

    def run_two_iterations() -> None:  # some losses are computed only in every second update
        for _ in range(2):
            if include_acting:
                batches = dataset.collect_iteration()
            else:
                batches = [dataset.collector.replay_buffer.sample(dataset.schedule.phase.batch_size)]
            components.method.training_step(batches)

    with FlopCounterMode(display=False) as counter:
        run_two_iterations()
    return 1e-9 * counter.get_total_flops() / measure_median_seconds(run_two_iterations, repeat_count)


def measure_issa_frames_per_second(iteration_count: int, **settings: Any) -> float:
    """Return the harmonic mean of the throughputs of ISSA's two phases, which have equal frame counts."""
    return 2 / sum(
        1 / call_in_subprocess(measure_frames_per_second, iteration_count, phase_index, algo="issa", **settings)
        for phase_index in range(2)
    )


def run_benchmarks() -> Iterator[Comparison]:
    """Yield each method's throughput in each precision, then ISSA's default against its `paper` preset."""
    reference_throughput = call_in_subprocess(measure_reference_frames_per_second)
    for precision in list_precisions():
        settings = PAPER_SETTINGS | {"precision": precision}
        value = call_in_subprocess(measure_frames_per_second, 7, algo="drqv2", execution="traced", **settings)
        workload, baseline = f"`drqv2 preset=paper`, {precision}", "the reference with `physics.render`"
        yield make_ratio(
            workload, baseline, "frames/s", value, reference_throughput, "6" if precision == "bf16" else ""
        )

        baseline, peak_gflops = "peak matmul throughput", call_in_subprocess(measure_peak_gflops, precision)
        for algo in ("svea", "soda", "pad"):
            value = call_in_subprocess(measure_gflops, 3, include_acting=True, algo=algo, **settings)
            yield make_ratio(f"`{algo} preset=paper`, {precision}", baseline, "GFLOP/s", value, peak_gflops, "0.5")
        settings = {"algo": "issa_plus", "precision": precision, "modes": "train"}
        value = call_in_subprocess(measure_gflops, 50, include_acting=False, phase_index=1, **settings)
        workload = f"`issa_plus` student update, {precision}, eager"
        yield make_ratio(workload, baseline, "GFLOP/s", value, peak_gflops, "0.4" if precision == "bf16" else "")

    # A default run is traced, but `build` resolves `auto` to `eager`.
    default_throughput = measure_issa_frames_per_second(40, warmup_frames=96, modes="train", execution="traced")
    paper_throughput = measure_issa_frames_per_second(1, **PAPER_SETTINGS)
    baseline = "`preset=paper`, eager, a different workload"
    yield make_ratio("`issa` by default", baseline, "frames/s", default_throughput, paper_throughput)
