"""Estimate a run's duration by timing a few iterations of each phase."""

import contextlib
import dataclasses
import operator
import time

import numpy as np
import torch

from lightning_rl.data.dataset import EnvironmentDataset
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.methods.base import Method
from lightning_rl.training.builder import TrainingComponents, make_method
from lightning_rl.training.teachers import add_controller, attach_stored_teacher

# For each phase: the minimum and maximum number of timed iterations, and the time after which timing stops.
TIMED_ITERATION_RANGE = (3, 30)
TIME_LIMIT_SECONDS = 0.5
TIMING_BUFFER_SIZE = 2000


def estimate_iteration_seconds(components: TrainingComponents, device: torch.device) -> list[float]:
    """Train a temporary copy of the method to measure its speed.

    It has temporary environments, so the training environments, the weights, the schedule and torch's RNG state are
    unchanged. The gain from `overlap_collection` is not included.

    Args:
        components: The run to estimate.
        device: The training device.

    Returns:
        For each phase, the duration of one iteration, including the amortized time of validation and testing.
    """
    budget = dataclasses.replace(
        components.stream.schedule.budget, warmup_frames=0, warmup_gradient_steps=0, buffer_size=TIMING_BUFFER_SIZE
    )
    run = components.config.run
    env_config = add_controller(run.make_env_config(), components.config)
    with (
        contextlib.closing(VectorEnv(env_config, run.rank_env_count, components.pool)) as envs,
        torch.random.fork_rng([device] if device.type == "cuda" else []),
    ):
        evaluation_ratio = _compute_evaluation_ratio(components, envs)
        method = make_method(components.config, components.method.spaces).to(device)
        method.load_state_dict(components.method.state_dict(), strict=False)  # includes the pretrained weights
        method.teacher_snapshot = components.method.teacher_snapshot
        attach_stored_teacher(method, envs)
        dataset = EnvironmentDataset(method, envs, budget, np.random.default_rng(0))
        iteration_seconds = []
        for phase_index in range(len(method.phases)):
            if phase_index > 0:
                dataset.advance_phase()
            collection_seconds, update_seconds = _time_iterations(method, dataset)
            iteration_seconds.append(collection_seconds * (1 + evaluation_ratio) + update_seconds)
    return iteration_seconds


def _compute_evaluation_ratio(components: TrainingComponents, envs: VectorEnv) -> float:
    """Return the number of agent steps in validation and testing for each agent step in training."""
    run, schedule = components.config.run, components.stream.schedule
    episode_count = run.validations * run.validation_episodes * (1 + len(run.validation_modes))
    episode_count += run.episodes * len(run.modes)
    episode_frames = run.episode_frames or envs.query_instance(
        0, operator.attrgetter("simulator.typical_episode_frames")
    )
    return episode_count * episode_frames / run.action_repeat / (schedule.phase_ends[-1] * schedule.env_count)


def _time_iterations(method: Method, dataset: EnvironmentDataset) -> tuple[float, float]:
    """Return the median seconds that one iteration of the current phase spends in collection and in updates."""
    min_count, max_count = TIMED_ITERATION_RANGE
    timings: list[tuple[float, float]] = []
    while not dataset.schedule.is_phase_finished and len(timings) < max_count:
        start_time = time.perf_counter()
        batches = dataset.collect_iteration()
        update_start_time = time.perf_counter()
        method.training_step(batches)
        timings.append((update_start_time - start_time, time.perf_counter() - update_start_time))
        if len(timings) >= min_count and np.sum(timings[1:]) > TIME_LIMIT_SECONDS:
            break
    # The first half is discarded, because it includes initialization and tracing.
    collection_seconds, update_seconds = np.median(timings[len(timings) // 2 :], axis=0)
    return collection_seconds, update_seconds
