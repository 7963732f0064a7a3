"""Migration of stored settings: configs, MLflow parameters and sweep keys. A new setting goes in `_ADDED_SETTINGS`.

A user's method can reuse a renamed name for its own purposes, so settings are renamed by the class that declared them.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

CONFIG_VERSION = 2
CONFIG_VERSION_PARAM = "config_version"  # an MLflow parameter, which runs of format 1 lack
RENAMED_ARGUMENTS = {"--film": "--video-directory", "film_to": "video_directory"}

_DQN_ALGOS = ("dqn", "ddqn", "ddqn_per", "svm_rfe")
_SAC_ALGOS = ("sac", "drq", "svea", "soda", "pad")
_TEACHER_ALGOS = ("issa", "dil", "issa_plus")
_DDPG_ALGOS = ("drqv2", "issa", "dil", "issa_plus")


class _AddedSetting(NamedTuple):
    name: str
    previous_value: Any  # reproduces the runs that were stored before the setting existed
    algos: tuple[str, ...] | None = None  # None: every method


# One line here completes stored configs and MLflow parameters, and keeps sweep keys unchanged.
_ADDED_SETTINGS = (
    _AddedSetting("execution", "auto"),
    _AddedSetting("overlap_collection", False),
    _AddedSetting("num_workers", None),
    _AddedSetting("worker_timeout_seconds", 120.0),
    _AddedSetting("env_kwargs", {}),
    _AddedSetting("wrappers", []),
    _AddedSetting("observation", "auto"),
    _AddedSetting("camera", None),
    _AddedSetting("proprioception", False),
    _AddedSetting("standardize_observations", False),
    _AddedSetting("env_variants", {}),
    _AddedSetting("reward_threshold", None),
    _AddedSetting("init_checkpoint", None),
    _AddedSetting("loggers", []),
    _AddedSetting("frame_stack", None),
    _AddedSetting("policy_keys", None),
    _AddedSetting("privileged_keys", None),
    _AddedSetting("image_layout", "auto"),  # `_infer_conversion_settings` corrects these two from the checkpoint
    _AddedSetting("integer_actions", "round"),
    _AddedSetting("four_channel_images", "auto"),
    _AddedSetting("env_isolation", "auto"),
    _AddedSetting("uint32_seeds", True),
    _AddedSetting("per_rank_sizes", False),  # `migrate_config` corrects this for several ranks
    _AddedSetting("critic_projection_tau", None, _SAC_ALGOS),
    _AddedSetting("full_warmup_updates", False, _SAC_ALGOS),
    _AddedSetting("reset_adaptation_optimizer", False, ("pad",)),
    _AddedSetting("layer_norm", False, _SAC_ALGOS),
    _AddedSetting("reward_scale", 1.0, _DQN_ALGOS + _SAC_ALGOS + _DDPG_ALGOS),
    _AddedSetting("saturation_loss_weight", 0.0, _DDPG_ALGOS),
    _AddedSetting("teacher_state_noise_std", 0.0, ("issa_plus",)),
    _AddedSetting("short_episode_frames", None, _TEACHER_ALGOS),
    _AddedSetting("muon_lr", 0.0, ("issa_plus",)),
    _AddedSetting("teacher", "learned", ("issa_plus",)),
    _AddedSetting("max_teacher_fraction", 0.6, ("issa_plus",)),
    _AddedSetting("student_episode_frames", None, ("issa_plus",)),
    _AddedSetting("frames_after_success", None, ("issa_plus",)),
    _AddedSetting("foreground_color_scale", 1.0, ("issa_plus",)),
    _AddedSetting("state_target_indices", [], ("issa_plus",)),
    _AddedSetting("teacher_learner", "adam", _TEACHER_ALGOS),
    _AddedSetting("teacher_hidden_dim", 128, _TEACHER_ALGOS),
    _AddedSetting("teacher_lr", 3e-3, _TEACHER_ALGOS),
    _AddedSetting("teacher_tau", 0.1, _TEACHER_ALGOS),
    _AddedSetting("teacher_state_noise_std", 0.1, ("issa", "dil")),
    _AddedSetting("student_batch_size", None, ("issa", "dil")),
    _AddedSetting("state_weight", 25.0, ("issa", "dil")),  # without effect, because stored runs have the `adam` teacher
    _AddedSetting("final_lr_scale", 0.1, ("issa", "dil")),
)


@dataclass(frozen=True)
class _SettingGroup:
    """The settings that one dataclass of release 0.1 declared."""

    algos: tuple[str, ...] | None  # the built-in methods that inherit them; None: every method
    unchanged: str  # separated by spaces
    renamed: dict[str, str]

    @property
    def current_names(self) -> dict[str, str]:
        """The current name of each setting, by its format-1 name."""
        return {name: name for name in self.unchanged.split()} | self.renamed

    def is_inherited(self, algo: str, names: Collection[str], version: int) -> bool:
        """Whether `algo` inherits the group. A user's method does if `names` has all of the group's settings."""
        if self.algos is None or ":" not in algo:
            return self.algos is None or algo in self.algos
        added_names = {setting.name for setting in _ADDED_SETTINGS}
        pairs = [(old, new) for old, new in self.current_names.items() if new not in added_names]
        return all((old if version == 1 else new) in names for old, new in pairs)


_SETTING_GROUPS = (
    _SettingGroup(
        None,
        "algo env preset name seed frames warmup_frames num_envs action_repeat image_size episode_frames "
        "stock_renderer validations validation_episodes validation_modes modes episodes videos log_model accelerator "
        "devices num_nodes precision execution threads checkpoint_seconds keep_replay "
        "encoder learning_rate batch_size update_every discount n_step",
        {
            "warmup_share": "warmup_fraction",
            "warmup_updates": "warmup_gradient_steps",
            "replay_steps": "buffer_size",
            "deliver": "policy_selection",
            "film": "save_video",
            "weights": "pretrained_weights_path",
            "width": "hidden_dim",
            "updates": "gradient_steps",
            "target_rate": "tau",
        },
    ),
    _SettingGroup(
        _DQN_ALGOS,
        "double dueling prioritized alpha gate xi gate_window",
        {
            "target_every": "target_update_interval",
            "max_gradient_norm": "max_grad_norm",
            "last_rate_share": "final_lr_fraction",
            "rescale": "normalize_observations",
            "input_gain": "observation_scale",
            "last_epsilon": "exploration_final_eps",
            "epsilon_share": "exploration_fraction",
            "explore_hold": "max_exploration_repeat",
            "first_beta": "initial_beta",
            "gate_rate": "gate_admission_probability",
            "gate_every": "gate_refit_interval",
            "gate_survivors": "rfe_num_features",
        },
    ),
    _SettingGroup(
        _SAC_ALGOS,
        "layer_norm reward_scale",
        {
            "projection": "feature_dim",
            "first_temperature": "init_temperature",
            "temperature_rate": "temperature_lr",
            "encoder_target_rate": "encoder_tau",
            "actor_every": "actor_update_interval",
        },
    ),
    _SettingGroup(
        ("soda", "pad"), "crop", {"auxiliary_rate": "auxiliary_lr", "auxiliary_every": "auxiliary_update_interval"}
    ),
    _SettingGroup(
        ("soda",),
        "auxiliary_batch_size augment overlay_images",
        {"auxiliary_width": "auxiliary_hidden_dim", "auxiliary_target_rate": "auxiliary_tau"},
    ),
    _SettingGroup(("svea",), "augmented_weight augment overlay_images", {}),
    _SettingGroup(("pad",), "adaptation_batch_size", {}),
    _SettingGroup(
        _DDPG_ALGOS,
        "layer_norm reward_scale",
        {
            "projection": "feature_dim",
            "first_noise": "initial_stddev",
            "last_noise": "final_stddev",
            "noise_share": "stddev_decay_fraction",
            "noise_clip": "stddev_clip",
            "pessimism": "min_q_weight",
            "saturation_cost": "saturation_loss_weight",
        },
    ),
    _SettingGroup(
        ("issa", "dil"),
        "augment shift",
        {
            "transfer_share": "transfer_fraction",
            "handover": "student_action_probability",
            "features": "encoder_output_dim",
            "encoder_rate": "encoder_lr",
            "teacher_image_gain": "teacher_feature_scale",
            "views": "num_cached_views",
            "view_hold": "view_resample_interval",
            "color_spread": "color_jitter_std",
            "blend": "max_overlay_alpha",
            "anneal": "anneal_lr",
            "alone_rate": "finetune_lr_scale",
            "alone_updates": "finetune_gradient_steps",
            "anchor": "reference_kl_weight",
        },
    ),
    _SettingGroup(
        ("issa_plus",),
        "short_episode_frames student_batch_size student_update_every student_noise state_weight use_mask",
        {
            "teacher_share": "teacher_fraction",
            "teacher_blur": "teacher_state_noise_std",
            "alone_share": "finetune_fraction",
            "alone_rate": "finetune_lr_scale",
            "student_rate": "student_lr",
            "muon_rate": "muon_lr",
            "handover": "teacher_decay_fraction",
            "repaint": "scene_randomization",
        },
    ),
)
_SLURM_SETTINGS = _SettingGroup((), "", {"at_once": "array_parallelism"})

# DrQ-v2's `paper` preset sets `warmup_frames`, which overrides `warmup_fraction`. The unused value changed in 0.2.
_FORMAT_1_UNUSED_WARMUP_FRACTION, _UNUSED_WARMUP_FRACTION = 0.02, 0.03125


def migrate_config(config: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Convert the complete config of a stored run.

    Args:
        config: The stored settings.
        version: The format in which they were stored.

    Returns:
        The settings under their current names. Those added since have the values that reproduce the run.
    """
    migrated = dict(config)
    if version == 1:
        migrated = rename_keys(config, _get_current_names(config, version))
        if _has_unused_warmup_fraction(migrated, _FORMAT_1_UNUSED_WARMUP_FRACTION):
            migrated["warmup_fraction"] = _UNUSED_WARMUP_FRACTION
        migrated |= _restore_replaced_time_limit(migrated)
        if any(str(migrated.get(name)) not in ("None", "1") for name in ("devices", "num_nodes")):
            migrated["per_rank_sizes"] = True
    for name, value in _get_previous_values(config).items():
        migrated.setdefault(name, value)
    return migrated


def migrate_mlflow_params(params: Mapping[str, str]) -> dict[str, str]:
    """Return the MLflow parameters of a run of any format as the current settings, without `CONFIG_VERSION_PARAM`."""
    settings = dict(params)
    version = int(settings.pop(CONFIG_VERSION_PARAM, 1))
    if version == 1 and (settings.get("preset"), settings.get("episode_frames")) == ("debug", "40"):
        settings["env_kwargs"] = "{}"  # pools with new runs: the preset's limit is below almost every registered one
    return {name: str(value) for name, value in migrate_config(settings, version).items()}


def omit_added_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` without the added settings that have their previous values, for a hash that stays stable."""
    previous_values = _get_previous_values(settings)
    return {name: value for name, value in settings.items() if (name, value) not in previous_values.items()}


def compute_format_1_sweep_key(settings: Mapping[str, Any], excluded: Collection[str]) -> str:
    """Compute the key that a sweep of release 0.1 gave a run.

    Args:
        settings: The run's complete config, under the current names.
        excluded: The current names of the settings that the key ignores.
    """
    excluded = {*excluded, "uint32_seeds"}  # it selects other episodes of the same task, which needs no new run
    included = {name: value for name, value in omit_added_settings(settings).items() if name not in excluded}
    if _has_unused_warmup_fraction(included, _UNUSED_WARMUP_FRACTION):
        included["warmup_fraction"] = _FORMAT_1_UNUSED_WARMUP_FRACTION
    old_names = {new: old for old, new in _get_current_names(settings, CONFIG_VERSION).items()}
    return hashlib.sha256(json.dumps(rename_keys(included, old_names), sort_keys=True).encode()).hexdigest()[:16]


def is_complete_format_1_config(settings: Mapping[str, Any]) -> bool:
    """Return whether `settings` has every setting that release 0.1 wrote for its `algo`."""
    return _get_current_names(settings, version=1).keys() <= settings.keys()


def find_renamed_setting(name: str, known: Collection[str], algo: str | None = None) -> str | None:
    """Return the current name of the format-1 setting `name`, if that is in `known` or is a setting of `algo`."""
    for group in (*_SETTING_GROUPS, _SLURM_SETTINGS):
        new_name = group.renamed.get(name)
        if new_name and (new_name in known or (algo and group.is_inherited(algo, known, CONFIG_VERSION))):
            return new_name
    return None


def restore_declared_names(settings: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """Undo the renames of `migrate_config` for a user's settings class that is a copy of one of release 0.1.

    A stored config does not show whether a complete group of settings was inherited or was copied.

    Args:
        settings: The settings to resolve.
        declared: The names that the method's settings class declares.
    """
    old_names = {
        new: old
        for old, new in _get_current_names(settings, CONFIG_VERSION).items()
        if new not in declared and old in declared
    }
    return rename_keys(settings, old_names)


def _get_current_names(settings: Mapping[str, Any], version: int) -> dict[str, str]:
    """Map format-1 names to current ones, for the groups that `settings`, named as in `version`, inherits."""
    groups = [group for group in _SETTING_GROUPS if group.is_inherited(str(settings.get("algo")), settings, version)]
    return {old: new for group in groups for old, new in group.current_names.items()}


def _get_previous_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    algo = settings.get("algo")
    return {name: value for name, value, algos in _ADDED_SETTINGS if algos is None or algo in algos}


def _has_unused_warmup_fraction(settings: Mapping[str, Any], value: float) -> bool:
    """Values are compared as strings, because those of MLflow parameters and config files are not converted."""
    algo, preset, fraction, frames = (
        str(settings.get(name)) for name in ("algo", "preset", "warmup_fraction", "warmup_frames")
    )
    return (algo, preset, fraction) == ("drqv2", "paper", str(value)) and frames.isdigit()


def _restore_replaced_time_limit(settings: Mapping[str, Any]) -> dict[str, Any]:
    """In release 0.1, `episode_frames` replaced the registered time limit of a Gymnasium id, even a lower one."""
    frames, is_builtin_env = str(settings.get("episode_frames")), re.fullmatch(r"[a-z]+_\w+", str(settings.get("env")))
    if "env_kwargs" in settings or is_builtin_env or not frames.isdigit():
        return {}
    return {"env_kwargs": {"max_episode_steps": int(frames)}}


def rename_keys(mapping: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    """Return `mapping`, in the same order, with each key that is in `new_names` replaced by its value there."""
    return {new_names.get(key, key): value for key, value in mapping.items()}
