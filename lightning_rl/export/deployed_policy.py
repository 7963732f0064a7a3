"""The module that every export format serializes."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.envs.action_conversion import ActionDecoder
from lightning_rl.envs.observation_conversion import merge_images
from lightning_rl.errors import UsageError
from lightning_rl.export.policy_inputs import list_policy_inputs
from lightning_rl.nn.fusion import PixelsAndVector
from lightning_rl.nn.policy import AdaptivePolicy, Policy
from lightning_rl.spaces import OBSERVATION_NAME, Spaces

ModelInput = Tensor | dict[str, Tensor]  # a tensor if the policy has one input, else a tensor for each name


class DeployedPolicy(nn.Module):
    """Maps a batch of raw observations to actions in the environment's action space.

    Args:
        policy: The trained policy. The test-time adaptation modules of an `AdaptivePolicy` are omitted.
        spaces: The spaces that `policy` was trained on.

    Attributes:
        inputs: The name, shape and dtype of each input. No privileged key is among them.

    Raises:
        UsageError: If `policy` reads a privileged key.
    """

    def __init__(self, policy: Policy, spaces: Spaces) -> None:
        super().__init__()
        if privileged_keys := [key for key in policy.observation_keys if key not in spaces.policy_observation_keys]:
            raise UsageError(f"A policy that reads the privileged key '{privileged_keys[0]}' cannot be deployed.")
        if isinstance(policy, AdaptivePolicy):
            policy = Policy(policy.observation_key, policy.encoder, policy.actor, policy.crop_shape)
        self.policy, self.spaces, self.inputs = policy, spaces, list_policy_inputs(spaces)
        self.action_decoder = ActionDecoder(spaces, np.float32, torch.from_numpy)

    def forward(self, obs: ModelInput) -> Tensor:
        """Return the actions for a batch of `inputs`: [B] for a `Discrete` space, and otherwise [B, A]."""
        spaces, action = self.spaces, self.action_decoder.decode(self.compute_policy_action(obs))
        return action.to(getattr(torch, str(spaces.action_dtype))) if spaces.has_integer_actions else action

    def compute_policy_action(self, obs: ModelInput) -> Tensor:
        """Return the result of `policy` for a batch of `inputs`: values in [-1, 1], or indices from 0."""
        tensors = [obs] if isinstance(obs, Tensor) else [obs[spec.name] for spec in self.inputs]
        spaces, image_count = self.spaces, len(self.spaces.images)
        if not image_count:
            return self.policy(tensors[0])
        frames = merge_images(torch, tensors[:image_count], spaces)
        pixels = frames.reshape(-1, spaces.frame_format.channel_count, *spaces.image_shape)
        return self.policy(PixelsAndVector(pixels, torch.cat(tensors[image_count:], 1)) if spaces.vectors else pixels)

    def make_model_input(self, tensors: Mapping[str, Tensor]) -> ModelInput:
        """Return the argument of `forward` for `tensors`, which has a batch for the name of each input."""
        return (
            tensors[OBSERVATION_NAME]
            if len(self.inputs) == 1
            else {spec.name: tensors[spec.name] for spec in self.inputs}
        )

    def make_example_inputs(self) -> dict[str, Tensor]:
        """Return a batch of two zero observations for each input. Tracing would treat a size of 1 as a constant."""
        return {spec.name: torch.zeros(2, *spec.shape, dtype=getattr(torch, spec.dtype)) for spec in self.inputs}

    def copy_for_export(self) -> Self:
        """Return a deep copy on the CPU, in evaluation mode and with gradients disabled."""
        return copy.deepcopy(self).cpu().eval().requires_grad_(False)
