"""Vector environments in this process and in worker processes."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import psutil
import pytest
from worker_envs import FAULT_PATH, FaultyEnv

from lightning_rl.envs import EnvConfig
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.envs.worker_host import WorkerError
from lightning_rl.errors import TrainingError, UsageError

OBSERVATION_KEYS = ("pixels", "state", "mask")
FAULTY_ENV = EnvConfig("worker_envs:Faulty-v0")

PARENT_SCRIPT = """
import gymnasium, numpy as np
from lightning_rl.envs import EnvConfig
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.vector_env import VectorEnv

class BlockingEnv(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        import os
        print(os.getpid(), flush=True)
        sum(range(10**12))  # holds the GIL

gymnasium.register("Blocking-v0", "__main__:BlockingEnv")
VectorEnv(EnvConfig("Blocking-v0"), 1, HostPool(1)).reset([0], [0], ())
"""


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(HostPool(worker_count=1)) as pool:
        yield pool


def make_steps(envs, actions, keys=()):
    return [envs.start_step([0], [action], keys)()[0][:2] for action in actions]


def run_until_fault(pool, fault):
    FAULT_PATH.write_text(fault)
    envs = VectorEnv(FAULTY_ENV, 1, pool)
    envs.reset([0], [0], ["vector"])
    return make_steps(envs, np.full((FaultyEnv.FAULT_STEP + 1, 1), 0.5), ["vector"])


@pytest.mark.parametrize("name", ["walker_walk", "drawer_close"])
def test_replay_restores_simulator_mid_episode(name):
    envs, restored_envs = (VectorEnv(EnvConfig(name, action_repeat=2), 1) for _ in range(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (90, envs.spaces.action_size)).astype(np.float32)
    for seed in (1, 2):  # the second episode must be independent of the first
        envs.reset([0], [seed], ())
        make_steps(envs, actions[:20])
    assert restored_envs.replay_episode(0, *envs.get_episode_history(0)) is None
    assert make_steps(envs, actions[20:]) == make_steps(restored_envs, actions[20:])
    np.testing.assert_equal(restored_envs.observe(0, OBSERVATION_KEYS), envs.observe(0, OBSERVATION_KEYS))


def test_worker_renders_same_images_without_importing_torch(pool):
    outcomes = []
    for envs in (VectorEnv(EnvConfig("cartpole_swingup", "color_hard"), 1, host_pool) for host_pool in (None, pool)):
        outcomes.append([envs.reset([0], [5], OBSERVATION_KEYS), make_steps(envs, np.ones((3, 1)), OBSERVATION_KEYS)])
    np.testing.assert_equal(*outcomes)
    assert envs.query_instance(0, lambda env: (os.getpid(), "torch" in sys.modules)) == (
        pool.workers[0].process.pid,
        False,
    )


def test_closure_is_sent_to_worker_and_closed_there(pool, monkeypatch, tmp_path):
    class ClosingEnv(FaultyEnv):
        def close(self):
            (tmp_path / "closed").touch()

    monkeypatch.setitem(gymnasium.registry, "Closure-v0", gymnasium.envs.registration.EnvSpec("Closure-v0", ClosingEnv))
    assert VectorEnv(EnvConfig("Closure-v0"), 2, pool).spaces.shapes == {"vector": (1,)}
    pool.close()
    assert (tmp_path / "closed").exists()
    assert pool.workers[0].process.returncode == 0


def test_unpicklable_environment_is_rejected_with_fix(pool, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Locked-v0", FaultyEnv, kwargs={"lock": threading.Lock()})
    monkeypatch.setitem(gymnasium.registry, "Locked-v0", spec)
    with pytest.raises(UsageError, match=r"Cannot send env=Locked-v0 .* num_workers=0"):
        VectorEnv(EnvConfig("Locked-v0"), 1, pool)


def test_exception_in_worker_keeps_its_type_and_traceback(pool):
    with pytest.raises(OSError, match="connection lost") as error_info:
        run_until_fault(pool, "raise")
    assert "in inject_fault" in str(error_info.value.__cause__)
    with pytest.raises(TrainingError, match=r"TwoArgumentError: solver diverged \(7\)"):
        run_until_fault(pool, "unpicklable")


@pytest.mark.parametrize(
    ("fault", "message"), [("exit", "exited with status 3"), ("hang", "did not reply within 2 s.*worker_timeout")]
)
def test_failed_worker_is_reported_and_stopped(pool, fault, message):
    pool.timeout_seconds = 2
    with pytest.raises(WorkerError, match=message):
        run_until_fault(pool, fault)
    assert pool.workers[0].process.returncode is not None


def test_worker_survives_signals_that_make_its_parent_save(pool):
    envs = VectorEnv(FAULTY_ENV, 1, pool)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        pool.workers[0].process.send_signal(signal_number)
    np.testing.assert_equal(envs.reset([0], [1], ["vector"]), VectorEnv(FAULTY_ENV, 1).reset([0], [1], ["vector"]))


def test_blocked_worker_exits_when_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        try:
            parent.communicate(timeout=20)  # returns when the worker's copy of the pipe is closed
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
