"""Migration of the names in the state dicts of modules and optimizers.

A user's method can reuse a renamed name for its own purposes, so tensors are renamed by the class of their module.
"""

from collections.abc import Mapping
from typing import Any

from lightning_rl.storage.migration.settings import rename_keys

# For each current class: the new path of a module, buffer or optimizer by its format-1 path. None drops a duplicate.
_ATTRIBUTE_PATHS: dict[str, dict[str, str | None]] = {
    "Encoder": {"trunk": "backbone", "body": "shared_layers"},
    "TwinCritic": {"summary": "projection"},
    "QNetwork": {"combine": "dueling_matrix"},
    "ForegroundConv": {"on_pixels": "pixel_conv", "body_colors": "color_histogram"},
    "ForegroundColorHistogram": {"running_mean": "pixel_counts"},
    "ResNetBackbone": {"deviation": "std"},
    "InverseDynamicsModel": {"guess": "action_predictor"},
    "PAD": {"inverse": "inverse_dynamics"},
    "PADPolicy": {"inverse": "inverse_dynamics"},
    "DQN": {
        "encoder": None,
        "head": None,
        "q.0": "q_network.encoder",
        "q.1": "q_network.head",
        "q_target.0": "target_network.encoder",
        "q_target.1": "target_network.head",
    },
    "ISSA": {"anchor": "reference_policy", "body_optimizer": "shared_layers_optimizer"},
    "ISSAPlus": {
        "standardise": "teacher.state_normalizer",
        "copy_optimizer": "distillation_optimizer",
        "muon": "muon_optimizer",
    },
}


def migrate_state_dict(state_dict: Mapping[str, Any], module: Any) -> dict[str, Any]:
    """Rename the keys of a format-1 `state_dict` for the `torch.nn.Module` `module` that will load it."""
    return {new_key: value for key, value in state_dict.items() if (new_key := _migrate_path(key, module))}


def migrate_optimizers(state_dicts: Mapping[str, Any], method: Any) -> dict[str, Any]:
    """Convert the format-1 state dicts of the optimizers of `method`, which are keyed by attribute path."""
    optimizers = method.get_named_optimizers()
    return {
        path: migrate_optimizer(state_dict, optimizers.get(path))
        for path, state_dict in migrate_state_dict(state_dicts, method).items()
    }


def _migrate_path(path: str, module: Any) -> str | None:
    """Rename each component of the dotted `path` according to the class of the module that owns it."""
    name = path.partition(".")[0]
    is_user_attribute = hasattr(module, name) and not hasattr(type(module), name)
    for class_name in [] if is_user_attribute else _list_library_classes(module):
        for old_prefix, new_prefix in _ATTRIBUTE_PATHS.get(class_name, {}).items():
            if f"{path}.".startswith(f"{old_prefix}."):
                if new_prefix is None:
                    return None
                path = new_prefix + path.removeprefix(old_prefix)
    name, _, remainder = path.partition(".")
    if not remainder:
        return name
    if hasattr(module, name) and getattr(module, name) is None:  # the tensor has moved into a module that was removed
        return None
    new_remainder = _migrate_path(remainder, getattr(module, name, None))
    return new_remainder and f"{name}.{new_remainder}"


def migrate_optimizer(state_dict: Mapping[str, Any], optimizer: Any) -> dict[str, Any]:
    """Rename the keys of a format-1 `state_dict` for the `optimizer` that will load it."""
    state_names = {"average": "momentum_buffer"} if "Muon" in _list_library_classes(optimizer) else {}
    return {
        **state_dict,
        "state": {index: rename_keys(state, state_names) for index, state in state_dict["state"].items()},
        "param_groups": [rename_keys(group, {"full_rate": "initial_lr"}) for group in state_dict["param_groups"]],
    }


def _list_library_classes(instance: Any) -> list[str]:
    """Names are compared instead of classes, because this package is below the ones that define them."""
    return [cls.__name__ for cls in type(instance).__mro__ if cls.__module__.startswith("lightning_rl.")]
