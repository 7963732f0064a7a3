"""The classification of observation spaces, and the conversion and validation of observations."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from space_envs import make_image_space, make_robot_space, register_env

from lightning_rl.envs import EnvConfig, make_action_repeat_env
from lightning_rl.envs.compatibility import check_policy_spaces
from lightning_rl.envs.observation_layout import ConversionConfig
from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.spaces import Spaces

RGB = make_image_space(32, 48, 3)
JOINTS = spaces.Box(-1, 1, (2,), np.float32)


def make_env(space, corrupt=lambda obs: obs, **conversion):
    config = EnvConfig(register_env(space, corrupt=corrupt), conversion=ConversionConfig(**conversion))
    return make_action_repeat_env(config)


def convert_pixels(space, raw_obs):
    env = make_env(space, lambda _: raw_obs)
    env.reset(0)
    return env.observe(["pixels"])["pixels"]


@pytest.mark.parametrize(
    ("shape", "channel_groups", "frame_stack"),
    [
        ((32, 48), (1,), 3),
        ((32, 48, 1), (1,), 3),
        ((1, 32, 48), (1,), 3),
        ((32, 48, 3), (3,), 3),
        ((3, 32, 48), (3,), 3),
        ((32, 48, 4), (3, 1), 3),
        ((4, 32, 48), (1, 1, 1, 1), 1),
        ((9, 32, 48), (3, 3, 3), 1),
        ((2, 32, 48, 3), (3, 3), 1),
        ((2, 3, 32, 48), (3, 3), 1),
        ((3, 32, 48, 1), (1, 1, 1), 1),
    ],
)
def test_image_layout_is_inferred_from_shape(shape, channel_groups, frame_stack):
    env_spaces = make_env(make_image_space(*shape)).spaces
    assert env_spaces.shapes == {"pixels": (sum(channel_groups), 32, 48)}
    assert (env_spaces.frame_format.channel_groups, env_spaces.frame_stack) == (channel_groups, frame_stack)


def test_stacked_channels_last_frames_keep_their_order():
    raw_obs = np.random.default_rng(0).integers(256, size=(2, 32, 48, 3), dtype=np.uint8)
    expected = [raw_obs[frame, :, :, channel] for frame in range(2) for channel in range(3)]
    np.testing.assert_array_equal(convert_pixels(make_image_space(2, 32, 48, 3), raw_obs), expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "low", "high", "value", "expected"),
    [
        ((16, 16, 3), np.float32, 0, 1, 0.25, np.uint8(64)),
        ((16, 16, 3), np.float64, -1, 1, 0.5, np.uint8(191)),
        ((16, 16), np.uint8, 0, 1, 1, np.uint8(255)),
        ((16, 16), np.float32, 0, 10, 1, np.float32(25.5)),  # depth is not quantized
        ((16, 16), np.uint16, 0, 65535, 100, np.float32(100 / 257)),
        ((16, 16), np.float32, 0, np.inf, 9, np.float32(42.5)),  # each of six decades gets a sixth of the range
        ((16, 16), np.float32, 0, np.inf, 999, np.float32(127.5)),
        ((16, 16, 3), np.float32, 0, np.inf, 99, np.float32(85)),
        ((16, 16), np.float32, 0, np.inf, np.inf, np.float32(255)),
        ((16, 16), np.float32, -np.inf, np.inf, -999, np.float32(63.75)),
    ],
)
def test_pixels_are_scaled_from_their_bounds(shape, dtype, low, high, value, expected):
    pixels = convert_pixels(spaces.Box(low, high, shape, dtype), np.full(shape, value, dtype))
    assert pixels.dtype == expected.dtype
    np.testing.assert_allclose(pixels, expected, rtol=1e-5)


def test_cameras_are_resized_and_concatenated():
    small = np.arange(256, dtype=np.uint8).reshape(16, 16)
    space = spaces.Dict(front=make_image_space(32, 48, 3), wrist=make_image_space(16, 16))
    pixels = convert_pixels(space, {"front": np.full((32, 48, 3), 7, np.uint8), "wrist": small})
    assert (pixels[:3] == 7).all()
    np.testing.assert_array_equal(pixels[3], small.repeat(2, 0).repeat(3, 1))


def test_ambiguous_layout_requires_setting():
    space = make_image_space(32, 40, 48)
    with pytest.raises(UsageError, match=r"\[32, 40, 48\], whose channel axis is ambiguous. Set image_layout="):
        make_env(space)
    assert make_env(space, image_layout="channels_first").spaces.shapes == {"pixels": (32, 40, 48)}
    assert make_env(space, image_layout="channels_last").spaces.shapes == {"pixels": (48, 32, 40)}
    assert make_env(space, image_layout="flatten").spaces.shapes == {"vector": (32 * 40 * 48,)}


def test_explicit_layout_is_applied_or_rejected():
    assert make_env(make_image_space(8, 64, 12), image_layout="channels_last").spaces.shapes == {"pixels": (12, 8, 64)}
    with pytest.raises(UsageError, match="image_layout=channels_first would give it 32 channels instead of 3"):
        make_env(RGB, image_layout="channels_first")


def test_unit_range_is_rejected_only_in_the_first_observation():
    space = make_image_space(16, 16, 3, dtype=np.float32)
    with pytest.raises(TrainingError, match="values from 1 to 1"):
        make_env(space, np.ones_like).reset(0)
    values = iter([200, 1])
    env = make_env(space, lambda obs: np.full_like(obs, next(values)))
    env.reset(0)
    env.step(np.float32([0]))
    assert (env.observe(["pixels"])["pixels"] == 1).all()


@pytest.mark.parametrize(
    ("conversion", "policy_names", "privileged_names", "unused_names"),
    [
        ({}, {"depth", "front", "wrist", "gripper", "joints"}, {"state"}, {"mask"}),
        ({"policy_keys": ("front",)}, {"front"}, {"gripper", "joints", "state", "mask"}, {"depth", "wrist"}),
        (
            {"privileged_keys": ("depth", "wrist", "joints", "mask")},
            {"front", "gripper", "state"},
            {"joints", "mask"},
            {"depth", "wrist"},
        ),
        (
            {"policy_keys": ("joints",), "privileged_keys": ("state",)},
            {"joints"},
            {"state"},
            {"depth", "front", "wrist", "gripper", "mask"},
        ),
    ],
)
def test_settings_assign_keys_to_policy_or_teacher(conversion, policy_names, privileged_names, unused_names):
    env_spaces = make_env(make_robot_space(), **conversion).spaces
    assert {field.name for field in (*env_spaces.images, *env_spaces.vectors)} == policy_names
    assert (set(env_spaces.privileged_names), set(env_spaces.unused_names)) == (privileged_names, unused_names)


def test_teacher_state_includes_policy_vectors():
    space = spaces.Dict(robot=spaces.Dict(camera=RGB, joints=JOINTS), goal=spaces.Discrete(3, start=1))
    raw_obs = {"robot": {"camera": np.zeros(RGB.shape, np.uint8), "joints": [0.5, -0.5]}, "goal": 2}
    env = make_env(space, lambda _: raw_obs, policy_keys=("robot",))
    env.reset(0)
    obs = env.observe(["vector", "state"])
    assert (obs["vector"].tolist(), obs["state"].tolist()) == ([0.5, -0.5], [0, 1, 0, 0.5, -0.5])


def test_space_without_image_is_flattened_like_gymnasium():
    subspaces = spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2), spaces.Text(3, charset="abc")
    space = spaces.Dict(state=spaces.Box(-1, 1, (5, 5)), other=spaces.Tuple(subspaces), cell=spaces.Discrete(3))
    space.seed(0)
    raw_obs = space.sample()
    env = make_env(space, lambda _: raw_obs)
    env.reset(0)
    np.testing.assert_array_equal(env.observe(["vector"])["vector"], spaces.flatten(space, raw_obs))
    assert env.spaces.vector_high == spaces.flatten_space(space).high.tolist()


@pytest.mark.parametrize(
    ("conversion", "message"),
    [
        ({"policy_keys": ("frnot",)}, "Unknown observation key in policy_keys 'frnot'. Did you mean 'front'"),
        ({"policy_keys": ("front",), "privileged_keys": ("front",)}, "'front' is in both"),
        ({"privileged_keys": ("state",)}, "would make `mask` of .* an input of the policy"),
        ({"policy_keys": ()}, "The policy has no input"),
    ],
)
def test_invalid_key_settings_are_rejected(conversion, message):
    with pytest.raises(UsageError, match=message):
        make_env(make_robot_space(), **conversion)


@pytest.mark.parametrize("subspace", [gymnasium.Space(), spaces.Sequence(JOINTS), spaces.Graph(JOINTS, None)])
def test_space_without_fixed_size_is_rejected_with_key_and_fix(subspace):
    with pytest.raises(UsageError, match=r"'instruction' of .*FilterObservation"):
        make_env(spaces.Dict(position=JOINTS, instruction=subspace))


@pytest.mark.parametrize(
    ("space", "corrupt", "message"),
    [
        (RGB, lambda obs: obs / np.float32(255), "dtype float32 and values from 0 to 1, but .* dtype uint8"),
        (RGB, lambda obs: obs.astype(int) + 1, "values from 1 to 256"),
        (RGB, lambda obs: obs.transpose(2, 0, 1), r"shape \[3, 32, 48\] instead of \[32, 48, 3\]"),
        (RGB, lambda obs: None, "None, which is not a numeric array"),
        (make_image_space(32, 32, 3, dtype=np.float32, high=1), lambda obs: 255 * obs, "bounds of 0 and 1"),
        (make_image_space(32, 32, dtype=np.float32, high=np.inf), lambda obs: np.nan * obs, "from nan to nan"),
        (JOINTS, lambda obs: obs[:1], r"shape \[1\] instead of \[2\]"),
        (spaces.Discrete(3), lambda obs: -1, r"-1, which is not in Discrete\(3\)"),
        (spaces.Discrete(3), lambda obs: np.nan, r"nan, which is not in Discrete\(3\)"),
        (spaces.Dict(camera=RGB, state=JOINTS), lambda obs: {"camera": obs["camera"]}, "'state' is missing"),
    ],
)
def test_first_reset_rejects_observation_outside_space(space, corrupt, message):
    with pytest.raises(TrainingError, match=f"Sampled.* not in its observation space at step 0 .*{message}"):
        make_env(space, corrupt).reset(0)


@pytest.mark.parametrize("shape", [(4, 32, 48), (32, 48, 4)])
@pytest.mark.parametrize(("setting", "expected"), [("rgba", ((3, 1), 3)), ("stacked", ((1, 1, 1, 1), 1))])
def test_setting_overrides_reading_of_four_channels(shape, setting, expected):
    frame_format = make_env(make_image_space(*shape), four_channel_images=setting).spaces.frame_format
    assert (frame_format.channel_groups, frame_format.frame_stack) == expected


def test_policy_keys_can_name_mask():
    env_spaces = make_env(make_robot_space(), policy_keys=("front", "mask")).spaces
    assert [image.name for image in env_spaces.images] == ["front", "mask"]


def make_dict_spaces(subspaces):
    return make_env(spaces.Dict(list(subspaces.items()))).spaces


@pytest.mark.parametrize(
    ("trained", "actual"),
    [
        ({"a": JOINTS, "b": JOINTS}, {"a": JOINTS, "c": JOINTS}),
        ({"a": JOINTS, "b": JOINTS}, {"b": JOINTS, "a": JOINTS}),
        ({"a": JOINTS, "b": spaces.MultiBinary(3)}, {"a": spaces.MultiBinary(3), "b": JOINTS}),
        ({"a": spaces.Discrete(2)}, {"a": spaces.Discrete(2, start=1)}),
        ({"front": RGB}, {"wrist": RGB}),
        ({"front": RGB, "wrist": RGB}, {"wrist": RGB, "front": RGB}),
        ({"front": RGB}, {"front": make_image_space(32, 48, 3, dtype=np.float32)}),
        ({"depth": spaces.Box(0, 5, (16, 16))}, {"depth": spaces.Box(0, 10, (16, 16))}),
    ],
)
def test_policy_rejects_other_inputs_of_equal_total_size(trained, actual):
    trained, actual = Spaces(**dataclasses.asdict(make_dict_spaces(trained))), make_dict_spaces(actual)
    with pytest.raises(UsageError, match=r"The policy has the inputs .*, but env=Other has"):
        check_policy_spaces(trained, actual, "env=Other")
    # A checkpoint of release 0.1 has no sources, even after it is resumed and saved again.
    without_sources = dataclasses.replace(trained, images=(), vectors=())
    assert Spaces(**dataclasses.asdict(without_sources)).has_default_sources


def test_policy_accepts_inputs_that_convert_equally():
    check_policy_spaces(make_dict_spaces({"front": RGB}), make_env(make_image_space(3, 32, 48)).spaces, "env=Other")
    actual = make_dict_spaces({"a": JOINTS, "b": JOINTS})
    check_policy_spaces(dataclasses.replace(actual, vectors=()), actual, "env=Other")
    assert actual == make_env(spaces.Box(-1, 1, (4,))).spaces


def test_action_bounds_are_compared_in_float32():
    def make_spaces(high):
        return Spaces({"vector": (2,)}, 1, action_low=[-1.0], action_high=[float(high)])

    check_policy_spaces(make_spaces(1.1), make_spaces(np.float32(1.1)), "env=Other")
    with pytest.raises(UsageError, match=r"to \[1.1\], but env=Other has from \[-1.0\] to \[1.2\]"):
        check_policy_spaces(make_spaces(1.1), make_spaces(np.float32(1.2)), "env=Other")
