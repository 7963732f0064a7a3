"""The test modes of dm_control and DrawerWorld, and their video backgrounds."""

import colorsys
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from lightning_rl.envs import EnvConfig, make_action_repeat_env, make_env
from lightning_rl.envs.backgrounds import VideoBackgrounds
from lightning_rl.envs.dmcgb2_protocol import DMCGB2_MODES
from lightning_rl.envs.registry import MODES
from lightning_rl.errors import UsageError
from lightning_rl.runtime.opengl import load_opengl
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND

OBSERVATION_KEYS = ("pixels", "state", "mask")


def run_random_steps(config, step_count=3, seed=5):
    """Return the final observation and the rewards of `step_count` seeded random actions."""
    env = make_action_repeat_env(config)
    env.reset(seed)
    actions = np.random.default_rng(0).uniform(-1, 1, (step_count, env.spaces.action_size))
    rewards = [env.step(action).reward for action in actions]
    obs = env.observe(OBSERVATION_KEYS)
    env.close()
    return obs, rewards


@pytest.mark.parametrize(("name", "family"), [("walker_walk", "dmc"), ("drawer_open", "drawer")])
def test_modes_change_pixels_but_not_state_mask_or_reward(name, family, video_root):
    modes = [mode for mode in MODES[family] if mode not in DMCGB2_MODES]
    results = [run_random_steps(EnvConfig(name, mode, 2, videos=video_root)) for mode in modes]
    assert len({obs["pixels"].tobytes() for obs, _ in results}) == len(results)
    assert len({(obs["state"].tobytes(), obs["mask"].tobytes(), *rewards) for obs, rewards in results}) == 1


def test_second_env_does_not_change_observations_of_first():
    env = make_action_repeat_env(EnvConfig("cartpole_swingup", "color_hard"))
    env.reset(0)
    expected = env.observe(OBSERVATION_KEYS)
    run_random_steps(EnvConfig("finger_spin", "video_synthetic", image_size=64))
    np.testing.assert_equal(env.observe(OBSERVATION_KEYS), expected)


def test_set_colors_matches_recompiled_model():
    env = make_env(EnvConfig("cartpole_swingup", "color_hard"))
    import mujoco

    from lightning_rl.envs.visual_modes import get_texture_view

    env.visual_mode.set_colors(np.array([0.1, 0.2, 0.3]), np.array([0.5, 0.0, 0.25]), np.array([0.9, 0.1, 0.5]))
    reference_model = mujoco.MjModel.from_xml_string("""<mujoco><asset>
        <texture name="skybox" type="skybox" builtin="gradient" rgb1=".9 .1 .5" rgb2="0 0 0" width="800" height="800"
                 mark="random" markrgb="1 1 1"/>
        <texture name="grid" type="2d" builtin="checker" rgb1=".5 0 .25" rgb2=".6 .1 .35" width="300" height="300"
                 mark="edge" markrgb=".2 .3 .4"/></asset></mujoco>""")
    for name in ("skybox", "grid"):
        texture = get_texture_view(env.renderer.model, name).astype(int)
        assert np.abs(texture - get_texture_view(reference_model, name)).max() <= 2


def test_chroma_key_matches_hsv_reference():
    load_opengl()
    from lightning_rl.envs.visual_modes import compute_chroma_key_mask

    pixels = np.random.default_rng(0).integers(256, size=(100, 100, 3), dtype=np.uint8)
    hue, saturation, value = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in pixels.reshape(-1, 3) / 255]).T
    hue, saturation, value = (360 * hue).round(9), (255 * saturation).round(9), (255 * value).round(9)
    expected = (hue >= 100) & (hue <= 185) & (saturation >= 80) & (value >= 70)
    assert (compute_chroma_key_mask(pixels).ravel() == expected).all()


def test_video_easy_replaces_sky_and_video_hard_also_replaces_floor(video_root):
    def compute_replaced_fraction(mode, label):
        obs, _ = run_random_steps(EnvConfig("walker_walk", mode, videos=video_root))
        return (np.abs(obs["pixels"].astype(int) - 60).max(0) <= 3)[obs["mask"] == label].mean()

    assert compute_replaced_fraction("video_easy", BACKGROUND) > 0.9
    assert compute_replaced_fraction("video_easy", GROUND) < 0.05
    assert compute_replaced_fraction("video_hard", GROUND) > 0.8
    assert compute_replaced_fraction("video_hard", FOREGROUND) < 0.2


def test_clips_cycle_in_natural_order_from_index_1(video_root):
    backgrounds = VideoBackgrounds(video_root, "video_hard", 16)
    for episode_index, brightness in enumerate([60, 120, 0]):
        frames = backgrounds.iterate_frames(None, episode_index)
        expected = [brightness, brightness + 20, brightness + 40, brightness]
        assert [next(frames).mean() for _ in range(4)] == pytest.approx(expected, abs=3)


def test_provenance_identifies_clips_used(video_root):
    get_provenance = VideoBackgrounds(video_root, "video_hard", 16).get_provenance
    assert get_provenance(5)["clip_names"] == ["video0.mp4", "video2.mp4", "video10.mp4"]
    assert get_provenance(1)["clip_names"] == ["video2.mp4"]
    assert get_provenance(1)["source"] != get_provenance(3)["source"] == get_provenance(5)["source"]


def test_unreadable_video_directory_is_rejected(video_root, monkeypatch):
    monkeypatch.setattr(Path, "iterdir", Mock(side_effect=PermissionError(13, "Permission denied")))
    with pytest.raises(UsageError, match="video_hard: Permission denied"):
        VideoBackgrounds(video_root, "video_hard", 16)


def test_missing_or_corrupt_clips_are_rejected(tmp_path):
    with pytest.raises(UsageError, match="make assets"):
        VideoBackgrounds(tmp_path, "video_easy", 16)
    (tmp_path / "video_easy").mkdir()
    (tmp_path / "video_easy/corrupt.mp4").write_text("not a video")
    with pytest.raises(UsageError, match=r"corrupt\.mp4"):
        VideoBackgrounds(tmp_path, "video_easy", 16)


def test_make_assets_fetches_only_clips_of_pinned_commit(tmp_path, video_root, monkeypatch):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", "-C", tmp_path / "origin", *identity, *arguments], text=True).strip()

    data_directory = shutil.copytree(video_root, tmp_path / "origin/src/env/data")
    (data_directory / "color_hard.pt").write_text("not a clip")
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "pinned")
    pinned_commit = run_git("rev-parse", "HEAD")
    run_git("rm", "-r", "src")
    run_git("commit", "-m", "later")
    monkeypatch.chdir(tmp_path)
    variables = [f"ASSETS_URL=file://{tmp_path}/origin", f"ASSETS_COMMIT={pinned_commit}"]
    for _ in range(2):  # the target is idempotent
        subprocess.check_call(["make", "-f", Path(__file__).parents[2] / "Makefile", "assets", *variables])
    assert VideoBackgrounds(None, "video_hard", 16).get_provenance(3)["clips"] == 3
    assert not list(Path("assets").rglob("*.pt"))
