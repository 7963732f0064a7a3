"""Parsing, merging and validation of `env`, `env_kwargs`, `wrappers` and `env_variants`."""

import gymnasium
import numpy as np
import pytest
from user_envs import ConstantRewardEnv, DoubleReward

from lightning_rl.config import (
    parse_overrides,
    read_config_file,
    resolve_config,
    resolve_stored_config,
    write_config_file,
)
from lightning_rl.config.env_settings import is_replaceable
from lightning_rl.envs import make_action_repeat_env
from lightning_rl.errors import UsageError
from lightning_rl.storage.migration.settings import migrate_config
from lightning_rl.sweeps.spec import read_study


def resolve_arguments(*arguments):
    return resolve_config(parse_overrides(["algo=dqn", *arguments]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("3", 3), ("-0.5", -0.5), ("1e-3", 0.001), ("False", False), ("null", None), ("'3'", "3")],
        *[(text, text) for text in ("010", "no", "none", "4x4", "a: b #c", "")],
        *[(repr(text), text) for text in ("None", "1e-3", "True", " ", " a ")],
        ("[1, a, '2']", [1, "a", "2"]),
        ("{Lanes: 4}", {"Lanes": 4}),
    ],
)
def test_env_kwargs_are_typed_and_survive_the_config_file(text, expected, tmp_path):
    config = resolve_arguments(f"ENV-KWARGS.maxSpeed={text}")
    assert repr(config.run.env_kwargs) == repr({"maxSpeed": expected})
    write_config_file(config, tmp_path / "config.yaml")
    assert repr(resolve_config(read_config_file(tmp_path / "config.yaml")).run) == repr(config.run)


def test_dotted_key_overrides_one_entry():
    run = resolve_arguments("env_kwargs.road.lanes=2", "env_kwargs={g: 1, road: {lanes: 4, length: 9}}").run
    assert run.env_kwargs == {"g": 1, "road": {"lanes": 2, "length": 9}}


def test_variant_is_a_default_mode_and_inherits_env_kwargs():
    run = resolve_arguments("env_kwargs={a: 1, b: 2}", "env_variants.Heavy.env_kwargs.b=3").run
    assert run.modes == ("train", "heavy")
    variant = run.make_env_config("heavy")
    assert (variant.mode, variant.env_kwargs, variant.changes) == ("train", {"a": 1, "b": 3}, "env_kwargs.b=3")
    assert run.make_env_config().env_kwargs == {"a": 1, "b": 2}


def test_overrides_replace_a_stored_variant_and_append_a_new_one():
    stored = resolve_arguments("env_kwargs.a=1", "env_variants.old.env_kwargs.a=2").to_dict()
    variants = {"old": {"env_kwargs": {"b": 3}}, "new": {"env": "CartPole-v0"}}
    run = resolve_stored_config(stored, {"env_variants": variants, "env_kwargs": {}}).run
    assert (run.env_variants, run.env_kwargs, run.modes) == (variants, {}, ("train", "old", "new"))


def test_removed_variant_leaves_the_stored_modes():
    stored = resolve_arguments("env_variants.old.env_kwargs.a=2", "validation_modes=[old]").to_dict()
    run = resolve_stored_config(stored, {"env_variants": {}}).run
    assert (run.modes, run.validation_modes) == (("train",), ())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Arm-v0"}, "env=Arm-v0 is not registered.* env=module:Arm-v0"),
        ({"env": "missing_module:Arm-v0", "episode_frames": 7}, "Cannot import 'missing_module' for env"),
        ({"wrappers": ["missing_module:Wrapper"]}, "Cannot import 'missing_module' for wrappers"),
        ({"env_variants": {"arm": {"env": "Arm-v0"}}, "modes": ["arm"]}, "env=Arm-v0 is not registered"),
    ],
)
def test_stored_names_are_looked_up_only_when_the_environment_is_created(settings, message):
    run = resolve_stored_config(resolve_arguments().to_dict() | settings, {"episodes": 2}).run
    with pytest.raises(UsageError, match=message):
        make_action_repeat_env(run.make_env_config(run.modes[0]))


def test_overrides_of_a_stored_config_are_looked_up():
    with pytest.raises(UsageError, match="Unknown env 'Arm-v0'"):
        resolve_stored_config(resolve_arguments().to_dict(), {"env": "Arm-v0"})


@pytest.mark.parametrize(
    ("stored_env", "env", "expected"),
    [
        ("Series-v0", "user_envs:Series-v0", True),
        ("Series-v0", "user_envs:ConstantReward-v0", False),
        ("SignEnv", "user_envs:SignEnv", False),
        ("__main__:make_env", "CartPole-v1", True),
    ],
)
def test_stored_id_is_replaceable_only_by_the_same_id(stored_env, env, expected):
    assert is_replaceable("env", stored_env, env) == expected


def test_list_under_dotted_key_is_a_sweep_axis(workdir):
    study = read_study(None, ["algo=dqn", "env_kwargs.g=[1, 2.5]", "wrappers=[user_envs:DoubleReward]"])
    assert [run.config.run.env_kwargs for run in study.runs] == [{"g": 1}, {"g": 2.5}]
    assert len({run.key for run in study.runs}) == 2


def test_callables_are_stored_by_name():
    def resolve_env(reward):
        return resolve_config({"algo": "dqn", "env": lambda: ConstantRewardEnv(reward)}).run.env

    run = resolve_config({"algo": "dqn", "env": ConstantRewardEnv, "wrappers": [DoubleReward]}).run
    assert (run.env, run.wrappers) == ("user_envs:ConstantRewardEnv", ("user_envs:DoubleReward",))
    assert resolve_env(1) == resolve_env(1) != resolve_env(2)


def test_state_observations_have_no_visual_modes():
    assert resolve_config({"algo": "sac", "env": "cheetah_run", "observation": "state"}).run.modes == ("train",)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": ConstantRewardEnv()}, "Pass a function"),
        ({"env": "user_envs:make_missing"}, "Unknown env 'make_missing'"),
        ({"env_kwargs": "g"}, "env_kwargs must be a mapping"),
        ({"env_kwargs": {"goal": np.zeros(2)}}, "env_kwargs.goal=.* cannot be stored"),
        ({"env_kwargs": {"limit": float("inf")}}, "env_kwargs.limit=inf cannot be stored"),
        ({"wrappers": ["ClipAction"]}, "wrappers=ClipAction must name"),
        ({"wrappers": ["missing_module:Wrapper"]}, "Cannot import 'missing_module' for wrappers"),
        ({"env_variants": {"train": {"camera": 1}}}, "no built-in mode"),
        ({"env_variants": {"a/b": {"camera": 1}}}, "letters, digits and underscores"),
        ({"env_variants": {"heavy": {}}}, "must set at least one"),
        ({"env_variants.heavy.env_kwarg.g": 1}, "Did you mean 'env_kwargs'"),
        ({"env_variants.heavy.camera": 1, "modes": ["heavi"]}, "Did you mean 'heavy'"),
        ({"env": "walker_walk", "observation": "state", "modes": ["color_hard"]}, "changes only images"),
    ],
)
def test_invalid_setting_is_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        resolve_config({"algo": "dqn", **settings})


def test_unreachable_episode_frames_logs_the_fix(monkeypatch):
    warnings = []
    monkeypatch.setattr("lightning_rl.config.env_settings._log_unreachable_limit", lambda *args: warnings.append(args))
    resolve_arguments("env=user_envs:Series-v0", "preset=debug")
    resolve_arguments("env=user_envs:Series-v0", "episode_frames=11")
    assert warnings == [("user_envs:Series-v0", 11, gymnasium.spec("Series-v0").max_episode_steps)]


@pytest.mark.parametrize(("env", "expected"), [("MountainCar-v0", {"max_episode_steps": 230}), ("walker_walk", {})])
def test_format_1_episode_frames_still_replaces_the_registered_limit(env, expected):
    assert migrate_config({"algo": "dqn", "env": env, "episode_frames": 230}, version=1)["env_kwargs"] == expected
