"""Training with worker processes against training without them."""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.timing import Comparison, call_in_subprocess, make_ratio

STEP_SECONDS = 0.005
SLOW_ENV_SETTINGS = {"algo": "dqn", "env": "Slow-v0", "frames": 6400}
PIXEL_SETTINGS = {"algo": "issa", "env": "cartpole_swingup", "frames": 12_000, "episode_frames": 300, "threads": 1}


class SlowEnv(gymnasium.Env):
    """Each step takes `STEP_SECONDS` of CPU time."""

    observation_space = spaces.Box(-1, 1, (4,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return np.zeros(4, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        end_time = time.thread_time() + STEP_SECONDS
        while time.thread_time() < end_time:
            pass
        return self.np_random.uniform(-1, 1, 4).astype(np.float32), float(action), False, False, {}


gymnasium.register("Slow-v0", SlowEnv, max_episode_steps=50)


def measure_frames_per_second(**settings: Any) -> float:
    """Return the frames per second of a run with `settings`, excluding its start and its test episodes."""
    import lightning_rl  # not at the top, because workers import this module
    from benchmarks.overhead import MINIMAL_EVALUATION

    result = lightning_rl.train(**settings, **MINIMAL_EVALUATION, save_video=False, log_model=False, progress=False)
    return result.frames / result.train_seconds


def run_benchmarks() -> Iterator[Comparison]:
    """Yield the speedup from workers, for a slow environment and for rendering that overlaps with updates."""
    for workload, settings, worker_count, target in (
        ("`dqn` with 5 ms steps and two workers", SLOW_ENV_SETTINGS, 2, "1.7"),
        ("`issa` with one thread and one worker", PIXEL_SETTINGS, 1, ""),
    ):
        value, baseline_value = (
            call_in_subprocess(measure_frames_per_second, **settings, num_workers=count) for count in (worker_count, 0)
        )
        yield make_ratio(workload, "no workers", "frames/s", value, baseline_value, target)
