"""Load a teacher that the run does not train, and check it before training starts."""

import contextlib
import dataclasses
import logging
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.callbacks.teacher_check import describe_teacher_failure
from lightning_rl.callbacks.validation import Validation
from lightning_rl.config import Config, get_method_class, resolve_stored_config
from lightning_rl.envs.compatibility import format_action_bounds
from lightning_rl.envs.controllers import ControllerError
from lightning_rl.envs.probe import TRAJECTORY_STEP_COUNT
from lightning_rl.envs.registry import EnvConfig
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.errors import UsageError
from lightning_rl.evaluation.evaluator import Evaluator
from lightning_rl.export.restoration import restore_final_method
from lightning_rl.methods.base import Method
from lightning_rl.methods.components.teachers import StoredTeacher
from lightning_rl.methods.issa_plus_settings import ISSAPlusSettings
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.policy import Policy
from lightning_rl.spaces import TEACHER_ACTION_KEY, Spaces, VectorField
from lightning_rl.storage.checkpoint import Checkpoint
from lightning_rl.storage.migration.settings import CONFIG_VERSION, migrate_config
from lightning_rl.storage.teachers import read_teacher_checkpoint
from lightning_rl.teacher_names import LEARNED, is_callable_name, is_controller_name, is_run_name

logger = logging.getLogger(__name__)


def get_teacher_name(config: Config) -> str:
    """Return the `teacher` setting of `config`, or `learned` if its method does not accept another teacher."""
    return config.method.teacher if isinstance(config.method, ISSAPlusSettings) else LEARNED


def add_controller(env_config: EnvConfig, config: Config) -> EnvConfig:
    """Return `env_config` with the teacher of `config`, if the environments compute that teacher's actions."""
    name = get_teacher_name(config)
    return dataclasses.replace(env_config, teacher=name) if is_controller_name(name) else env_config


def read_stored_teacher(config: Config, own_checkpoint: Checkpoint | None) -> tuple[Config, dict[str, Any] | None]:
    """Read the stored teacher of a run, if it has one.

    Args:
        config: The run's config.
        own_checkpoint: The checkpoint that the run resumes from, which contains its teacher; None for a new run.

    Returns:
        `config` with a `teacher` that other runs do not change, and the `Method.teacher_snapshot` or None.

    Raises:
        UsageError: The stored run does not exist, or has no policy that reads only the state.
    """
    name = get_teacher_name(config)
    if own_checkpoint is not None:
        stored_name = own_checkpoint.config.get("teacher") if isinstance(config.method, ISSAPlusSettings) else name
        if is_controller_name(stored_name) and not is_controller_name(name):
            raise UsageError(f"teacher={stored_name} can be replaced only by a controller, got teacher={name}.")
        return config, own_checkpoint.teacher_snapshot
    if not is_run_name(name):
        return config, None
    pinned_name, checkpoint = read_teacher_checkpoint(name)
    # The snapshot of a run that has a stored teacher itself replaces `config` and `spaces`.
    snapshot = {"config": checkpoint.config, "spaces": checkpoint.spaces} | _extract_teacher_snapshot(checkpoint, name)
    for setting in ("env", "env_kwargs", "action_repeat"):
        if (stored_value := snapshot["config"][setting]) != (value := getattr(config.run, setting)):
            logger.warning(
                "teacher=%s was trained with %s=%s, but this run has %s. Check its validation return.",
                *(name, setting, stored_value, value),
            )
    settings: Any = config.method
    return dataclasses.replace(config, method=dataclasses.replace(settings, teacher=pinned_name)), snapshot


def attach_stored_teacher(method: Method, envs: VectorEnv) -> None:
    """Give the `StoredTeacher` of `method`, if it has one, the policy in `method.teacher_snapshot`.

    Raises:
        UsageError: The policy's inputs or actions are not those of `envs`, or its weights are not finite.
    """
    if not isinstance(teacher := getattr(method, "teacher", None), StoredTeacher):
        return
    assert method.teacher_snapshot is not None
    label, spaces = f"teacher={method.settings.teacher}", Spaces(**method.teacher_snapshot["spaces"])
    policy = _restore_policy(method.teacher_snapshot, spaces)
    if not all(parameter.isfinite().all() for parameter in policy.parameters()):
        raise UsageError(f"{label} has weights that are NaN or infinite.")
    if policy.frame_stack > 1:
        raise UsageError(f"{label} has frame_stack={policy.frame_stack}, but a teacher receives the state of one step.")
    if (actions := _describe_actions(spaces)) != (env_actions := _describe_actions(envs.spaces)):
        raise UsageError(f"{label} has {actions}, but env={envs.name} has {env_actions}.")
    fields = envs.query_instance(0, operator.attrgetter("state_fields"))
    indices = _find_input_indices(spaces, policy.observation_key, fields, label, envs.name)
    teacher.set_policy(Policy("state", Encoder(len(indices), _SelectElements(indices)), policy))


def validate_external_teacher(config: Config, method: Method, validation: Validation) -> dict[str, str]:
    """Run the episodes of `validation` with a teacher that the run does not train, and give it the scores.

    Args:
        config: The run's config. If its teacher is learned, nothing is run.
        method: The method of rank 0. If its teacher has been removed, nothing is run.
        validation: The validation callback of rank 0.

    Returns:
        A tag that describes the teacher.

    Raises:
        UsageError: The teacher raises an exception or returns an invalid action.
    """
    if (name := get_teacher_name(config)) == LEARNED or (policy := method.get_teacher_policy()) is None:
        return {}
    evaluator, seeds = validation.evaluators["train"], validation.seeds
    try:
        means = evaluator.evaluate(policy, seeds).compute_means()
        if is_callable_name(name) and not _is_controller_repeatable(evaluator, seeds[0]):
            logger.warning(
                "teacher=%s returned different actions for the same episode, so neither a seed nor `resume` reproduces "
                "this run. A controller with state must be a class, because the environments share a function.",
                name,
            )
    except ControllerError as error:
        raise UsageError(str(error)) from error
    if evidence := describe_teacher_failure(means, episodes=()):
        logger.warning(
            "teacher=%s does not solve the task: %s. The student's return is bounded by the teacher's.", name, evidence
        )
    validation.external_teacher_means = means
    scores = ", ".join(f"{score_name} {value:.4g}" for score_name, value in means.items())
    return {"teacher": f"{name}, with a validation {scores}"}


class _SelectElements(nn.Module):
    """Maps vectors [B, S] to their elements at `indices`."""

    indices: Tensor

    def __init__(self, indices: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("indices", torch.tensor(indices))

    def forward(self, state: Tensor) -> Tensor:
        return state.index_select(1, self.indices)


def _extract_teacher_snapshot(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    """Return the snapshot of the run's teacher, or of its own policy if that reads no image."""
    if checkpoint.teacher_snapshot is not None:
        return checkpoint.teacher_snapshot
    config = resolve_stored_config(checkpoint.config)
    if is_controller_name(controller_name := get_teacher_name(config)):
        raise UsageError(f"teacher={name} did not train its teacher. Use its setting, teacher={controller_name}.")
    method = restore_final_method(config, checkpoint)
    if not method.spaces.images:
        return {"weights": method.get_policy().state_dict()}
    description = f"teacher={name} ({config.run.algo} on {config.run.env})"
    initial_teacher = _make_untrained_method(config, method.spaces).get_teacher_policy()
    if initial_teacher is None:
        raise UsageError(f"{description} reads images and has no teacher. Train it with observation=state.")
    if initial_teacher.observation_keys != ("state",):
        raise UsageError(f"{description} has a teacher that reads the image. Train it with teacher_learner=soap.")
    if (teacher := method.get_teacher_policy()) is None:
        raise UsageError(f"{description} removed its teacher, and release 0.1 did not store it. Train the run again.")
    if method.phases[checkpoint.phase_index].actor == "teacher":
        logger.warning("%s stopped during teacher training, after %d frames.", description, checkpoint.summary.frames)
    return {"weights": teacher.state_dict()}


def _make_untrained_method(config: Config, spaces: Spaces) -> Method:
    with torch.random.fork_rng(devices=[]):
        return get_method_class(config.run.algo)(spaces, config.method)


def _restore_policy(snapshot: Mapping[str, Any], spaces: Spaces) -> Policy:
    method = _make_untrained_method(resolve_stored_config(migrate_config(snapshot["config"], CONFIG_VERSION)), spaces)
    policy = method.get_teacher_policy() if spaces.images else method.get_policy()
    assert policy is not None
    policy.load_state_dict(snapshot["weights"])
    return policy


def _describe_actions(spaces: Spaces) -> str:
    if spaces.discrete:
        return f"{spaces.action_size} discrete actions"
    return f"actions {format_action_bounds(spaces)}"


def _find_input_indices(
    spaces: Spaces, key: str, fields: Sequence[VectorField], label: str, env_name: str
) -> list[int]:
    """Return the index in the state, which consists of `fields`, of each element of the key `key` of `spaces`."""
    privileged_names = [name for name in spaces.privileged_names if key == "state" and name != "mask"]
    names, (size,) = [*privileged_names, *(vector.name for vector in spaces.vectors)], spaces.shapes[key]
    ends = np.cumsum([field.size for field in fields]).tolist()
    ranges = {field.name: range(end - field.size, end) for field, end in zip(fields, ends, strict=True)}
    indices = []
    if names and set(names) <= ranges.keys():
        indices = [index for name in names for index in ranges[name]]
    elif len(fields) == 1 or spaces.has_default_sources:  # `observation=pixels` and release 0.1 flatten all keys
        indices = list(range(ends[-1]))
    if len(indices) != size:
        state = ", ".join(f"{field.name} ({field.size})" for field in fields)
        raise UsageError(
            f"{label} reads {size} elements from {', '.join(names) or key}, but the state of env={env_name} has "
            f"{ends[-1]}: {state}."
        )
    return indices


def _is_controller_repeatable(evaluator: Evaluator, seed: int) -> bool:
    """Return whether the controller's actions repeat when the first steps of the episode with `seed` do."""
    keys, states, actions = ("state", TEACHER_ACTION_KEY), [], []
    with contextlib.closing(VectorEnv(evaluator.env_config, 1, evaluator.pool)) as envs:
        for _ in range(2):
            observations = envs.reset([0], [seed], keys)
            for _ in range(TRAJECTORY_STEP_COUNT):
                (step,) = envs.start_step([0], [np.zeros(envs.spaces.action_size, np.float32)], keys)()
                observations.append(step.obs)
                if step.result.done:
                    break
            states.append([obs["state"].tobytes() for obs in observations])
            actions.append([obs[TEACHER_ACTION_KEY].tobytes() for obs in observations])
    return states[0] != states[1] or actions[0] == actions[1]
