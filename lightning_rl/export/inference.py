"""Computes a deployed policy's actions for the observations that a user passes to `act`."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lightning_rl.envs.action_conversion import format_action
from lightning_rl.envs.observation_conversion import ObservationMismatch
from lightning_rl.errors import UsageError
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.export.policy_inputs import InputHistory, Inputs, read_step_inputs
from lightning_rl.spaces import OBSERVATION_NAME

logger = logging.getLogger(__name__)


class InferenceSession:
    """Accepts an environment's own observations, whose frames it stacks, or the inputs of an exported policy.

    Args:
        deployed: The policy.
    """

    def __init__(self, deployed: DeployedPolicy) -> None:
        self.deployed, self.history = deployed, InputHistory(deployed.spaces)
        self._warns_about_history = deployed.spaces.frame_stack > 1

    @torch.no_grad()
    def compute_action(self, observation: Any, episode_start: bool | None) -> Any:
        """Implement `TrainedPolicy.act`, which describes `observation`, `episode_start` and the result."""
        inputs, is_batch = self._parse_inputs(observation) or (self._stack_frames(observation, episode_start), False)
        tensors = {name: torch.from_numpy(array if is_batch else array[None]) for name, array in inputs.items()}
        actions = format_action(self.deployed(self.deployed.make_model_input(tensors)).numpy(), self.deployed.spaces)
        return actions if is_batch else actions[0]

    def _parse_inputs(self, observation: Any) -> tuple[Inputs, bool] | None:
        """If `observation` is the exported policy's input, return it and whether it has a batch dimension."""
        if isinstance(observation, Mapping) and self._is_raw_observation(observation):
            return None
        values = observation if isinstance(observation, Mapping) else {OBSERVATION_NAME: observation}
        specs, spaces = self.deployed.inputs, self.deployed.spaces
        arrays = [_convert_to_array(values.get(spec.name)) for spec in specs]
        batch_shape = arrays[0].shape[: -len(specs[0].shape)]
        is_raw = batch_shape == (1,) and arrays[0].shape == spaces.policy_fields[0].shape
        if is_raw or len(batch_shape) > 1:
            return None
        for spec, array in zip(specs, arrays, strict=True):
            if array.shape != batch_shape + spec.shape or not np.can_cast(array.dtype, spec.dtype, "same_kind"):
                return None
        return {spec.name: array.astype(spec.dtype) for spec, array in zip(specs, arrays, strict=True)}, bool(
            batch_shape
        )

    def _is_raw_observation(self, observation: Mapping[Any, Any]) -> bool:
        """A single exported input is named `observation`, which may also be an unrelated key of the environment."""
        spaces = self.deployed.spaces
        paths = [field.path for field in spaces.policy_fields]
        if len(self.deployed.inputs) > 1 or paths == [(OBSERVATION_NAME,)]:
            return False
        has_source_keys = all(path[0] in observation for path in paths)
        return has_source_keys or OBSERVATION_NAME in (*spaces.privileged_names, *spaces.unused_names)

    def _stack_frames(self, observation: Any, episode_start: bool | None) -> Inputs:
        """Add an observation of the environment to the history, and return the exported policy's input."""
        spaces = self.deployed.spaces
        root_keys = {field.path[0] for field in spaces.policy_fields}
        if len(root_keys) == 1 and not isinstance(observation, Mapping):
            observation = {root_keys.pop(): observation}
        try:
            step = read_step_inputs(observation, spaces)
        except ObservationMismatch as mismatch:
            expected = ", ".join(
                f"{spec.name} ({spec.dtype}, shape {list(spec.shape)})" for spec in self.deployed.inputs
            )
            raise UsageError(
                f"observation must be the policy's input or a batch of those: {expected}. It can also be one "
                f"observation of the environment, but {mismatch}."
            ) from None
        if self._warns_about_history and episode_start is None and self.history.steps:
            logger.warning("act stacks each observation with the previous ones. Pass episode_start=True after a reset.")
        self._warns_about_history &= episode_start is None and not self.history.steps
        return self.history.append_step(step, bool(episode_start))


def _convert_to_array(value: Any) -> np.ndarray:
    """Return `value` as an array, or an array of shape [] if it is ragged."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.array(None)
