"""Training, evaluation, sweeps and reports on users' environments and their variants."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import make_debug_config
from space_envs import register_env
from user_envs import ConstantRewardEnv, SignEnv, make_clipped_env, transform_pixels

import lightning_rl
from lightning_rl import UsageError
from lightning_rl.envs import callables
from lightning_rl.reports.loading import read_results
from lightning_rl.storage.sweep_manifest import get_sweep_directory
from lightning_rl.sweeps.job import run_job
from lightning_rl.sweeps.spec import read_study

pytestmark = pytest.mark.usefixtures("workdir")

STUDY = """
algo: dqn
preset: debug
env: user_envs:Series-v0
frames: 96
threads: 1
log_model: false
save_video: false
env_variants:
  generous: {env_kwargs: {reward: %d}}
"""


def train(algo="dqn", **settings):
    return lightning_rl.train(**make_debug_config(algo, frames=96, **settings), progress=False)


def test_scores_have_success_and_true_return_and_eval_changes_the_environment(cli):
    result = train(env=make_clipped_env, env_kwargs={"reward": 10, "info": {"is_success": np.float32(1)}})
    assert [result.scores["train"][key] for key in ("return", "true_return", "success")] == [10, 100, 1]

    status, stdout, _ = cli("eval", result.run, "env_kwargs.row_count=5", "--json")
    score = json.loads(stdout)["scores"]["train"]
    assert (status, score["true_return"], score["source"]) == (0, 50, "env_kwargs.row_count=5")

    scores = lightning_rl.evaluate(result.run, env_variants={"plain": {"env": "user_envs:Series-v0"}})
    assert {mode: score["return"] for mode, score in scores.items()} == {"train": 10, "plain": 100}

    status, _, stderr = cli("eval", result.run, "env_kwargs.size=2")
    assert status == 2 and "env_kwargs.size=2" in stderr
    status, _, stderr = cli("resume", result.run, "env_kwargs.reward=1")
    assert status == 2 and "env_kwargs cannot change" in stderr


def test_run_with_lambda_loads_without_it_and_resumes_with_it(cli, monkeypatch):
    result = train(env=lambda: ConstantRewardEnv(2.0))
    assert lightning_rl.evaluate(result.run)["train"]["return"] == 20
    monkeypatch.setattr(callables, "_callables_by_name", {})  # as in a new process
    assert lightning_rl.load(result.run).act(np.float32([0])) in (0, 1)
    with pytest.raises(UsageError, match="Pass it again"):
        lightning_rl.evaluate(result.run)
    arguments = "export", result.run, "--out", "policy.pt2"
    for overrides, message in [([], "Pass it again"), (["env=CartPole-v1"], "input shapes"), (["seed=1"], "Unknown")]:
        status, _, stderr = cli(*arguments, *overrides)
        assert status == 2 and message in stderr
    assert cli(*arguments, "env=user_envs:ConstantRewardEnv", "wrappers=[user_envs:DoubleReward]")[0] == 0
    resumed = lightning_rl.resume(result.run, env=lambda: ConstantRewardEnv(2.0), frames=192, progress=False)
    assert (resumed.frames, resumed.scores["train"]["return"]) == (192, 20)


def test_run_on_an_unregistered_id_loads_and_accepts_its_module(workdir, monkeypatch):
    (workdir / "arm_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Arm-v0', 'user_envs:ConstantRewardEnv')"
    )
    monkeypatch.syspath_prepend(workdir)
    gymnasium.register("Arm-v0", ConstantRewardEnv)
    result = train(env="Arm-v0")
    del gymnasium.registry["Arm-v0"]  # as in a new process
    assert lightning_rl.load(result.run).act(np.float32([0])) in (0, 1)
    for function in (lightning_rl.evaluate, lightning_rl.resume):
        with pytest.raises(UsageError, match="as env=module:Arm-v0"):
            function(result.run)
    assert lightning_rl.evaluate(result.run, env="arm_envs:Arm-v0")["train"]["return"] == 10
    assert lightning_rl.resume(result.run, env="arm_envs:Arm-v0", frames=192, progress=False).frames == 192
    del gymnasium.registry["Arm-v0"]


def test_sweep_evaluates_a_changed_variant_without_training_again(workdir):
    get_sweep_directory("variants").mkdir(parents=True, exist_ok=True)
    for reward in (2, 3):
        (workdir / "variants.yaml").write_text(STUDY % reward)
        assert run_job(read_study("variants.yaml").runs[0]).failure is None
        (run,) = read_results("variants").runs
        scores = [(score.mode, score.source, score.values["return"]) for score in run.scores]
        variant_scores = [("generous", f"env_kwargs.reward={value}", 10 * value) for value in range(2, reward + 1)]
        assert scores == [("train", "", 10), *variant_scores]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": lambda: wrappers.NormalizeObservation(ConstantRewardEnv())}, "standardize_observations=true"),
        ({"env": ConstantRewardEnv, "env_variants.wide.env_kwargs.size": 2}, "environment with env_kwargs.size=2"),
        ({"algo": "issa_plus", "env": "Pendulum-v1"}, "set observation=pixels"),
    ],
)
def test_unusable_environment_is_rejected_before_training(settings, message):
    with pytest.raises(UsageError, match=message):
        train(**settings)


def test_old_gym_api_exits_with_status_2(cli):
    status, _, stderr = cli("train", "algo=dqn", "preset=debug", "env=user_envs:OldStepEnv")
    assert status == 2 and "step returns 4 values" in stderr


@pytest.mark.parametrize(
    ("algo", "env", "observation"), [("sac", "cartpole_swingup", "state"), ("sac", "Hopper-v5", "pixels")]
)
def test_evaluate_policy_reproduces_the_score_of_a_run(algo, env, observation):
    settings = {"env": env, "observation": observation, "action_repeat": 2, "episode_frames": 8, "episodes": 2}
    settings |= {"image_size": 40} if observation == "pixels" else {}
    config = make_debug_config(algo, precision="float32", frames=64, warmup_frames=16, **settings)
    result = lightning_rl.train(**config, progress=False)
    scores = lightning_rl.evaluate_policy(lightning_rl.load(result.run).act, **settings)
    assert scores["train"]["return"] == pytest.approx(result.scores["train"]["return"], rel=1e-4)


def test_evaluate_policy_covers_modes_and_hides_privileged_keys():
    observations = []

    def act(obs):
        observations.append(obs)
        return [0.5]

    settings = {"modes": ["train", "color_hard"], "episodes": 1, "episode_frames": 16, "image_size": 32}
    scores = lightning_rl.evaluate_policy(act, env="cartpole_balance", **settings)
    assert scores["train"]["return"] == scores["color_hard"]["return"] > 0 and "source" in scores["color_hard"]
    assert [obs.shape for obs in observations] == [(9, 32, 32)] * 8
    assert (observations[0] != observations[4]).any()


def test_evaluate_policy_passes_a_gymnasium_observation_unchanged():
    starts = []
    scores = lightning_rl.evaluate_policy(
        lambda obs: obs["target"] - 2, "toy_envs:DictBandit-v0", episodes=5, on_episode_start=lambda: starts.append(0)
    )
    assert (scores["train"]["return"], len(starts)) == (1, 5)


@pytest.mark.parametrize(
    ("action", "settings", "message"),
    [
        ((np.zeros(1), None), {}, "must return one action of Box"),
        ([np.nan], {}, "must return one action of Box"),
        ([0], {"batch_size": 8}, "Unknown setting for evaluate_policy"),
        ([0], {"image_size": 64}, "image_size=64 has no effect"),
        ([0], {"proprioception": True}, "proprioception=True has no effect"),
        ([0], {"frame_stack": 0}, "frame_stack must be a positive integer"),
        ([0], {"frame_stack": 2}, "frame_stack=2 has no effect"),
        ([0], {"privileged": True}, "privileged=True has no effect"),
    ],
)
def test_evaluate_policy_rejects_invalid_input(action, settings, message):
    with pytest.raises(UsageError, match=message):
        lightning_rl.evaluate_policy(lambda obs: action, env="Pendulum-v1", **settings)


@pytest.mark.parametrize("algo", ["ddqn", "sac"])
def test_standardized_policy_acts_on_raw_observations(algo):
    settings = {"env": SignEnv, "env_kwargs.discrete": algo == "ddqn", "standardize_observations": True}
    settings |= {"frames": 200, "update_every": 2, "learning_rate": 0.01, "reward_scale": 1, "episodes": 8}
    result = lightning_rl.train(**make_debug_config(algo, **settings), progress=False)
    assert result.scores["train"]["return"] > 0.9
    assert lightning_rl.load(result.run).act(np.float32([[999], [1001]])).round().ravel().tolist() == [0, 1]


@pytest.mark.parametrize("env", ["cartpole_balance", "Pendulum-v1"])
def test_evaluate_policy_stacks_wrapped_pixels_of_any_layout(env):
    def observe_first_step(function):
        observations = []
        settings = {"modes": ["train"], "episodes": 1, "episode_frames": 1, "image_size": 32, "observation": "pixels"}
        wrappers = [lambda env: transform_pixels(env, function)]
        lightning_rl.evaluate_policy(lambda obs: observations.append(obs) or [0.0], env, wrappers=wrappers, **settings)
        return observations[0]

    expected = observe_first_step(lambda image: image)
    assert expected.shape == (9, 32, 32)
    np.testing.assert_array_equal(observe_first_step(lambda image: image.transpose(2, 0, 1)), expected)
    np.testing.assert_array_equal(observe_first_step(lambda image: image[..., 0]), expected[::3])


def test_eval_and_resume_reject_reordered_keys(monkeypatch):
    subspaces = [(key, spaces.Box(0, 1, (2,))) for key in "ab"]
    name, reordered_name = (
        register_env(spaces.Dict(items), spaces.Discrete(2)) for items in (subspaces, subspaces[::-1])
    )
    result = train(env=name)
    monkeypatch.setitem(gymnasium.registry, name, gymnasium.registry[reordered_name])
    with pytest.raises(UsageError, match=r"the inputs a \(vector of 2\), b"):
        lightning_rl.evaluate(result.run)
    with pytest.raises(UsageError, match=r"the inputs a \(vector of 2\), b"):
        lightning_rl.resume(result.run, frames=192, progress=False)
