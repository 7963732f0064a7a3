"""Resolution and validation of settings."""

import pytest

from lightning_rl.config import list_algos, load_builtin_config, make_unknown_setting_error, resolve_config
from lightning_rl.errors import UsageError
from lightning_rl.settings import Scope


@pytest.mark.parametrize("algo", list_algos())
def test_every_preset_resolves_and_round_trips(algo):
    for preset in {"default", "debug", *load_builtin_config(f"method/{algo}").get("presets", {})}:
        config = resolve_config({"algo": algo, "preset": preset})
        assert resolve_config(config.to_dict()) == config


def test_override_precedes_preset_which_precedes_env_defaults():
    layers = [{}, {"env": "Acrobot-v1"}, {"preset": "debug"}, {"batch_size": "5"}]
    settings, batch_sizes = {"algo": "dqn"}, []
    for layer in layers:
        settings |= layer
        batch_sizes.append(resolve_config(settings).method.batch_size)
    assert batch_sizes == [64, 128, 8, 5]


def test_warmup_fraction_overrides_warmup_frames_of_preset():
    assert resolve_config({"algo": "dqn", "preset": "debug"}).run.warmup_frames == 64
    assert resolve_config({"algo": "dqn", "preset": "debug", "warmup_fraction": 0.5}).run.warmup_frames is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "isa"}, "Did you mean 'issa'"),
        ({"algo": "toy_envs:PixelBanditEnv"}, "not a subclass"),
        ({"learning_rat": "1"}, "Did you mean 'learning_rate'"),
        ({"preset": "sb3_zoo"}, "paper"),
        ({"discount": "1.5"}, "discount=1.5: it should be less than or equal to 1"),
        ({"learning_rate": "nan"}, "finite"),
        ({"frames": "1.5"}, "frames=1.5"),
        ({"name": "${oc.env:HOME}"}, "never read variables"),
        ({"name": "x" * 201}, "got 201"),
        ({"modes": []}, "modes is empty"),
        ({"width": "8"}, "renamed to 'hidden_dim'"),
        ({"algo": "issa", "handover": "1"}, "renamed to 'student_action_probability'"),
        ({"algo": "issa_plus", "handover": "1"}, "renamed to 'teacher_decay_fraction'"),
        ({"algo": "dqn", "handover": "1"}, "'handover'. (?!It was renamed)"),
        ({"gamma": "0.9"}, "is 'discount'"),
        ({"lr": "0.1"}, "is 'learning_rate'"),
        ({"total_timesteps": "9"}, "is 'frames'"),
        ({"learning_starts": "9"}, "is 'warmup_frames'"),
    ],
)
def test_invalid_setting_raises_usage_error(settings, message):
    with pytest.raises(UsageError, match=message):
        resolve_config(settings)


def test_renamed_slurm_setting_is_named():
    assert "'array_parallelism'" in str(make_unknown_setting_error("slurm setting", "at_once", ["array_parallelism"]))


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (
            Scope.RESUME,
            "frames modes episodes videos save_video log_model pretrained_weights_path checkpoint_seconds keep_replay "
            "env_variants overlay_images execution accelerator precision threads "
            "num_workers worker_timeout_seconds env_isolation loggers reward_threshold",
        ),
        (Scope.RESUME_TAGGED, "accelerator precision reward_threshold"),
        (
            Scope.EVALUATION,
            "modes episodes videos seed stock_renderer precision threads env env_kwargs wrappers camera env_variants "
            "num_workers worker_timeout_seconds env_isolation uint32_seeds",
        ),
        (
            Scope.SWEEP,
            "env_variants modes episodes videos save_video log_model checkpoint_seconds keep_replay execution "
            "num_workers worker_timeout_seconds env_isolation loggers",
        ),
        (
            Scope.POOLED,
            "env_variants seed name threads execution save_video log_model checkpoint_seconds keep_replay modes videos "
            "num_workers worker_timeout_seconds env_isolation loggers uint32_seeds",
        ),
    ],
)
def test_scope_selects_expected_settings(scope, expected):
    assert set(resolve_config({"algo": "svea"}).get_setting_names(scope)) == set(expected.split())
