"""The Meta-World tasks: agreement with Meta-World's own environment, seeding, images and observation keys."""

import pickle
from importlib import resources

import gymnasium
import numpy as np
import pytest

from lightning_rl.config import resolve_config
from lightning_rl.envs import EnvConfig, make_action_repeat_env, make_env
from lightning_rl.envs.registry import MODES
from lightning_rl.errors import UsageError
from lightning_rl.registration import METAWORLD_TASKS
from lightning_rl.spaces import BACKGROUND, FOREGROUND, GROUND

KEYS = ("pixels", "state", "mask")


@pytest.fixture(scope="module")
def pick_place():
    env = make_env(EnvConfig("metaworld_pick_place"))
    yield env
    env.close()


def make_reference_env(env):
    """Return an instance of Meta-World's own class, reset to the layout of `env` as its benchmark does."""
    from metaworld.types import Task

    task_class = type(env.env).__base__
    reference = task_class()
    task_data = {"env_cls": task_class, "rand_vec": env.env._last_rand_vec.copy(), "partially_observable": False}
    reference.set_task(Task("", pickle.dumps(task_data)))
    reference.reset()
    return reference


def run_scripted_frames(env, seed, frame_count):
    env.start_episode(seed, 0)
    for _ in range(frame_count):
        env.advance_frame(env.get_scripted_action())
    return env.observe(KEYS)


def test_task_names_are_those_of_metaworld(pick_place):
    from metaworld.env_dict import MT50_V3

    assert {f"{task.replace('_', '-')}-v3" for task in METAWORLD_TASKS.values()} == set(MT50_V3)


# The reward of window_open reads a pose that the first of two `reset_model` calls writes.
@pytest.mark.parametrize("task", ["pick_place", "window_open"])
def test_scripted_episode_succeeds_and_matches_metaworld(task):
    env = make_env(EnvConfig(f"metaworld_{task}"))
    run_scripted_frames(env, 0, 10)
    env.start_episode(1, 0)
    reference, success = make_reference_env(env), False
    while not success:
        action = env.get_scripted_action()
        reward, terminated, truncated, info = env.advance_frame(action)
        expected_obs, expected_reward, _, _, expected_info = reference.step(action)
        state = env.observe(["state"])["state"]
        np.testing.assert_allclose(state[np.r_[:18, 36:39]], expected_obs[np.r_[:18, 36:39]], atol=1e-5)
        assert reward == pytest.approx(expected_reward, abs=1e-4)
        success = info["success"]
        assert success == expected_info["success"]
        assert not (terminated or truncated)
    np.testing.assert_allclose(state[39:], np.r_[state[4:7] - state[:3], state[36:39] - state[:3]], atol=1e-6)


def test_grasp_detection_matches_metaworld(pick_place):
    pick_place.start_episode(0, 0)
    task, results = pick_place.env, set()
    object_id = task.model.geom("objGeom").id
    for _ in range(50):
        pick_place.advance_frame(pick_place.get_scripted_action())
        results.add((task.touching_object(object_id), type(task).__base__.touching_object(task, object_id)))
    assert results == {(False, False), (True, True)}


def test_episode_depends_only_on_its_seed(pick_place):
    first, second, repeated = (run_scripted_frames(pick_place, seed, 5) for seed in (0, 1, 0))
    np.testing.assert_equal(repeated, first)
    assert (first["state"][[4, 5, 36, 37, 38]] != second["state"][[4, 5, 36, 37, 38]]).all()
    np.testing.assert_equal(run_scripted_frames(make_env(EnvConfig("metaworld_pick_place")), 1, 5), second)


def test_episode_is_truncated_at_frame_500(pick_place):
    pick_place.start_episode(0, 0)
    pick_place.env.curr_path_length = 498
    assert [pick_place.advance_frame(np.zeros(4))[1:3] for _ in range(2)] == [(False, False), (False, True)]


def test_image_is_upright_and_mask_labels_the_goal(pick_place):
    obs = run_scripted_frames(pick_place, 0, 0)
    assert (obs["mask"][0, -1], obs["mask"][-1, -1], obs["mask"][-1, 0]) == (BACKGROUND, GROUND, FOREGROUND)
    red, _, blue = obs["pixels"].astype(int).transpose(2, 0, 1)
    assert obs["mask"].flat[(blue - red).argmax()] == FOREGROUND


def test_modes_change_only_the_table(pick_place):
    expected = run_scripted_frames(pick_place, 0, 2)
    obs = run_scripted_frames(make_env(EnvConfig("metaworld_pick_place", "marble")), 0, 2)
    np.testing.assert_equal([obs["state"], obs["mask"]], [expected["state"], expected["mask"]])
    is_changed = (obs["pixels"] != expected["pixels"]).any(-1)
    assert is_changed[obs["mask"] == GROUND].all()
    assert is_changed[obs["mask"] != GROUND].mean() < 0.05  # the antialiased edges of the table


def test_no_scene_uses_the_texture_of_a_test_mode(pick_place):
    xml_text = "".join(path.read_text() for path in (resources.files("metaworld") / "assets").rglob("*.xml"))
    assert "/wood2.png" in xml_text
    assert not [mode for mode in MODES["metaworld"] if f"/{mode}.png" in xml_text]


@pytest.mark.parametrize("camera", [None, "behindGripper"])
def test_layered_image_matches_a_single_pass(camera):
    env = make_env(EnvConfig("metaworld_pick_place", camera=camera))
    from lightning_rl.envs.meta_world import _label_static_geoms
    from lightning_rl.envs.rendering import Renderer

    run_scripted_frames(env, 0, 0)
    run_scripted_frames(env, 1, 0)  # the static layer has the goal, which moves between episodes
    for _ in range(20):
        env.advance_frame(env.get_scripted_action())
    reference = Renderer(
        env.env.model, env.env.data, env.renderer.camera, 168, False, _label_static_geoms(env.env.model)
    )
    obs, expected = env.observe(KEYS), reference.render_observation(KEYS)
    assert np.abs(obs["pixels"] - expected["pixels"].reshape(84, 2, 84, 2, 3).mean((1, 3))).max() <= 1
    foreground_fraction = (expected["mask"] == FOREGROUND).reshape(84, 2, 84, 2).mean((1, 3))
    np.testing.assert_equal(obs["mask"] == FOREGROUND, foreground_fraction >= 0.5)


def test_decimation_keeps_the_convex_hulls_and_a_tenth_of_the_faces(pick_place):
    model, original = pick_place.env.model, make_env(EnvConfig("metaworld_pick_place", stock_renderer=True)).env.model
    np.testing.assert_equal([model.mesh_vert, model.mesh_graph], [original.mesh_vert, original.mesh_graph])
    assert model.mesh_facenum.sum() < original.mesh_facenum.sum() / 10
    assert model.mesh("tabletop").facenum == 12  # a box


def test_proprioception_is_a_policy_input():
    run = resolve_config({"algo": "sac", "env": "metaworld_pick_place", "proprioception": True}).run
    env = make_action_repeat_env(run.make_env_config())
    env.reset(0)
    obs = env.observe(["vector", "state"])
    assert env.spaces.policy_observation_keys == ("pixels", "vector")
    np.testing.assert_allclose(obs["vector"], [*10 * (obs["state"][:3] - [0, 0.6, 0]), obs["state"][3]], atol=1e-5)


def test_issa_plus_defaults_to_the_scripted_teacher_and_adds_frames_for_a_learned_one():
    scripted, learned = (
        resolve_config({"algo": "issa_plus", "env": "metaworld_pick_place", **overrides})
        for overrides in ({}, {"teacher": "learned"})
    )
    assert scripted.method.teacher == "scripted"
    assert learned.run.frames * learned.run.warmup_fraction == pytest.approx(1200)
    assert learned.run.frames * (1 - learned.method.planned_teacher_fraction) == pytest.approx(scripted.run.frames)


def test_gymnasium_make_has_proprioception_only_for_metaworld():
    env = gymnasium.make("lightning_rl/metaworld_pick_place-v0", proprioception=True)
    obs, _ = env.reset(seed=0)
    assert {key: value.shape for key, value in obs.items()} == {"pixels": (9, 84, 84), "proprioception": (4,)}
    assert obs in env.observation_space
    with pytest.raises(UsageError, match="proprioception=True requires a Meta-World task"):
        gymnasium.make("lightning_rl/drawer_open-v0", proprioception=True)
