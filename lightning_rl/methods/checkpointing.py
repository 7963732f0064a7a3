"""Build a method's entries of a checkpoint, and restore a method or a Trainer's loop from one."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from lightning import Trainer

from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.nn.policy import Policy
from lightning_rl.runtime.lightning_internals import make_unfinished_fit_loop_state, pop_dataset_states
from lightning_rl.settings import MethodSettings, get_setting_names
from lightning_rl.spaces import Spaces
from lightning_rl.storage.checkpoint import Checkpoint, compute_weights_sha256, parse_checkpoint
from lightning_rl.storage.migration.checkpoints import has_format_1_tensor_names, migrate_tensor_names
from lightning_rl.storage.migration.settings import restore_declared_names
from lightning_rl.storage.records import RunSummary
from lightning_rl.storage.run_directory import RunDirectory
from lightning_rl.storage.serialization import add_header

if TYPE_CHECKING:
    from lightning_rl.methods.base import Method

M = TypeVar("M", bound="Method")


def convert_to_hyperparameters(settings: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `settings` as values that load with `weights_only=True`."""
    values = dataclasses.asdict(settings)
    return {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}


def make_teacher_snapshot(teacher: Policy | None) -> dict[str, Any] | None:
    """Return the `Method.teacher_snapshot` of a removed `teacher`, or None unless it reads only the state."""
    if teacher is None or teacher.observation_keys != ("state",):
        return None
    return {"weights": {name: tensor.to("cpu", copy=True) for name, tensor in teacher.state_dict().items()}}


def make_checkpoint_entries(method: "Method") -> dict[str, Any]:
    """Return the entries that make a checkpoint of `method` sufficient for `load`, `eval` and `export`."""
    summary = RunSummary(
        run="",
        frames=getattr(method.trainer.train_dataloader, "frames", 0),
        updates=method.updates,
        world_size=method.trainer.world_size,
        train_seconds=float(method.trainer.callback_metrics.get("run/seconds", 0.0)),
        weights_sha256=compute_weights_sha256(method.get_policy()),
    )
    # A subclass's `save_hyperparameters()` adds the constructor's arguments, which `weights_only=True` rejects.
    hyperparameters = {name: value for name, value in method.hparams.items() if name not in ("spaces", "settings")}
    entries = {
        "hyper_parameters": hyperparameters,
        "spaces": dataclasses.asdict(method.spaces),
        "phase_index": method.position.phase_index,
        "local_state": method.local_state_dict(),
        "teacher_snapshot": method.teacher_snapshot,
        "summary": vars(summary),
    }
    return add_header(entries)


def restore_from_checkpoint(
    method_class: type[M], checkpoint: Checkpoint, settings: MethodSettings, strict: bool = True
) -> M:
    """Build a method with the weights and optimizer states in `checkpoint`.

    This creates no environment, downloads nothing and does not change torch's RNG state.

    Args:
        method_class: The subclass of `Method` that saved `checkpoint`.
        checkpoint: Provides the spaces, the phase and the tensors. Its tensor names are migrated in place.
        settings: An instance of its `Settings`.
        strict: Whether the names of the weights must match exactly. If False, optimizer states are not loaded.
    """
    content = checkpoint.content
    with torch.random.fork_rng(devices=[]):
        method = method_class(Spaces(**checkpoint.spaces), settings)
    if has_format_1_tensor_names(content):  # a subclass's `on_save_checkpoint` was not called for such a file
        match_checkpoint_modules(method, content)
    else:
        method.on_load_checkpoint(content)
    method.load_state_dict(content["state_dict"], strict)
    if strict and "optimizer_states" in content:
        for optimizer, state_dict in zip(method.configure_optimizers(), content["optimizer_states"], strict=True):
            learning_rates = [group["lr"] for group in optimizer.param_groups]
            optimizer.load_state_dict(state_dict)
            for group, learning_rate in zip(optimizer.param_groups, learning_rates, strict=True):
                if group.get("initial_lr", group["lr"]) != learning_rate:  # `settings` overrides the stored rate
                    group["lr"] = group["initial_lr"] = learning_rate
    return method


def match_checkpoint_modules(method: "Method", checkpoint: dict[str, Any]) -> None:
    """Give `method` the modules that `checkpoint` has weights for, and migrate the names of those weights in place."""
    migrate_tensor_names(checkpoint, method)
    method.enter_phase(checkpoint["phase_index"])  # a removed teacher has no weights in the checkpoint
    method.teacher_snapshot = checkpoint.get("teacher_snapshot")


def restore_settings(
    schema: type[MethodSettings], hyperparameters: Mapping[str, Any], overrides: Mapping[str, Any]
) -> MethodSettings:
    """Instantiate a method's settings.

    Args:
        schema: The method's `Settings`.
        hyperparameters: A checkpoint's settings, in which paths are strings and tuples can be lists.
        overrides: Values that replace the stored ones.

    Raises:
        UsageError: `schema` does not declare a name in `overrides`.
    """
    names, hints = get_setting_names(schema), typing.get_type_hints(schema)
    for name in overrides:
        if name not in names:
            raise make_unknown_name_error("setting for load_from_checkpoint", name, names)
    stored = restore_declared_names(hyperparameters, names)
    values = {name: _restore_type(stored[name], hints[name]) for name in names if name in stored}
    return schema(**values | dict(overrides))


def prepare_fit_resume(content: dict[str, Any], trainer: Trainer) -> dict[str, Any]:
    """Replace the loop state in the checkpoint `content`, so that `trainer` restores its dataset and continues it.

    Returns:
        This rank's `Method.local_state_dict`.

    Raises:
        UsageError: `content` is a run's, and the run had another number of ranks or lacks its replay file.
    """
    dataset_states, local_state = pop_dataset_states(content), content["local_state"]
    if "ranks" in content:
        path, rank = Path(str(trainer.ckpt_path)), trainer.global_rank
        checkpoint = parse_checkpoint(content, path)
        if len(checkpoint.ranks) != trainer.world_size:
            raise UsageError(
                f"{path} has the state of {len(checkpoint.ranks)} ranks, but the Trainer has {trainer.world_size}."
            )
        dataset_states = [RunDirectory(path.parent, path.name).read_dataset_state(checkpoint, rank)]
        local_state = checkpoint.ranks[rank].method
    content["loops"] = {"fit_loop": make_unfinished_fit_loop_state(content["global_step"], dataset_states)}
    return local_state


def _restore_type(value: Any, hint: Any) -> Any:
    types = (hint, *typing.get_args(hint))
    if isinstance(value, str) and Path in types:
        return Path(value)
    is_tuple = any(typing.get_origin(member) is tuple for member in types)
    return tuple(value) if is_tuple and isinstance(value, list) else value
