"""An environment behaves inside the trainer as it does in a plain Gymnasium loop."""

import contextlib
import random

import boundary_envs
import gymnasium
import numpy as np
import pytest
import torch
from helpers import fit_components, make_debug_config
from torch import nn

import lightning_rl
from lightning_rl.envs import EnvConfig
from lightning_rl.envs.placement import PlacementRequest, make_host_pool
from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.policy import Policy
from lightning_rl.storage.checkpoint import compute_weights_sha256
from lightning_rl.training import time_estimate


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_components(name, **overrides):
    settings = {"env": f"boundary_envs:{name}-v0", "frames": 96, "precision": "float32", **overrides}
    return contextlib.closing(lightning_rl.build(**make_debug_config("sac", **settings)))


def train_weights(name, **overrides):
    with build_components(name, **overrides) as components:
        fit_components(components)
        return compute_weights_sha256(components.method)


def evaluate_returns(name, seeds):
    policy = Policy("vector", Encoder(1), nn.Sequential(nn.Linear(1, 1), nn.Tanh()))
    with contextlib.closing(Evaluator(EnvConfig(f"boundary_envs:{name}-v0"))) as evaluator:
        return [episode.total_reward for episode in evaluator.evaluate(policy, seeds).episodes]


def list_training_returns(components):
    return [episode.total_reward for episode in components.stream.collector.episodes]


def seed_global_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def test_batched_episodes_draw_from_global_generators_as_in_seeded_plain_loop():
    env, expected = gymnasium.make("GlobalNoise-v0"), []
    for seed in (3, 4, 5):
        seed_global_generators(seed)
        env.reset(seed=seed)
        expected.append(sum(env.step(np.float32([0]))[1] for _ in range(10)))
    assert evaluate_returns("GlobalNoise", [3, 4, 5]) == expected


def test_external_policy_is_scored_with_seeded_generators():
    scores = []
    for seed in (1, 2):
        np.random.seed(seed)
        scores.append(lightning_rl.evaluate_policy(lambda obs: [0.0], "boundary_envs:NumpyNoise-v0", episodes=2))
        assert np.random.rand() == np.random.RandomState(seed).rand()
    assert scores[0] == scores[1]


def test_evaluation_preserves_global_generators():
    draws = []
    for seeds in ([], [1, 2]):
        seed_global_generators(0)
        random.gauss(0, 1), np.random.randn()  # each caches the second value of a pair
        if seeds:
            evaluate_returns("GlobalNoise", seeds)
        draws.append([random.gauss(0, 1), random.random(), *np.random.randn(2)])
    assert draws[0] == draws[1]


@pytest.mark.parametrize(("name", "worker_count"), [("NumpyNoise", 1), ("ReseedingNumpyNoise", 0)])
def test_weights_do_not_depend_on_validations_or_workers_with_global_generator(name, worker_count):
    assert train_weights(name, validations=0) == train_weights(name, validations=7, num_workers=worker_count)


@pytest.mark.parametrize("overlap_collection", [False, True])
def test_torch_environment_runs_outside_autocast_and_no_grad(overlap_collection):
    with build_components("TorchDynamics", precision="bf16", overlap_collection=overlap_collection) as components:
        fit_components(components)
    returns = [*list_training_returns(components), components.validation.best_return]
    assert returns == pytest.approx([10.01] * 9, abs=1e-5)


def test_each_frame_gets_its_own_copy_of_the_action():
    with build_components("ActionClearing", action_repeat=2) as components:
        fit_components(components)
    assert set(list_training_returns(components)) == {10}
    assert components.stream.collector.replay_buffer.sample(50).action.all()


@pytest.mark.parametrize("name", ["ResetLevels", "CompletionLevels"])
def test_test_episodes_advance_as_in_one_instance(name):
    assert evaluate_returns(name, range(12)) == [*range(10), 0, 1]


def test_shared_simulator_gets_one_process_for_each_instance():
    with build_components("SharedSimulator", validations=1, validation_episodes=3) as components:
        fit_components(components)
        assert components.pool.isolation == "process"
    assert [*list_training_returns(components), components.validation.best_return] == [10] * 9


def test_instance_limit_of_process_is_detected_and_leaves_nothing_open():
    pool = make_host_pool(EnvConfig("boundary_envs:ProcessExclusive-v0"), PlacementRequest(env_count=4))
    assert (pool.isolation, boundary_envs.ProcessExclusiveEnv.is_open) == ("process", False)


def test_exclusive_environment_with_several_envs_is_rejected():
    with pytest.raises(lightning_rl.UsageError, match="Set num_envs=1, got num_envs=2"):
        build_components("MachineExclusive")
    assert not boundary_envs.DEVICE_PATH.exists()


def test_exclusive_environment_trains_like_an_ordinary_one():
    weights = train_weights("MachineExclusive", num_envs=1, validations=5, env_isolation="exclusive")
    assert weights == train_weights("TenStep", num_envs=1)
    assert not boundary_envs.DEVICE_PATH.exists()


@pytest.mark.parametrize(
    "overrides",
    [
        {"frames": 8},
        {"num_envs": 2, "env_isolation": "none"},
        {"env_kwargs": {"action_bound": "inf"}},
        {"camera": "top", "observation": "pixels"},
        {"wrappers": ["gymnasium.wrappers:NormalizeObservation"]},
    ],
)
def test_failed_start_closes_environments(overrides):
    with pytest.raises((lightning_rl.UsageError, FileExistsError)):
        build_components("MachineExclusive", **{"num_envs": 1, "env_isolation": "exclusive", **overrides})
    assert not boundary_envs.DEVICE_PATH.exists()


def test_time_estimate_steps_no_training_environment(monkeypatch):
    monkeypatch.setattr(time_estimate, "TIMED_ITERATION_RANGE", (2, 2))
    with build_components("ResetLevels") as components:
        time_estimate.estimate_iteration_seconds(components, torch.device("cpu"))
        components.stream.collect_iteration()
    assert list_training_returns(components) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("frames", "reward", "expected"), [(10**5, 1.0, 2), (10, 1.0, 0), (10**5, 2.0, 0)])
def test_slow_environment_gets_workers_if_they_reproduce_it(frames, reward, expected, monkeypatch):
    monkeypatch.setattr(boundary_envs.SlowEnv, "reward", reward)  # a worker imports the original value
    request = PlacementRequest(frames, default_worker_count=2)
    assert make_host_pool(EnvConfig("boundary_envs:Slow-v0"), request).worker_count == expected


def test_variant_with_shared_simulator_is_isolated():
    variants = {"shared": {"env": "boundary_envs:SharedSimulator-v0"}}
    with build_components("TenStep", env_variants=variants) as components:
        evaluator = components.evaluators["shared"]
        assert (components.pool.isolation, evaluator.pool.isolation) == ("auto", "process")
        episodes = evaluator.evaluate(components.method.get_policy(), [0, 1, 2]).episodes
    assert [episode.total_reward for episode in episodes] == [10] * 3
