"""Every method trains on any images and the vectors beside them."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ALGOS, DISCRETE_ALGOS, clone_weights, find_changed_weights, fit_components, make_debug_config
from space_envs import CONTINUOUS_ACTIONS, make_image_space, make_robot_space, register_env

import lightning_rl
from lightning_rl.errors import UsageError
from lightning_rl.methods.sac import SAC
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.policy import Policy

SHORT_RUN = {"frames": 120, "warmup_frames": 16, "validations": 1}


@pytest.mark.parametrize("algo", sorted(set(ALGOS) - {"svm_rfe", "dqn", "ddqn"}))
@pytest.mark.slow_for("drq", "dil", "svea")
def test_method_trains_on_cameras_and_vectors(algo):
    action_space = spaces.MultiDiscrete([2, 3]) if algo in DISCRETE_ALGOS else CONTINUOUS_ACTIONS
    name = register_env(make_robot_space(), action_space)
    components = lightning_rl.build(**make_debug_config(algo, env=name, frame_stack=2, **SHORT_RUN))
    initial_weights = clone_weights(components.method.get_policy())
    fit_components(components)
    policy = components.method.get_policy()
    assert (policy.observation_keys, policy.frame_stack) == (("pixels", "vector"), 2)
    assert "encoder.head.vector_embedding.1.weight" in find_changed_weights(policy, initial_weights)
    assert len(components.evaluators["train"].evaluate(policy, [0], adapt=algo == "pad").episodes) == 1


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (2,)), make_image_space(32, 32)])
def test_replay_buffer_stacks_the_frames_that_evaluation_stacks(space):
    log = []
    config = make_debug_config("sac", env=register_env(space, log=log), frame_stack=4, num_envs=1)
    components = lightning_rl.build(**config)
    log.clear()  # `build` steps the environment to test its isolation
    while len(log) < 5:
        components.stream.collect_iteration()
    obs = components.stream.collector.replay_buffer.get_transitions(np.arange(5)).obs
    stacks, actor = components.method.get_encoder_input(obs), components.method.get_policy().make_episode_actor()
    for stack, (raw_obs, _) in zip(stacks, log, strict=False):
        actor.act({components.method.spaces.primary_key: torch.from_numpy(raw_obs).view(1, -1, *stack.shape[1:])})
        assert torch.equal(stack, actor.stacked_frames[0])


def test_policy_that_ignores_an_input_is_rejected(monkeypatch):
    monkeypatch.setattr(SAC, "get_policy", lambda self: Policy("pixels", Encoder(1), self.agent.actor))
    with pytest.raises(UsageError, match="reads pixels with frame_stack=3, but must read pixels, vector"):
        lightning_rl.build(**make_debug_config("sac", env=register_env(make_robot_space())))


@pytest.mark.usefixtures("workdir")
@pytest.mark.slow
def test_resume_with_several_inputs_is_exact():
    config = make_debug_config("sac", env=register_env(make_robot_space()), frame_stack=2, **SHORT_RUN)
    uninterrupted, stopped = (lightning_rl.train(**config, keep_replay=True, progress=False) for _ in range(2))
    lightning_rl.resume(stopped.run, frames=143, progress=False)
    results = [lightning_rl.resume(result.run, frames=168, progress=False) for result in (uninterrupted, stopped)]
    assert results[0].weights_sha256 == results[1].weights_sha256 != stopped.weights_sha256
