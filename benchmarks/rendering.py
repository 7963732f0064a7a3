"""The time to render one 84 px frame with Mesa's software renderer, and to reset the scene for each episode."""

import os
import statistics
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import (
    Comparison,
    call_in_subprocess,
    make_ratio,
    make_speedup,
    measure_median_seconds,
    measure_seconds,
)
from lightning_rl.envs import EnvConfig, make_action_repeat_env

TASKS_BY_DOMAIN = {"walker": "walk", "cartpole": "swingup", "finger": "spin", "ball_in_cup": "catch"}
IMAGE_SIZE = 84


def measure_render_ms(env_name: str) -> tuple[float, np.ndarray]:
    """Return the milliseconds to render the first frame of `env_name`, and that frame as uint8 [H, W, 3]."""
    env = make_action_repeat_env(EnvConfig(env_name))
    env.reset(0)
    milliseconds = 1000 * measure_median_seconds(lambda: env.observe(["pixels"]), 200)
    return milliseconds, env.observe(["pixels"])["pixels"].transpose(1, 2, 0)


def measure_dm_control_render_ms(domain: str, task: str) -> tuple[float, np.ndarray]:
    """Return the milliseconds of dm_control's `physics.render` on the first frame, and that frame."""
    os.environ.setdefault("MUJOCO_GL", "egl")
    from dm_control import suite

    env = suite.load(domain, task, task_kwargs={"random": 0})
    env.reset()
    milliseconds = 1000 * measure_median_seconds(lambda: env.physics.render(IMAGE_SIZE, IMAGE_SIZE, 0), 60)
    return milliseconds, env.physics.render(IMAGE_SIZE, IMAGE_SIZE, 0)


def measure_metaworld_render_ms() -> float:
    """Return the milliseconds of Meta-World's `render` on the drawer task."""
    os.environ.setdefault("MUJOCO_GL", "egl")
    import metaworld

    benchmark = metaworld.MT1("drawer-open-v3", seed=0)
    env = benchmark.train_classes["drawer-open-v3"](
        render_mode="rgb_array", camera_name="topview", width=IMAGE_SIZE, height=IMAGE_SIZE
    )
    env.set_task(benchmark.train_tasks[0])
    env.reset()
    with env:
        return 1000 * measure_median_seconds(env.render, 20)


def measure_scene_reset_ms(mode: str) -> tuple[float, float]:
    """Return the milliseconds of a reset in `mode`, and of a full episode including the reset.

    It uses cartpole at an action repeat of 8, which has the shortest episodes.
    """
    env = make_action_repeat_env(EnvConfig("cartpole_swingup", mode, 8))

    def start_episode(episode_index: int) -> None:
        env.reset(episode_index, episode_index)
        env.observe(["pixels"])

    def finish_episode() -> None:
        while not env.step(np.zeros(1)).truncated:
            env.observe(["pixels"])

    start_episode(0)  # excludes shader compilation, which happens once in a process
    durations = [
        (measure_seconds(lambda index=index: start_episode(index)), measure_seconds(finish_episode))
        for index in range(5)
    ]
    reset_ms, steps_ms = 1000 * np.mean(durations, 0)
    return reset_ms, reset_ms + steps_ms


def run_benchmarks() -> Iterator[Comparison]:
    """Yield the rendering speedups for dm_control and the drawer, then the relative cost of a scene reset."""
    durations = []
    for domain, task in TASKS_BY_DOMAIN.items():
        value, frame = call_in_subprocess(measure_render_ms, f"{domain}_{task}")
        baseline_value, reference_frame = call_in_subprocess(measure_dm_control_render_ms, domain, task)
        pixel_error = np.abs(frame.astype(float) - reference_frame).mean()
        durations.append((value, baseline_value))
        workload = f"`{domain}` frame, mean pixel error {pixel_error:.2f} of 255"
        yield make_speedup(workload, "`physics.render`", "ms", value, baseline_value)
    value, baseline_value = map(statistics.geometric_mean, zip(*durations, strict=True))
    yield make_speedup("Geometric mean of the four domains", "`physics.render`", "ms", value, baseline_value, "6")
    value, _ = call_in_subprocess(measure_render_ms, "drawer_open")
    baseline_value = call_in_subprocess(measure_metaworld_render_ms)
    workload = "Drawer frame, without shadows as in DrawerWorld"
    yield make_speedup(workload, "Meta-World's `render`", "ms", value, baseline_value, "8")
    for mode in ("color_hard", "video_synthetic"):
        reset_ms, episode_ms = call_in_subprocess(measure_scene_reset_ms, mode)
        yield make_ratio(f"Scene reset in `{mode}`", "one full episode", "ms", reset_ms, episode_ms)
