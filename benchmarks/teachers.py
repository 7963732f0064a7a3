"""Trains the default teacher of `issa` from the state alone, on one core, and evaluates it.

ISSA+'s first phase trains the same teacher without rendering, so it is run with ISSA's settings for the task.
Each finished run is appended to docs/results/teachers.csv and skipped on a restart. docs/generate.py builds the table.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import Trainer

import lightning_rl
from lightning_rl.callbacks.base import IterationCallback, MetricHistory
from lightning_rl.config import resolve_config
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds
from lightning_rl.runtime.process import configure_process, silence_libraries

RESULTS_PATH = Path(__file__).parents[1] / "docs/results/teachers.csv"
TEST_EPISODE_COUNT = 10
FRAMES_BY_ENV = {
    "cartpole_swingup": 150_000,
    "walker_walk": 150_000,
    "ball_in_cup_catch": 150_000,
    "finger_spin": 150_000,
    "drawer_open": 150_000,
    "cheetah_run": 250_000,
    "walker_run": 250_000,
}
SEEDS = range(31, 34)  # not used for tuning
DRAWER_SEEDS = range(31, 41)  # this task's teacher either succeeds or fails, so it needs more
COPIED_SETTINGS = (
    *("action_repeat", "num_envs", "overlap_collection", "short_episode_frames", "buffer_size", "batch_size"),
    *("update_every", "gradient_steps", "discount", "n_step", "reward_scale"),
    *("initial_stddev", "final_stddev", "stddev_clip"),
    *("teacher_learner", "teacher_hidden_dim", "teacher_lr", "teacher_tau", "teacher_state_noise_std"),
)


class StopAfterPhase(IterationCallback):
    """Stops training at the end of the first phase."""

    def on_iteration_end(self, trainer: Trainer, history: MetricHistory) -> None:
        trainer.should_stop = self.schedule.is_phase_finished


def make_settings(env: str, frames: int) -> dict[str, Any]:
    """Return the settings of an `issa_plus` run whose first phase trains ISSA's teacher on `env` for `frames`."""
    issa = resolve_config({"algo": "issa", "env": env}).to_dict()
    fraction = issa["transfer_fraction"]
    return {name: issa[name] for name in COPIED_SETTINGS} | {
        "algo": "issa_plus",
        "env": env,
        "frames": round(frames / fraction),
        "teacher_fraction": fraction,
        "warmup_fraction": issa["warmup_fraction"],
        "stddev_decay_fraction": issa["stddev_decay_fraction"] / fraction,
        "modes": ["train"],
        "accelerator": "cpu",
        "execution": "traced",
        "threads": 1,
        "num_workers": 0,
    }


def measure_teacher(**settings: Any) -> dict[str, Any]:
    """Train the teacher of a run with `settings`, and return its CSV row."""
    with closing(lightning_rl.build(**settings)) as components:
        method, stream, run = components.method, components.stream, components.config.run
        trainer = Trainer(callbacks=[StopAfterPhase(method, stream)], max_epochs=1, accelerator="cpu", barebones=True)
        start_seconds = time.process_time()
        trainer.fit(method, stream)
        train_seconds = time.process_time() - start_seconds
        seeds = make_episode_seeds(run.seed, SeedPurpose.TEST, TEST_EPISODE_COUNT)
        means = components.evaluators["train"].evaluate(method.get_teacher_policy(), seeds).compute_means()
    return {
        "env": run.env,
        "seed": run.seed,
        "frames": stream.frames,
        "action_repeat": settings["action_repeat"],
        "return": means["return"],
        "success": means.get("success"),
        "train_seconds": train_seconds,
    }


def has_row(env: str, seed: int) -> bool:
    """Return whether the CSV file has the run of `env` and `seed`."""
    return RESULTS_PATH.exists() and (env, seed) in pd.read_csv(RESULTS_PATH, index_col=["env", "seed"]).index


def main() -> None:
    """Train every missing run of the tasks on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=FRAMES_BY_ENV, default=FRAMES_BY_ENV)
    parser.add_argument("--seeds", nargs="+", type=int)
    arguments = parser.parse_args()
    configure_process()
    silence_libraries()
    for env in arguments.envs:
        for seed in arguments.seeds or (DRAWER_SEEDS if env == "drawer_open" else SEEDS):
            if not has_row(env, seed):
                row = pd.DataFrame([measure_teacher(**make_settings(env, FRAMES_BY_ENV[env]), seed=seed)]).round(2)
                row.to_csv(RESULTS_PATH, mode="a", header=not RESULTS_PATH.exists(), index=False)
                print(row.to_string(index=False))


if __name__ == "__main__":
    main()
