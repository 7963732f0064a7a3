"""Policies, which are evaluated and deployed, and the actors that keep their state during an episode."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lightning_rl.augmentations.functional import center_crop
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.fusion import EncoderInput, attach_vector, map_pixels
from lightning_rl.spaces import DEFAULT_FRAME_STACK


class Policy(nn.Module):
    """A deterministic, stateless map from stacked observations to actions.

    Args:
        observation_key: The observation key that is stacked for `encoder`, which may also read the `vector` beside it.
        encoder: Maps observations to features.
        actor: Maps features to actions.
        crop_shape: The height and width of a center crop that precedes `encoder`, or None for no crop.
        privileged: Whether the simulator's `state` is concatenated to the features, as it is for a teacher.
    """

    def __init__(
        self,
        observation_key: str,
        encoder: Encoder,
        actor: nn.Module,
        crop_shape: tuple[int, int] | None = None,
        privileged: bool = False,
    ) -> None:
        super().__init__()
        self.observation_key = observation_key
        self.encoder = encoder
        self.actor = actor
        self.crop_shape = crop_shape
        self.privileged = privileged

    @property
    def observation_keys(self) -> tuple[str, ...]:
        """All observation keys that the policy reads."""
        vector_keys = ("vector",) if self.encoder.has_vector_input else ()
        return self.observation_key, *vector_keys, *(("state",) if self.privileged else ())

    @property
    def frame_stack(self) -> int:
        """The number of consecutive observations in the policy's input."""
        return self.encoder.frame_stack or (DEFAULT_FRAME_STACK if self.observation_key == "pixels" else 1)

    def forward(self, obs: EncoderInput) -> Tensor:
        """Map stacked frames [B, C, H, W], vectors [B, N] or both to actions."""
        return self.compute_action(map_pixels(self.encode_frames, obs))

    def encode_frames(self, frames: Tensor) -> Tensor:
        """Apply the crop and the encoder's backbone, which process each frame independently.

        Args:
            frames: The images of any number k of steps, [B, kC, H, W], or vectors [B, N].

        Returns:
            The backbone's output. Concatenating the results for single frames along dimension 1 gives the result
            for their stack.
        """
        return self.encoder.backbone(frames if self.crop_shape is None else center_crop(frames, self.crop_shape))

    def compute_action(self, encoded: EncoderInput, state: Tensor | None = None) -> Tensor:
        """Apply the encoder's trainable layers and the actor.

        Args:
            encoded: The result of `encode_frames` for a stack of frames, with the vector beside them if there is one.
            state: The simulator's state, [B, S]. Required if the policy is `privileged`, and ignored otherwise.

        Returns:
            Continuous actions [B, A] in [-1, 1], or discrete action indices [B].
        """
        features = self.encoder.encode_backbone_output(encoded)
        if self.privileged:
            if state is None:
                raise ValueError("A policy with privileged=True requires state, got None.")
            features = torch.cat([features, state], -1)
        return self.actor(features)

    def make_episode_actor(self) -> "EpisodeActor":
        """Return an actor for one batch of episodes that start at the same time."""
        return EpisodeActor(self)


class AdaptivePolicy(Policy):
    """A policy that can continue to train at test time, without rewards. Subclasses implement the first two methods."""

    def copy_for_episode(self) -> "AdaptivePolicy":
        """Return an independent copy, which is adapted during one episode and then discarded."""
        raise NotImplementedError

    def adapt(self, obs: Tensor, action: Tensor, next_obs: Tensor) -> None:
        """Update the parameters from one transition.

        Args:
            obs: The stacked frames before the action, [1, C, H, W].
            action: The action, [1, A].
            next_obs: The stacked frames after the action, [1, C, H, W].
        """
        raise NotImplementedError

    def make_adapting_actor(self) -> "AdaptingEpisodeActor":
        """Return an actor for one episode in one environment. It adapts a copy, so this policy is not modified."""
        return AdaptingEpisodeActor(self.copy_for_episode().eval())


class EpisodeActor:
    """Computes a policy's actions from single frames, for a batch of episodes that start at the same time.

    Each frame is encoded once. The first frame is repeated to fill the initial stack. The caller sets the policy's
    evaluation mode, the gradient mode and autocast.

    Args:
        policy: The policy that computes the actions.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._frames: list[Tensor] = []

    @property
    def stacked_frames(self) -> Tensor:
        """The latest `policy.frame_stack` encoded frames, concatenated along dimension 1 with the oldest first."""
        return torch.cat(self._frames, 1)

    def act(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Append the newest frame to the stack, and return one action for each environment.

        Args:
            obs: The current, unstacked observation of each of `policy.observation_keys`, batched over environments.
        """
        self._append_frame(self.policy.encode_frames(obs[self.policy.observation_key]))
        return self.policy.compute_action(self._make_input(obs), obs.get("state"))

    def keep_envs(self, indices: Sequence[int]) -> None:
        """Discard the frames of all environments except those at `indices` in the current batch."""
        self._frames = [frame[list(indices)] for frame in self._frames]

    def _make_input(self, obs: Mapping[str, Tensor]) -> EncoderInput:
        frames = self.stacked_frames
        return attach_vector(frames, obs) if self.policy.encoder.has_vector_input else frames

    def _append_frame(self, frame: Tensor) -> None:
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * self.policy.frame_stack


class AdaptingEpisodeActor(EpisodeActor):
    """Adapts `policy` to the previous transition before each action, in one environment.

    `stacked_frames` contains raw frames, because `AdaptivePolicy.adapt` applies its own augmentation.

    Args:
        policy: The policy to adapt. It is modified in place.
    """

    policy: AdaptivePolicy

    def __init__(self, policy: AdaptivePolicy) -> None:
        super().__init__(policy)
        self._previous_obs_and_action: tuple[Tensor, Tensor] | None = None

    def act(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Adapt the policy to the transition that ended in `obs`, and return its next action, [1, A]."""
        self._append_frame(obs[self.policy.observation_key])
        stacked_obs = self.stacked_frames
        if self._previous_obs_and_action is not None:
            self.policy.adapt(*self._previous_obs_and_action, stacked_obs)
        action = self.policy(self._make_input(obs))
        self._previous_obs_and_action = stacked_obs, action
        return action
