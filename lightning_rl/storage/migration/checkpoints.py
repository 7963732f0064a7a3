"""Migration of the structure of checkpoints and replay files."""

from collections.abc import Mapping
from typing import Any

from lightning_rl.storage.migration.settings import CONFIG_VERSION, migrate_config, rename_keys
from lightning_rl.storage.migration.tensors import migrate_optimizer, migrate_optimizers, migrate_state_dict

_FORMAT_1_LIGHTNING_VERSION = "2.6.6"
_NAMED_OPTIMIZERS_KEY = "format_1_optimizers"
_MIN_IMAGE_ELEMENTS = 64  # a shorter vector contains no array that is now read as an image
_VALIDATION_KEYS = {"measures": "final_metrics"}
_CALLBACK_STATE_KEYS = {"Curves": "MetricsLogger"}
_SCHEDULE_KEYS = {"ticks": "vector_step_count", "updates": "update_count"}
_EXPLORATION_KEYS = {"held": "repeated_actions", "remaining": "remaining_steps"}
_EXPERIENCE_KEYS = {"replay": "replay_buffer", "rows": "current_indices", "tasks": "envs", "shown": "observation_bytes"}
_REPLAY_BUFFER_KEYS = {
    "written": "write_count",
    "fields": "observations",
    "priorities": "sampler",
    "gate": "admission_filter",
}
_REPLAY_BUFFER_NESTED_KEYS = {
    "arrays": {
        "previous": "previous_index",
        "following": "next_index",
        "carry": "step_discount",
        "sampleable": "is_sampleable",
    },
    "sampler": {"highest": "max_priority"},
    "admission_filter": {"survivals": "selection_counts"},
}


def migrate_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a run's format-1 checkpoint to a Lightning checkpoint, and return any other `content` unchanged.

    `migrate_tensor_names` completes the conversion, because only the module tree of a method distinguishes the
    library's attributes from a user's attributes of the same name.
    """
    if content.get("version") != 1 or "weights" not in content:
        return content
    ranks = [
        {
            "dataset": _migrate_dataset(stream),
            "method": _migrate_local_state(stream["method"]),
            "replay_file": stream["replay_file"],
        }
        for stream in content["streams"]
    ]
    validation = rename_keys(content["validation"], _VALIDATION_KEYS)
    return {key: content[key] for key in ("format", "spaces", "summary")} | {
        "version": CONFIG_VERSION,
        "pytorch-lightning_version": _FORMAT_1_LIGHTNING_VERSION,
        "epoch": 0,
        "global_step": 0,  # format 1 did not count iterations
        "state_dict": content["weights"],
        _NAMED_OPTIMIZERS_KEY: content["optimizers"],
        "lr_schedulers": [],
        "callbacks": {"Validation": validation, "MetricsLogger": content["curves"]},
        "hyper_parameters": migrate_config(content["config"], 1) | _infer_conversion_settings(content["spaces"]),
        "phase_index": content["position"]["phase_index"],
        "local_state": ranks[0]["method"],
        "record": content["record"] | {"config": migrate_config(content["record"]["config"], 1)},
        "metric_points": content["points"],
        "ranks": ranks,
    }


def has_format_1_tensor_names(checkpoint: Mapping[str, Any]) -> bool:
    """Return whether `checkpoint` is a result of `migrate_checkpoint` that still needs `migrate_tensor_names`."""
    return _NAMED_OPTIMIZERS_KEY in checkpoint


def migrate_tensor_names(checkpoint: dict[str, Any], method: Any) -> None:
    """Convert, in place, a Lightning checkpoint from a run or from a user's own Trainer of release 0.1.

    Args:
        checkpoint: The checkpoint, after `migrate_checkpoint`. One in the current format is not changed.
        method: The `Method` that loads it. It enters the checkpoint's phase, which determines its modules.
    """
    if "phase_index" not in checkpoint:
        _migrate_trainer_checkpoint(checkpoint, method)
    elif has_format_1_tensor_names(checkpoint):
        method.enter_phase(checkpoint["phase_index"])
        checkpoint["state_dict"] = migrate_state_dict(checkpoint["state_dict"], method)
        optimizers = migrate_optimizers(checkpoint.pop(_NAMED_OPTIMIZERS_KEY), method)
        checkpoint["optimizer_states"] = [optimizers[name] for name in method.get_named_optimizers()]
        checkpoint["callbacks"]["Validation"] = migrate_best_weights(checkpoint["callbacks"]["Validation"], method)


def _infer_conversion_settings(spaces: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that reproduce the conversions of release 0.1 for the `spaces` of a format-1 checkpoint.

    That release flattened every image except uint8 RGB, and truncated the actions of an integer `Box`.
    """
    settings = {}
    if spaces["shapes"].get("vector", (0,))[0] >= _MIN_IMAGE_ELEMENTS:
        settings["image_layout"] = "flatten"
    if any(isinstance(bound, int) for bound in spaces["action_low"]):
        settings["integer_actions"] = "truncate"
    return settings


def is_replay_content(content: Mapping[str, Any]) -> bool:
    """Return whether `content` is that of a replay file, in any format."""
    return "state_dict" not in content and "replay_buffer" in rename_keys(content, _EXPERIENCE_KEYS)


def migrate_experience(experience: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the content of a format-1 replay file."""
    migrated = rename_keys(experience, _EXPERIENCE_KEYS)
    buffer = rename_keys(migrated["replay_buffer"], _REPLAY_BUFFER_KEYS)
    for key, new_names in _REPLAY_BUFFER_NESTED_KEYS.items():
        if buffer[key] is not None:
            buffer[key] = rename_keys(buffer[key], new_names)
    buffer["observations"] = {key: [values] for key, values in buffer["observations"].items()}  # one chunk
    return migrated | {"replay_buffer": buffer}


def _migrate_trainer_checkpoint(checkpoint: dict[str, Any], method: Any) -> None:
    checkpoint["phase_index"] = checkpoint.pop("position")["phase_index"]
    method.enter_phase(checkpoint["phase_index"])
    checkpoint["state_dict"] = migrate_state_dict(checkpoint["state_dict"], method)
    if "optimizer_states" in checkpoint:  # absent with `weights_only=True`, as is the state of the callbacks
        pairs = zip(checkpoint["optimizer_states"], method.configure_optimizers(), strict=True)
        checkpoint["optimizer_states"] = [migrate_optimizer(*pair) for pair in pairs]

    if "callbacks" in checkpoint:
        callbacks = checkpoint["callbacks"]
        if validation := callbacks.get("Validation"):
            callbacks["Validation"] = migrate_best_weights(rename_keys(validation, _VALIDATION_KEYS), method)
        checkpoint["callbacks"] = rename_keys(callbacks, _CALLBACK_STATE_KEYS)

    checkpoint["local_state"] = method.local_state_dict()
    datasets = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).get("combined_loader", [])
    for index, stream in enumerate(datasets):
        experience = stream["experience"] and migrate_experience(stream["experience"])
        datasets[index] = _migrate_dataset(stream) | {"experience": experience}
        checkpoint["local_state"] = _migrate_local_state(stream["method"])


def migrate_best_weights(validation: Mapping[str, Any], method: Any) -> dict[str, Any]:
    """Return the validation callback's state with the keys of its `best_weights` renamed for the policy of `method`."""
    weights = validation["best_weights"]
    return {**validation, "best_weights": weights and migrate_state_dict(weights, method.get_policy())}


def _migrate_dataset(stream: Mapping[str, Any]) -> dict[str, Any]:
    schedule: dict[str, Any] = rename_keys(stream["counters"], _SCHEDULE_KEYS) | {"early_phase_ends": {}}
    return {"schedule": schedule, "rng": stream["rng"], "episodes": stream["episodes"]}


def _migrate_local_state(state: Mapping[str, Any]) -> dict[str, Any]:
    exploration = state.get("exploration")
    if isinstance(exploration, dict) and exploration.keys() == _EXPLORATION_KEYS.keys():
        return {**state, "exploration": rename_keys(exploration, _EXPLORATION_KEYS)}
    return dict(state)
