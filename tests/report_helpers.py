"""Synthetic MLflow runs for the tests of `lightning_rl.reports`."""

from mlflow.entities import Metric, Param, RunTag

from lightning_rl.storage.migration.settings import CONFIG_VERSION, CONFIG_VERSION_PARAM
from lightning_rl.tracking.mlflow_client import connect_client, create_run

FINAL_FRAMES = 100


def log_run(
    seed,
    scores,
    algo="ddqn",
    env="CartPole-v1",
    name="study",
    *,
    status="FINISHED",
    tags=None,
    history=None,
    is_format_1=False,
    **settings,
):
    """Log a run as training does. Requires the `workdir` fixture.

    `scores` is the return in mode train, or maps each mode to a return or to a dict of metrics.
    `history` maps a metric name to its values by frame count.
    """
    client = connect_client()
    params = {"algo": algo, "env": env, "seed": seed, "frames": FINAL_FRAMES, "name": name, **settings}
    if not is_format_1:
        params[CONFIG_VERSION_PARAM] = CONFIG_VERSION
    final_metrics = {"run/train_seconds": 4.0}
    for mode, score in (scores if isinstance(scores, dict) else {"train": scores}).items():
        values = {"episodes": 10} | (score if isinstance(score, dict) else {"return": score})
        final_metrics |= {f"score/{mode}/{key}": value for key, value in values.items()}
    final_frames = int((params | (tags or {}))["frames"])  # the tag is the budget after an extension
    metrics = (history or {}) | {key: {final_frames: value} for key, value in final_metrics.items()}
    run_id = create_run(client, name, "run")
    client.log_batch(
        run_id,
        [Metric(key, value, 0, frames) for key, points in metrics.items() for frames, value in points.items()],
        [Param(key, str(value)) for key, value in params.items()],
        [RunTag(key, value) for key, value in (tags or {}).items()],
    )
    client.set_terminated(run_id, status)


def get_cell_texts(table):
    return [[cell.text for cell in row] for row in table.rows]
