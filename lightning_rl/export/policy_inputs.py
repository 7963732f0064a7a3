"""The inputs of an exported policy, and their computation from an environment's observations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rl.envs.observation_conversion import get_input_dtype, read_image, read_vectors
from lightning_rl.spaces import OBSERVATION_NAME, Spaces

OUTPUT_NAME = "action"

Inputs = dict[str, np.ndarray]  # by the name of each input, for one environment


@dataclass(frozen=True)
class PolicyInput:
    """One input of an exported policy.

    Attributes:
        name: The input's name in the exported file.
        shape: Its shape, without the batch dimension.
        dtype: The name of its dtype.
        frame_stack: The number of consecutive steps that are concatenated along its first dimension.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    frame_stack: int


def list_policy_inputs(spaces: Spaces) -> list[PolicyInput]:
    """Return one input for each of the policy's images and vectors, or one flat vector if there is no image."""
    frame_stack = spaces.frame_stack
    if not spaces.images:
        return [PolicyInput(OBSERVATION_NAME, (frame_stack * spaces.shapes["vector"][0],), "float32", frame_stack)]
    fields = spaces.policy_fields
    # ONNX has one namespace for inputs and outputs.
    names = (f"{OBSERVATION_NAME}.{field.name}" if field.name == OUTPUT_NAME else field.name for field in fields)
    inputs = []
    for image in spaces.images:
        channel_count, height, width = image.frame_shape
        name, shape = next(names) if len(fields) > 1 else OBSERVATION_NAME, (frame_stack * channel_count, height, width)
        inputs.append(PolicyInput(name, shape, get_input_dtype(image), frame_stack))
    return inputs + [PolicyInput(next(names), (vector.size,), "float32", 1) for vector in spaces.vectors]


def read_step_inputs(raw_obs: Mapping[Any, Any], spaces: Spaces) -> list[np.ndarray]:
    """Return each of `list_policy_inputs(spaces)` for the single step `raw_obs`, or raise `ObservationMismatch`."""
    if not spaces.images:
        return [read_vectors(raw_obs, spaces.vectors)]
    images = [read_image(raw_obs, image) for image in spaces.images]
    return images + [read_vectors(raw_obs, [vector]) for vector in spaces.vectors]


class InputHistory:
    """Stacks the inputs of consecutive steps of one episode. The first step is repeated to fill the initial stack.

    Args:
        spaces: The spaces that the policy was trained on.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.inputs = spaces, list_policy_inputs(spaces)
        self.steps: list[list[np.ndarray]] = []

    def append_step(self, step: list[np.ndarray], episode_start: bool) -> Inputs:
        """Add `step`, a result of `read_step_inputs`, and return the policy's inputs."""
        is_first = episode_start or not self.steps
        self.steps = [step] * self.spaces.frame_stack if is_first else [*self.steps[1:], step]
        return {
            spec.name: np.concatenate(arrays[-spec.frame_stack :])
            for spec, arrays in zip(self.inputs, zip(*self.steps, strict=True), strict=True)
        }
