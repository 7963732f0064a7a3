"""Compares prioritized replay, both SVM-RFE admission filters, and random admission at each filter's admission rate.

Each finished run is appended to docs/results/gates.csv and skipped on a restart. docs/generate.py builds the tables.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lightning_rl
from lightning_rl.runtime.process import silence_libraries

RESULTS_PATH = Path(__file__).parents[1] / "docs/results/gates.csv"
RETURN_THRESHOLDS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -110}
SEEDS = range(1, 11)  # settings were tuned on seeds from 1000


def load_or_train(env: str, seed: int, variant: str, **settings: Any) -> dict[str, Any]:
    """Return the CSV row of `env`, `seed` and `variant`. If it is missing, train with `settings` and append it."""
    rows = pd.read_csv(RESULTS_PATH).to_dict("records") if RESULTS_PATH.exists() else []
    for row in rows:
        if (row["env"], row["seed"], row["variant"]) == (env, seed, variant):
            return row
    result = lightning_rl.train(
        env=env, seed=seed, name="gates", save_video=False, log_model=False, progress=False, **settings
    )
    from lightning_rl.tracking.mlflow_client import connect_client  # after `train` has disabled MLflow's telemetry

    client = connect_client()
    metrics = client.get_run(result.run).data.metrics
    validation_returns = [point.value for point in client.get_metric_history(result.run, "eval/return")]
    row = {
        "env": env,
        "seed": seed,
        "variant": variant,
        "return": result.scores["train"]["return"],
        "return_last": result.scores["train"]["return_last"],
        "mean_validation_return": np.mean(validation_returns),
        **result.measures,
        "admission_rate": metrics.get("gate/admission_rate", 1.0),
        "fits": metrics.get("gate/fits", 0),
        "skipped_fits": metrics.get("gate/skipped_fits", 0),
        "gate_seconds": metrics.get("gate/seconds", 0.0),
        "train_seconds": result.train_seconds,
    }
    pd.DataFrame([*rows, row]).round(4).to_csv(RESULTS_PATH, index=False)
    return row


def main() -> None:
    """Train every missing run."""
    silence_libraries()
    for seed in SEEDS:
        for env in RETURN_THRESHOLDS:
            load_or_train(env, seed, "ddqn_per", algo="ddqn_per")
            for gate in ("paper", "td"):
                admission_rate = load_or_train(env, seed, f"gate={gate}", algo="svm_rfe", gate=gate)["admission_rate"]
                if admission_rate < 1:  # a filter that was never fitted admits everything, and needs no control
                    control = {"gate": "random", "gate_admission_probability": admission_rate}
                    load_or_train(env, seed, f"random as {gate}", algo="svm_rfe", **control)


if __name__ == "__main__":
    main()
