"""The checks in docs/checkpoints.md that are too slow for the test suite. Pass their names, or none to run all."""

import gc
import importlib
import itertools
import json
import math
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import psutil

import lightning_rl
from lightning_rl.runtime.process import configure_process, silence_libraries
from lightning_rl.storage.checkpoint import read_checkpoint
from lightning_rl.storage.results import list_results
from lightning_rl.storage.run_directory import find_run_directory

DEBUG_SETTINGS = {"preset": "debug", "save_video": False, "log_model": False, "threads": 1, "checkpoint_seconds": 0.05}
PIXEL_SETTINGS = DEBUG_SETTINGS | {"frames": 192, "warmup_frames": 16, "episode_frames": 20, "image_size": 40}
PIXEL_SETTINGS |= {"modes": "train", "validations": 1}
SIGKILL_SETTINGS = [
    DEBUG_SETTINGS | {"algo": "svm_rfe"},
    DEBUG_SETTINGS | {"algo": "sac", "env": "Pendulum-v1"},
    PIXEL_SETTINGS | {"algo": "issa", "encoder": "resnet18_layer1", "num_cached_views": 1},
    PIXEL_SETTINGS | {"algo": "issa_plus"},
    PIXEL_SETTINGS | {"algo": "soda", "augment": "conv"},
]
SIGKILL_STAGES = ("training", "extension", "evaluation")
COMMAND = [sys.executable, "-m", "lightning_rl"]
DQN_ARGUMENTS = ["algo=ddqn_per", "preset=debug", "save_video=false", "--json"]


def start_process(function: Callable[..., object], *args: Any, **kwargs: Any) -> multiprocessing.process.BaseProcess:
    """Call `function` in a forked process, which inherits the imported modules and so has no startup time."""
    process = multiprocessing.get_context("fork").Process(target=function, args=args, kwargs=kwargs)
    process.start()
    return process


def run_stage(stage: str, settings: dict[str, Any], kill_cpu_seconds: float = math.inf) -> float:
    """Train a new run, or extend or reevaluate the latest one.

    Args:
        stage: One of `SIGKILL_STAGES`.
        settings: The settings of the run.
        kill_cpu_seconds: SIGKILL is sent when the result reaches this value. CPU time does not depend on the load.

    Returns:
        The CPU seconds that the process used after it wrote its record, or infinity if it was killed.
    """
    from lightning_rl.config import resolve_config

    def list_record_versions() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in Path("mlruns/runs").glob("*/run.json")}

    previous_versions = list_record_versions()
    if stage == "training":
        process = start_process(lightning_rl.train, progress=False, **settings)
    else:
        overrides = {"frames": 2 * resolve_config(settings).run.frames} if stage == "extension" else {"episodes": 3}
        process = start_process(lightning_rl.resume, "latest", progress=False, **overrides)
    while list_record_versions() == previous_versions and process.is_alive():
        time.sleep(0.01)
    handle = psutil.Process(process.pid)
    initial_seconds, cpu_seconds = sum(handle.cpu_times()[:2]), 0.0
    while process.is_alive() and (cpu_seconds := sum(handle.cpu_times()[:2]) - initial_seconds) < kill_cpu_seconds:
        time.sleep(0.02)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(f"The stage '{stage}' of {settings['algo']} exited with status {process.exitcode}.")
    return math.inf if process.exitcode else cpu_seconds


def copy_store(source: str, destination: str) -> None:
    """Replace the directory `destination` by a copy of `source`."""
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(source, destination)


def read_latest_results() -> list[tuple[str, Any]]:
    """Return the weights' digest, as its checkpoint has it, and the scores of each result of the latest run."""
    results = [stored.result for stored in list_results(find_run_directory("latest"))]
    return [
        (
            read_checkpoint(find_run_directory(f"latest@{result.frames}").checkpoint_path).summary.weights_sha256,
            result.scores,
        )
        for result in results
    ]


def preload_libraries() -> None:
    """Do the imports and checks that every forked run would repeat, and create the MLflow store."""
    from lightning_rl.runtime.opengl import load_opengl
    from lightning_rl.tracking.mlflow_client import connect_client

    load_opengl()
    for name in ("lightning_rl.api", "mlflow.store.tracking.sqlalchemy_store", "mujoco"):
        importlib.import_module(name)
    start_process(lambda: connect_client().search_experiments()).join()  # a connection must not be inherited
    gc.freeze()


def check_sigkill(kill_count: int = 50) -> None:
    """Send SIGKILL to `kill_count` runs at a random time in one of `SIGKILL_STAGES`, then resume them.

    The runs save checkpoints continuously. Each must end with the weights and scores of an uninterrupted run, in every
    stage up to the one that was killed, and each earlier checkpoint must still be readable.
    """
    preload_libraries()
    copy_store("mlruns", "empty")
    rng, stage_indices = random.Random(0), itertools.cycle(range(len(SIGKILL_STAGES)))
    counts: Counter[str] = Counter()
    for settings in SIGKILL_SETTINGS:
        copy_store("empty", "mlruns")
        stage_seconds = []
        for stage in SIGKILL_STAGES:
            copy_store("mlruns", f"before_{stage}")
            stage_seconds.append(run_stage(stage, settings))
        expected_results = read_latest_results()
        for stage_index in itertools.islice(stage_indices, kill_count // len(SIGKILL_SETTINGS)):
            stage, is_killed = SIGKILL_STAGES[stage_index], False
            while not is_killed:  # a run that ends before the signal does not count
                copy_store(f"before_{stage}", "mlruns")
                is_killed = math.isinf(run_stage(stage, settings, rng.uniform(0, stage_seconds[stage_index])))
            directory = find_run_directory("latest")
            counts[f"killed in {stage}"] += 1
            counts["killed before any checkpoint"] += not directory.checkpoint_path.exists()
            counts["killed while writing a file"] += any(directory.path.rglob("*.partial"))
            process = start_process(lightning_rl.resume, "latest", progress=False)
            process.join()
            is_identical = process.exitcode == 0 and read_latest_results() == expected_results[: stage_index + 1]
            counts["identical"] += is_identical
            print(f"{settings['algo']}, {stage}: {'identical' if is_identical else 'DIFFERENT'}", flush=True)
    identical_count = counts.pop("identical")
    print(f"{identical_count} of {kill_count} killed runs ended with the uninterrupted weights and scores.")
    print(", ".join(f"{count} {name}" for name, count in counts.items()))
    if identical_count != kill_count:
        sys.exit(1)


def check_concurrency(run_count: int = 8) -> None:
    """Start `run_count` concurrent runs on an empty mlruns/."""
    from lightning_rl.tracking.mlflow_client import connect_client

    command = [*COMMAND, "train", *DQN_ARGUMENTS]
    processes = [subprocess.Popen(command, stdout=DEVNULL, stderr=DEVNULL) for _ in range(run_count)]
    exit_statuses = [process.wait() for process in processes]
    client = connect_client()
    runs = client.search_runs([client.get_experiment_by_name("lightning-rl").experiment_id])
    finished_count = [run.info.status for run in runs].count("FINISHED")
    print(f"Exit statuses {exit_statuses}; MLflow has {finished_count} finished runs.")
    if any(exit_statuses) or finished_count != run_count:
        sys.exit(1)


def check_launchers() -> None:
    """Train with two ranks as one node, as two nodes on loopback, and under `fabric run`."""
    results = []

    def record_result(launcher: str, stdout: bytes) -> None:
        results.append(result := json.loads(stdout))
        print(f"{launcher}: world_size {result['world_size']}, weights {result['weights_sha256'][:12]}")

    command = [*COMMAND, "run", *DQN_ARGUMENTS]
    record_result("--devices 2", subprocess.check_output([*command, "--devices", "2"], stderr=DEVNULL))
    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    nodes = [
        subprocess.Popen(
            [*command, "--num-nodes", "2"], env=environment | {"NODE_RANK": rank}, stdout=PIPE, stderr=DEVNULL
        )
        for rank in ("0", "1")
    ]
    record_result("--num-nodes 2", b"".join(node.communicate()[0] for node in nodes))
    bin_directory = Path(sys.executable).parent
    fabric_command = [bin_directory / "fabric", "run", "--devices=2", "--accelerator=cpu"]
    fabric_command += [bin_directory / "lightning-rl", "train", *DQN_ARGUMENTS]
    record_result("fabric run", subprocess.check_output(fabric_command, stderr=DEVNULL))
    if {(result["world_size"], result["weights_sha256"]) for result in results} != {(2, results[0]["weights_sha256"])}:
        sys.exit(1)


def check_memory(buffer_size: int = 1000, episodes_per_measurement: int = 50) -> None:
    """Print resident memory over wraparounds of a pixel replay buffer, and over evaluations with changing scenes."""

    def get_resident_megabytes() -> int:
        return psutil.Process().memory_info().rss // 2**20

    modes = ("color_hard", "video_synthetic")
    settings = {"buffer_size": buffer_size, "frames": 10 * buffer_size, "modes": ",".join(modes), "episode_frames": 6}
    components = lightning_rl.build(algo="drq", **DEBUG_SETTINGS | settings)
    collector, measurements = components.stream.collector, []
    for fill_count in range(1, 5):
        while collector.replay_buffer is None or collector.replay_buffer.write_count < fill_count * buffer_size:
            components.method.training_step(components.stream.collect_iteration())
        measurements.append(get_resident_megabytes())
    print(f"MB when the replay buffer is first full, then after each of three wraparounds: {measurements}")
    measurements = []
    for first_seed in range(0, 4 * episodes_per_measurement, episodes_per_measurement):
        for mode in modes:
            seeds = range(first_seed, first_seed + episodes_per_measurement)
            components.evaluators[mode].evaluate(components.method.get_policy(), seeds)
        measurements.append(get_resident_megabytes())
    print(f"MB after every {len(modes) * episodes_per_measurement} evaluation episodes: {measurements}")


def check_saving() -> None:
    """Print the duration and the additional peak memory of saving a 2 GB replay buffer."""
    import resource

    import numpy as np
    import torch

    from lightning_rl.data.replay.buffer import ReplayBuffer
    from lightning_rl.storage.serialization import write_tensors

    replay_buffer = ReplayBuffer(100_000, 1, 0.99, np.random.default_rng(0))
    obs = {"pixels": torch.randint(256, (1000, 3, 84, 84), dtype=torch.uint8)}
    for _ in range(95):
        replay_buffer.add_observations(obs)
    initial_peak_kb, start_time = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    write_tensors(path := Path("replay.ckpt"), replay_buffer.state_dict())
    seconds = time.perf_counter() - start_time
    growth_mb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak_kb) / 1024
    print(f"{path.stat().st_size / 1e9:.2f} GB saved in {seconds:.1f} s; peak memory grew by {growth_mb:.0f} MB.")


CHECKS = {
    "sigkill": check_sigkill,
    "concurrency": check_concurrency,
    "launchers": check_launchers,
    "memory": check_memory,
    "saving": check_saving,
}


def main() -> None:
    """Run each check named on the command line in its own process and directory. Exit with status 1 if one fails."""
    names = sys.argv[1:] or list(CHECKS)
    if unknown_names := [name for name in names if name not in CHECKS]:
        sys.exit(f"Unknown check: {', '.join(unknown_names)}. Choose from: {', '.join(CHECKS)}.")
    configure_process()
    silence_libraries()
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            process = start_process(CHECKS[name])
            process.join()
            if process.exitcode:
                sys.exit(f"The check '{name}' exited with status {process.exitcode}.")


if __name__ == "__main__":
    main()
