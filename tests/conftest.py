import contextlib
import copy
import importlib
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
from absl import logging as absl_logging
from hypothesis import settings
from sqlalchemy import Engine, event

from lightning_rl.runtime.process import configure_process, silence_libraries

os.environ["OMP_NUM_THREADS"] = "1"  # each test worker has one core
# Subprocesses import `toy_envs`, and this checkout of the package.
os.environ["PYTHONPATH"] = os.pathsep.join(str(directory) for directory in list(Path(__file__).parents)[:2])
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # otherwise each subprocess compiles the package again
configure_process()
silence_libraries()
# dm_control logs through absl, whose handler closes its stream when a library (submitit) configures logging.
# That stream would be pytest's capture file, and every later test of the worker would fail.
absl_logging.get_absl_handler().python_handler.setStream(sys.__stderr__)

# pytest's log capture would enable torch's structured trace, which slows down each export.
logging.getLogger("torch.__trace").disabled = True

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


_connected_engines = set()
event.listen(Engine, "engine_connect", lambda connection: _connected_engines.add(connection.engine))


@contextlib.contextmanager
def enter_workdir(tmp_path_factory, database_path, archive_directory):
    """Enter a new working directory, and move it into `archive_directory` on exit.

    Its path is always the same, because MLflow compiles its SQL statements again for each new database path.
    """
    path = tmp_path_factory.getbasetemp() / "workdir"
    (path / "mlruns").mkdir(parents=True)
    shutil.copy(database_path, path / "mlruns")
    importlib.invalidate_caches()
    try:
        with contextlib.chdir(path):
            yield path
    finally:
        while _connected_engines:
            _connected_engines.pop().dispose()  # a pooled connection would keep using the moved database
        shutil.move(path, archive_directory)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as `slow` each case whose `algo` parameter is listed in its `slow_for` marker."""
    for item in items:
        if any(item.callspec.params["algo"] in marker.args for marker in item.iter_markers("slow_for")):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    from helpers import reduce_per_run_overhead

    reduce_per_run_overhead()


@pytest.fixture(autouse=True)
def isolate_global_state(monkeypatch):
    """Reset the torch seed and `sys.path`, because the assignment of tests to workers is not deterministic."""
    import torch

    torch.manual_seed(0)
    monkeypatch.setattr(sys, "path", list(sys.path))  # commands add their working directory


@pytest.fixture(autouse=True)
def reuse_compiled_models():
    if "mujoco" in sys.modules:  # importing it here would precede the package's choice of an OpenGL backend
        from helpers import cache_mujoco_models

        cache_mujoco_models()


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def workdir(tmp_path, tmp_path_factory, empty_database, monkeypatch):
    """An empty working directory, with an initialized MLflow database, which is slow to create."""
    with enter_workdir(tmp_path_factory, empty_database, tmp_path) as path:
        yield path
        monkeypatch.undo()  # a test can have patched the file system's functions, or changed the directory


@pytest.fixture(scope="session")
def archived_run(tmp_path_factory, empty_database):
    from run_helpers import train_debug_run

    archive_directory = tmp_path_factory.mktemp("archived_run")
    with enter_workdir(tmp_path_factory, empty_database, archive_directory):
        return train_debug_run("dqn"), archive_directory / "workdir"


@pytest.fixture
def finished_run(archived_run, workdir):
    """The result of `train_debug_run("dqn")`, with a copy of its files in `workdir`. It is trained only once."""
    result, directory = archived_run
    shutil.copytree(directory, workdir, dirs_exist_ok=True)
    return copy.deepcopy(result)


@pytest.fixture
def cli(workdir, capsys, monkeypatch):
    """Runs a command in this process. Returns its exit status, standard output and standard error."""
    import signal

    from lightning_rl.cli import main

    monkeypatch.setattr("lightning_rl.training.time_estimate.TIMED_ITERATION_RANGE", (1, 1))

    def run_command(*arguments):
        handler = signal.getsignal(signal.SIGTERM)
        status = main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, handler)
        return status, *capsys.readouterr()

    return run_command
