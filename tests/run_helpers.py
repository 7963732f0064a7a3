"""Start, resume and inspect short tracked runs."""

from collections import Counter

import pytest
from helpers import make_debug_config

import lightning_rl
from lightning_rl.errors import SignalInterrupt
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.tracking.mlflow_client import connect_client


def train_debug_run(algo, **overrides):
    return lightning_rl.train(**make_debug_config(algo, **overrides), progress=False)


def resume_silently(run="latest", **overrides):
    return lightning_rl.resume(run, progress=False, **overrides)


def get_mlflow_run(run_id):
    return connect_client().get_run(run_id)


def count_logged_steps(run_id):
    """Return the number of points in MLflow for each (metric name, step)."""
    client = connect_client()
    names = client.get_run(run_id).data.metrics
    return Counter((name, point.step) for name in names for point in client.get_metric_history(run_id, name))


def assert_interrupted(function, *args, **kwargs):
    with pytest.raises(SignalInterrupt):
        function(*args, **kwargs)


def list_latest_files(pattern):
    return list(find_run_directory("latest").path.glob(pattern))


def get_checkpoint_frames(run="latest"):
    return lightning_rl.load(run).checkpoint.summary.frames
