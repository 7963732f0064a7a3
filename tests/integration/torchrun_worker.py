"""A torchrun script: trains methods on two ranks, resumes some after a stop, and writes each rank's digests.

Its arguments are the path of the ResNet-18 weights, and the names of the methods.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

from helpers import DISCRETE_ALGOS, ISSA_WITHOUT_RESNET, make_debug_config, reduce_per_run_overhead
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint

from lightning_rl.callbacks.metrics_logger import MetricsLogger
from lightning_rl.config import resolve_config
from lightning_rl.errors import SignalInterrupt
from lightning_rl.runtime.process import configure_process, silence_libraries
from lightning_rl.storage.checkpoint import compute_weights_sha256
from lightning_rl.storage.run_directory import find_run_directory
from lightning_rl.training.extensions import TrainerExtensions
from lightning_rl.training.runner import resume_run, train_run

RANK = int(os.environ["RANK"])
# Between them, these have every kind of state that differs between ranks or is averaged over them.
RESUMED_ALGOS = ("svm_rfe", "soda", "issa", "issa_plus")
on_iteration_end, recorded, stop_frames = MetricsLogger.on_iteration_end, {}, []


def record_iteration(self, trainer, history):
    on_iteration_end(self, trainer, history)
    recorded["episode_lengths"] = [episode.length for episode in self.dataset.collector.episodes]
    if self.schedule.is_finished:
        recorded["digest"] = compute_weights_sha256(self.method)
    if RANK == 1 and stop_frames and self.schedule.frames >= stop_frames[0]:
        stop_frames.clear()
        signal.raise_signal(signal.SIGTERM)


def synchronize_ranks(barrier_name):
    """Wait for rank 0, which evaluates after training, and receive the port of the next process group from it."""
    if RANK == 0:
        with socket.create_server(("127.0.0.1", 0)) as server:
            Path("port").write_text(str(server.getsockname()[1]))
        Path("port").rename(barrier_name)
    while not Path(barrier_name).exists():
        time.sleep(0.02)
    os.environ.update(MASTER_PORT=Path(barrier_name).read_text(), TORCHELASTIC_USE_AGENT_STORE="False")


def train_and_resume(algo):
    overrides = {"frames": 288 if algo in ("svm_rfe", "issa", "issa_plus") else 160, "episodes": 1}
    overrides |= {"pretrained_weights_path": sys.argv[1]} if algo == "issa" else {}
    if algo not in DISCRETE_ALGOS:
        overrides["env"] = "toy_envs:VariableLengthPixelBandit-v0"
    if algo == "issa_plus":  # rank 0 broadcasts the evaluations that end teacher training
        overrides |= {"teacher_fraction": None, "max_teacher_fraction": 0.4}
    config = resolve_config(make_debug_config(algo, **overrides, **(ISSA_WITHOUT_RESNET if algo == "dil" else {})))
    train_run(config)
    report = {"episode_lengths": recorded["episode_lengths"], "digests": [recorded["digest"]]}
    synchronize_ranks(f"{algo}.uninterrupted")
    if algo not in RESUMED_ALGOS:
        return report
    stop_frames.append(config.run.frames // 2)
    recorded.clear()
    with contextlib.suppress(SignalInterrupt):
        train_run(config)
    assert "digest" not in recorded, "a signal to rank 1 must stop both ranks"
    synchronize_ranks(f"{algo}.stopped")
    resume_run(find_run_directory("latest"), {})
    synchronize_ranks(f"{algo}.resumed")
    report["digests"].append(recorded["digest"])
    return report


def train_with_extensions():
    """Start from another run's weights, and stop at the first validation through a callback on every rank."""
    config = resolve_config(make_debug_config("dqn", frames=288, validations=3))
    train_run(config)
    synchronize_ranks("initial_weights")
    checkpoint = ModelCheckpoint(monitor="eval/return", mode="max")
    early_stopping = EarlyStopping("eval/return", mode="max", stopping_threshold=0)
    extensions = TrainerExtensions([early_stopping, checkpoint, LearningRateMonitor()])
    result = train_run(config.replace_run(init_checkpoint="latest"), extensions=extensions)
    return {"frames": result and result.frames, "best_checkpoint": checkpoint.best_model_path}


if __name__ == "__main__":
    configure_process()
    silence_libraries()
    reduce_per_run_overhead()
    MetricsLogger.on_iteration_end = record_iteration
    report = {algo: train_and_resume(algo) for algo in sys.argv[2:]}
    Path(f"rank{RANK}.json").write_text(json.dumps(report | {"extensions": train_with_extensions()}))
