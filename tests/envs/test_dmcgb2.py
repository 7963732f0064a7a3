"""The camera modes and the screen modes of DMC-GB2."""

import functools
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from lightning_rl.config import resolve_config
from lightning_rl.envs import EnvConfig, make_env
from lightning_rl.envs.dmcgb2_protocol import get_setting_index, list_camera_angles
from lightning_rl.errors import UsageError
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND


def open_env(name, mode, episode_index=0, **settings):
    env = make_env(EnvConfig(name, mode, **settings))
    env.start_episode(5, episode_index)
    return closing(env)


@functools.cache
def render_training_scene(stock_renderer):
    with open_env("walker_walk", "train", stock_renderer=stock_renderer) as env:
        return env.observe(["pixels", "mask"])


@pytest.mark.parametrize(
    ("mode", "domain", "index", "expected_angles"),
    [
        ("rotate_hard", "hopper", 0, (0, 0, -180)),
        ("rotate_hard", "walker", 99, (0, 0, 176.4)),
        ("rotate_easy", "walker", 99, (0, 0, 88.2)),
        ("shift_hard", "walker", 1, (-9.2, -10, 0)),
        ("shift_hard", "cheetah", 25, (10, -10, 0)),
        ("shift_hard", "cartpole", 30, (8, -6, 0)),
        ("shift_hard", "finger", 55, (3.6, 12, 0)),
        ("shift_hard", "ball_in_cup", 99, (-6, -5.28, 0)),
        ("shift_easy", "finger", 75, (-4, 8, 0)),
        ("rotate_shift_hard", "cartpole", 75, (-8, 10, 90)),
        ("rotate_shift_easy", "finger", 25, (4, -4, -45)),
    ],
)
def test_camera_angles_follow_protocol(mode, domain, index, expected_angles):
    assert list_camera_angles(mode, domain)[index] == pytest.approx(expected_angles)


def test_100_episodes_use_each_setting_once_and_20_use_each_side_equally():
    indices = [get_setting_index(episode_index) for episode_index in range(100)]
    assert sorted(indices) == list(range(100))
    assert np.bincount(np.array(indices[:20]) // 25).tolist() == [5, 5, 5, 5]


def test_camera_rotates_about_its_own_axes_in_order_pan_tilt_roll():
    with open_env("cartpole_swingup", "train") as env:
        from lightning_rl.envs.camera_rotation import render_rotated_camera

        orientations = []
        env.renderer.render_observation = lambda keys: orientations.append(env.renderer.data.cam_xmat[0].copy())
        for angles in [(0, 0, 0), (90, 90, 0), (0, 90, 90)]:
            render_rotated_camera(env.renderer, np.array(angles), ["pixels"])
    (right, up, backward), *rotated = (orientation.reshape(3, 3).T for orientation in orientations)
    np.testing.assert_allclose(rotated, [[-backward, right, -up], [backward, -right, -up]], atol=1e-12)


@pytest.mark.parametrize("stock_renderer", [False, True])
def test_roll_of_180_degrees_flips_image_and_does_not_accumulate(stock_renderer):
    with open_env("walker_walk", "rotate_hard", stock_renderer=stock_renderer) as env:
        first, second = (env.observe(["pixels", "mask"]) for _ in range(2))
    upright = render_training_scene(stock_renderer)
    np.testing.assert_equal(first, second)
    assert np.abs(first["pixels"][::-1, ::-1].astype(int) - upright["pixels"]).mean() < 1
    assert (first["mask"][::-1, ::-1] == upright["mask"]).mean() > 0.98


@pytest.mark.parametrize(
    ("name", "mode"),
    [("finger_spin", "screen_video_hard"), ("ball_in_cup_catch", "rotate_shift_hard")],
)
def test_modes_do_not_change_state_or_reward(name, mode, video_root):
    trajectories = []
    for env_mode in ("train", mode):
        with open_env(name, env_mode, videos=video_root) as env:
            actions = np.random.default_rng(0).uniform(-1, 1, (3, *env.action_space.shape))
            keys = ["state"] if env_mode == "train" else ["state", "pixels"]
            trajectories.append([(env.advance_frame(action), env.observe(keys)["state"]) for action in actions])
    np.testing.assert_equal(*trajectories)


@pytest.mark.parametrize(
    ("mode", "stock_renderer", "hides_floor", "changes_colors"),
    [
        ("screen_video_easy", False, False, False),
        ("screen_video_hard", True, True, False),
        ("color_video_hard", False, False, True),
    ],
)
def test_screen_replaces_sky_and_only_screen_video_hard_hides_floor(
    mode, stock_renderer, hides_floor, changes_colors, video_root
):
    stock = render_training_scene(stock_renderer)
    with open_env("walker_walk", mode, videos=video_root, stock_renderer=stock_renderer) as env:
        env.observe(["mask"])  # it must not affect the next image
        obs = env.observe(["pixels", "mask"])
        source = env.get_provenance(1)["source"]
    is_gray = np.ptp(obs["pixels"], axis=-1) <= 4
    assert is_gray[stock["mask"] == BACKGROUND].mean() > 0.9
    assert is_gray[stock["mask"] == GROUND].mean() == pytest.approx(float(hides_floor), abs=0.15)
    foreground_change = np.abs(obs["pixels"].astype(int) - stock["pixels"])[stock["mask"] == FOREGROUND]
    assert (np.median(foreground_change) > 5) == changes_colors == ("deviation 0.2" in source)
    assert (obs["mask"] == stock["mask"]).all()


@pytest.mark.parametrize(
    ("name", "offset", "y"), [("walker_walk", (0, -1.07), 1.96), ("cheetah_run", (-0.05, 0.15), 1.6)]
)
def test_screen_follows_center_of_mass(name, offset, y, video_root):
    with open_env(name, "screen_video_easy", videos=video_root) as env:
        physics = env.env.physics
        physics.named.data.qpos["rootx"] += 7
        physics.forward()
        env.observe(["pixels"])
        x, _, z = physics.named.data.subtree_com["torso"]
        assert x > 6
        assert physics.named.data.site_xpos["video_screen"] == pytest.approx([x + offset[0], y, z + offset[1]])


def test_gymnasium_make_plays_next_clip_at_one_frame_per_step_in_a_loop(video_root):
    with gymnasium.make("lightning_rl/cartpole_swingup-v0", mode="screen_video_easy", videos=video_root) as env:
        env.reset(seed=0, options={"episode": 0})
        texture, brightness = env.unwrapped.simulator.renderer.model.tex_data[-6 * 256 * 256 * 3 :][:300], []
        for _ in range(4):
            obs, *_ = env.step(np.zeros(1, np.float32))
            brightness.append((texture.mean(), obs[-1, 10, 42]))
    texture_values, pixel_values = np.array(brightness).T
    assert texture_values == pytest.approx([80, 100, 60, 80], abs=3)
    assert pixel_values / texture_values == pytest.approx(pixel_values[0] / texture_values[0], rel=0.03)


def test_gymnasium_make_selects_camera_angles_by_episode_index():
    with gymnasium.make("lightning_rl/cartpole_swingup-v0", mode="shift_hard") as env:
        first, second, repeated = (env.reset(seed=0, options={"episode": index})[0] for index in (0, 1, 100))
    assert (first == repeated).all() and (first != second).any()


@pytest.mark.parametrize(
    ("env", "mode", "message"),
    [
        ("hopper_stand", "shift_easy", "pan and tilt limits only for the domains ball_in_cup, cartpole"),
        ("reacher_easy", "color_video_hard", "screen position"),
        ("cartpole_two_poles", "rotate_shift_hard", "one pole"),
        ("drawer_open", "rotate_easy", "Its modes are"),
    ],
)
def test_task_without_published_geometry_is_rejected_before_training(env, mode, message):
    with pytest.raises(UsageError, match=f"env={env} does not support mode '{mode}'.*{message}"):
        resolve_config({"algo": "issa_plus", "env": env, "modes": [mode]})


def test_roll_supports_any_task_and_camera():
    with open_env("hopper_stand", "rotate_hard", camera="back") as env:
        assert (env.render() != env.renderer.render_observation(["pixels"])["pixels"]).any()


def test_other_camera_and_missing_clips_are_rejected(tmp_path):
    with pytest.raises(UsageError, match="camera 0 only, got camera=back"):
        make_env(EnvConfig("walker_walk", "shift_hard", camera="back"))
    with pytest.raises(UsageError, match=r"Mode color_video_hard requires .*/video_hard contains none"):
        make_env(EnvConfig("walker_walk", "color_video_hard", videos=tmp_path))
