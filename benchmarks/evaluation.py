"""The `eval` command on a pixel policy, against a plain loop over dm_control's `physics.render`."""

import collections
import os
from collections.abc import Iterator

import numpy as np

from benchmarks.libraries import train_silently
from benchmarks.sizes import Workload
from benchmarks.timing import Comparison, call_in_subprocess, make_speedup, measure_seconds, run_json_command

DOMAIN, TASK, ACTION_REPEAT, IMAGE_SIZE = "cartpole", "swingup", 8, 84
# An episode's duration does not depend on the weights, so this run is as short as possible. On two cores, the methods
# with `overlap_collection` have one thread by default.
TRAINING_SETTINGS = {
    **{"algo": "drqv2", "env": f"{DOMAIN}_{TASK}", "action_repeat": ACTION_REPEAT, "frames": 320, "warmup_frames": 256},
    **{"modes": "train", "threads": 1},
}


def measure_plain_episode_seconds(episode_count: int) -> float:
    """Return the mean seconds of `episode_count` episodes of the latest run's policy, excluding all startup costs."""
    import lightning_rl

    trained = lightning_rl.load("latest")  # first, because creating an optimizer after OpenGL is loaded crashes
    os.environ.setdefault("MUJOCO_GL", "egl")
    from dm_control import suite

    env = suite.load(DOMAIN, TASK)

    def render_frame() -> np.ndarray:
        return env.physics.render(IMAGE_SIZE, IMAGE_SIZE, 0).transpose(2, 0, 1)

    def run_episode() -> None:
        time_step, frames = env.reset(), collections.deque([render_frame()] * 3, maxlen=3)
        while not time_step.last():
            action = trained.act(np.concatenate(frames))
            for _ in range(ACTION_REPEAT):
                time_step = env.step(action)
            frames.append(render_frame())

    render_frame()  # compiles the shaders
    return sum(measure_seconds(run_episode) for _ in range(episode_count)) / episode_count


def run_benchmarks(workload: Workload) -> Iterator[Comparison]:
    """Yield the whole `eval` process, including its imports, against the loop alone, for the episodes of `workload`."""
    call_in_subprocess(train_silently, **TRAINING_SETTINGS)
    value = measure_seconds(lambda: run_json_command("eval", "latest", episodes=workload.episode_count))
    baseline_value = workload.episode_count * call_in_subprocess(
        measure_plain_episode_seconds, workload.baseline_episode_count
    )
    baseline = "a loop over `physics.render`"
    if workload.baseline_episode_count != workload.episode_count:
        baseline += f", extrapolated from {workload.baseline_episode_count}"
    label = f"`eval` of a pixel policy, {workload.episode_count} episodes of {DOMAIN}_{TASK}"
    yield make_speedup(label, baseline, "s", value, baseline_value, "10")
