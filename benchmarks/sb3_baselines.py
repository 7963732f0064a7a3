"""Stable-Baselines3 and SBX: DQN with the tuned hyperparameters of rl-baselines3-zoo, and SAC with its defaults."""

import importlib
import time
from typing import Any

_HYPERPARAMETER_NAMES = (
    "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval", "train_freq",
    "gradient_steps", "exploration_fraction", "exploration_final_eps",
)  # fmt: skip
_HYPERPARAMETER_VALUES = {
    "CartPole-v1": (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1),
    "MountainCar-v0": (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
}
_TOTAL_TIMESTEPS = {"CartPole-v1": 50_000, "Acrobot-v1": 100_000, "MountainCar-v0": 120_000}


def _make_model(library: str, algo: str, env: str, seed: int) -> Any:
    if algo == "sac":
        return importlib.import_module(library).SAC("MlpPolicy", env, seed=seed, device="cpu")
    hyperparameters = dict(zip(_HYPERPARAMETER_NAMES, _HYPERPARAMETER_VALUES[env], strict=True))
    return importlib.import_module(library).DQN(
        "MlpPolicy", env, seed=seed, device="cpu", policy_kwargs={"net_arch": [256, 256]}, **hyperparameters
    )


def train_baseline(library: str, algo: str, env: str, step_count: int) -> dict[str, float]:
    """Train `algo` ("dqn" or "sac") of `library` for `step_count` steps. Return `train_seconds` and `updates`."""
    model = _make_model(library, algo, env, seed=1)
    start_time = time.perf_counter()
    model.learn(step_count)
    return {"train_seconds": time.perf_counter() - start_time, "updates": model._n_updates}


def train_baseline_to_threshold(env: str, return_threshold: float, seed: int) -> float:
    """Train Stable-Baselines3's DQN, with our default validation schedule, until it reaches `return_threshold`.

    Returns:
        The mean return of 100 test episodes.
    """
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, step_count = _make_model("stable_baselines3", "dqn", env, seed), _TOTAL_TIMESTEPS[env]
    early_stopping = StopTrainingOnRewardThreshold(return_threshold)
    validation_env = make_vec_env(env, 20, seed=10**6 * seed)
    callback = EvalCallback(validation_env, early_stopping, n_eval_episodes=20, eval_freq=step_count // 25, verbose=0)
    model.learn(step_count, callback)
    mean_return, _ = evaluate_policy(model, make_vec_env(env, 100, seed=10**6 * seed + 20), 100)
    return float(mean_return)
