"""For any spaces, evaluation, `act` and exported policies output the same actions, which are in the action space."""

import json
import logging
import tempfile
from pathlib import Path

import mlflow.pytorch
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import make_debug_config
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from space_envs import CONTINUOUS_ACTIONS, make_image_space, make_robot_space, register_env

import lightning_rl
from lightning_rl.errors import UsageError
from lightning_rl.export import save_mlflow_model
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.export.exporter import FORMATS
from lightning_rl.export.inference import InferenceSession
from lightning_rl.export.policy_inputs import InputHistory, read_step_inputs
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.policy import Policy
from lightning_rl.training.description import describe_policy

IMAGE_SHAPES = [(30, 36), (32, 32, 1), (32, 30, 3), (3, 32, 32), (32, 32, 4), (4, 32, 32), (2, 30, 32, 3)]
PIXEL_RANGES = [
    (0, 255, np.uint8),
    (0, 1, np.float32),
    (-1, 1, np.float64),
    (0, np.inf, np.float32),
    (0, 900, np.uint16),
]
images = st.builds(
    lambda shape, bounds: spaces.Box(*bounds[:2], shape, bounds[2]),
    st.sampled_from(IMAGE_SHAPES),
    st.sampled_from(PIXEL_RANGES),
)
vectors = st.sampled_from(
    [
        *[spaces.Box(-2, 5, shape) for shape in [(), (3,), (1, 4), (5, 5)]],
        spaces.Box(-np.inf, np.inf, (2,), np.float64),
        spaces.Discrete(4, start=-1),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(3),
    ]
)
arrays = images | vectors
observation_spaces = st.one_of(
    arrays,
    st.lists(arrays, min_size=1, max_size=3).map(spaces.Tuple),
    st.fixed_dictionaries(
        {"camera": arrays},
        optional={"action": vectors, "state": vectors, "arm": st.builds(spaces.Dict, wrist=images, joints=vectors)},
    ).map(spaces.Dict),
)
action_spaces = st.sampled_from(
    [
        spaces.Box(-0.1, 0.3, (2,), np.float64),
        spaces.Box(10, 14, (2, 2)),
        spaces.Box(-1, 1, ()),
        spaces.Box(-9, 9, (2,), np.int32),
        spaces.Box(0, 200, (1,), np.uint8),
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([3, 4], start=[1, -1]),
        spaces.MultiBinary(3),
    ]
)
frame_stacks = st.sampled_from([None, 1, 2, 4])


def check_agreement(observation_space, action_space, frame_stack, export_suffixes):
    log = []
    algo = "sac" if isinstance(action_space, spaces.Box) else "dqn"
    name = register_env(observation_space, action_space, log)
    config = make_debug_config(algo, env=name, frame_stack=frame_stack, precision="float32", num_envs=1)
    components = lightning_rl.build(**config)
    policy, env_spaces = components.method.get_policy().eval(), components.method.spaces
    components.evaluators["train"].evaluate(policy, [0])
    components.close()
    raw_observations, scored_actions = zip(*log[-5:], strict=True)  # the evaluated episode

    deployed = DeployedPolicy(policy, env_spaces)
    session, history = InferenceSession(deployed), InputHistory(env_spaces)
    results = [[session.compute_action(obs, index == 0) for index, obs in enumerate(raw_observations)]]
    dict_observations = [obs if isinstance(obs, dict) else {"observation": obs} for obs in raw_observations]
    steps = [history.append_step(read_step_inputs(obs, env_spaces), False) for obs in dict_observations]
    batch = {name: torch.from_numpy(np.stack([step[name] for step in steps])) for name in steps[0]}
    results.append(session.compute_action(deployed.make_model_input(batch), None))
    for suffix in export_suffixes:
        save_model, load_model = FORMATS[suffix]
        with tempfile.TemporaryDirectory() as directory:
            save_model(deployed.copy_for_export(), path := Path(directory, f"policy{suffix}"))
            results.append(load_model(path)(deployed.make_model_input(batch)).numpy().reshape(-1, *action_space.shape))
    for actions in results:
        np.testing.assert_allclose(actions, scored_actions, atol=1e-4)
        assert all(np.asarray(action) in action_space for action in actions)


@given(observation_spaces, action_spaces, frame_stacks)
@example(spaces.Box(-1, 1, (5, 5)), spaces.Discrete(2), None)
@example(spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), CONTINUOUS_ACTIONS, None)
def test_act_returns_scored_actions(observation_space, action_space, frame_stack):
    check_agreement(observation_space, action_space, frame_stack, [])


@settings(max_examples=1, phases=[Phase.explicit, Phase.generate])  # an export takes seconds
@given(observation_spaces, action_spaces, frame_stacks)
@example(make_robot_space(), spaces.MultiDiscrete([3, 4], start=[1, -1]), 2)
@pytest.mark.slow
def test_exports_return_scored_actions(observation_space, action_space, frame_stack):
    check_agreement(observation_space, action_space, frame_stack, FORMATS)


def test_exports_have_named_inputs_and_no_privileged_key(cli, workdir):
    space = spaces.Dict(camera=make_image_space(32, 32), joints=spaces.Box(-1, 1, (2,)), goal=spaces.Box(-1, 1, (7,)))
    name = register_env(space, spaces.Box(-9, 9, (1,), np.int32))
    arguments = [f"{key}={value}" for key, value in make_debug_config("sac", env=name).items()]
    status, stdout, _ = cli("train", *arguments, "privileged_keys=[goal]", "frame_stack=2")
    assert status == 0
    assert "Policy inputs: camera (32 x 32 image, 1 channel, uint8), joints (vector of 2); frame_stack=2" in stdout
    assert "Privileged: goal\nNetwork: CNN (encoder=small) and vector embedding" in stdout

    for file_name in ("policy.pt2", "policy.onnx"):
        assert cli("export", "latest", "--out", file_name)[0] == 0
    metadata = json.loads((workdir / "policy.json").read_text())
    assert metadata["inputs"] == {
        "camera": {"shape": [2, 32, 32], "dtype": "uint8"},
        "joints": {"shape": [2], "dtype": "float32"},
    }
    assert metadata["action"] == {"low": [-9], "high": [9], "dtype": "int32"}

    # A graph depends only on its inputs, and these are all of them.
    inputs = {"joints": torch.rand(3, 2), "camera": torch.randint(256, (3, 2, 32, 32), dtype=torch.uint8)}
    program, session = torch.export.load("policy.pt2"), onnxruntime.InferenceSession("policy.onnx")
    assert [node.name for node in session.get_inputs()] == ["camera", "joints"]
    assert len(program.graph_signature.user_inputs) == 2
    trained = lightning_rl.load("latest")
    save_mlflow_model(trained.deployed, workdir / "model")
    for actions in (
        program.module()(inputs),
        session.run(None, {key: value.numpy() for key, value in inputs.items()})[0],
        mlflow.pytorch.load_model("model")(inputs["camera"], inputs["joints"]),
    ):
        np.testing.assert_array_equal(actions, trained.act(inputs))

    with pytest.raises(UsageError, match="reads the privileged key 'state'"):
        DeployedPolicy(Policy("state", Encoder(9), trained.policy.actor), trained.deployed.spaces)


def test_act_discards_frames_at_episode_start_and_warns_without_flag(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning_rl"), "propagate", True)
    space = make_image_space(32, 32, 3)
    method = lightning_rl.build(**make_debug_config("sac", env=register_env(space))).method
    session = InferenceSession(DeployedPolicy(method.get_policy(), method.spaces))
    dark, bright = np.zeros(space.shape, np.uint8), np.full(space.shape, 200, np.uint8)
    first_action = session.compute_action(bright, None)
    assert not caplog.records
    session.compute_action(dark, None)
    assert "Pass episode_start=True" in caplog.text
    assert session.compute_action(bright, False) != first_action == session.compute_action(bright, True)
    with pytest.raises(UsageError, match=r"observation \(uint8, shape \[9, 32, 32\]\).* shape \[32, 32\] instead of"):
        session.compute_action(dark[..., 0], True)


def make_session(space, **overrides):
    components = lightning_rl.build(**make_debug_config("sac", env=register_env(space), **overrides))
    components.close()
    return InferenceSession(DeployedPolicy(components.method.get_policy(), components.method.spaces))


def test_act_ignores_privileged_key_named_observation():
    space = spaces.Dict(observation=spaces.Box(-1, 1, (3,)), noisy=spaces.Box(-1, 1, (3,)))
    session = make_session(space, privileged_keys=["observation"])
    privileged, noisy = np.float32([1, 1, 1]), np.float32([-1, 0, 1])
    action = session.compute_action({"observation": privileged, "noisy": noisy}, None)
    assert session.compute_action(noisy, None) == action != session.compute_action(privileged, None)
    with pytest.raises(UsageError, match="'noisy' is missing"):
        session.compute_action({"observation": privileged}, None)


def test_act_with_state_observation_accepts_dict_of_environment():
    space = make_robot_space()
    space.seed(0)
    session, obs = make_session(space, observation="state"), space.sample()
    vector = np.concatenate(
        [spaces.flatten(space[key], obs[key]) for key in space if key in ("joints", "gripper", "state")]
    )
    assert session.compute_action(obs, None) == session.compute_action(vector, None)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((4, 32, 32), "read as stacked frames, which four_channel_images=rgba overrides"),
        ((32, 32, 4), "read as RGB with alpha or depth, which four_channel_images=stacked overrides"),
    ],
)
def test_description_states_reading_of_four_channels(shape, expected):
    components = lightning_rl.build(**make_debug_config("sac", env=register_env(make_image_space(*shape))))
    components.close()
    assert expected in describe_policy(components.method)[0]
