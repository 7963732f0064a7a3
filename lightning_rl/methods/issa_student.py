"""The pixel-based student of ISSA and DIL, and its training by DrQ-v2, which is the paper's phase 2 (`finetune`).

The paper's x is `pixels`, s' = f(x) is `features`, and aug is `sample_augmented_features`. Each update receives a batch
whose `backbone_output` is already computed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics, Phase, get_constant_lr_scale, get_constant_trace_key
from lightning_rl.methods.base import Method
from lightning_rl.methods.components.ddpg_learner import DDPGLearner
from lightning_rl.methods.components.state_teacher import normalize_rewards
from lightning_rl.methods.issa_settings import ISSASettings, make_backbone_features
from lightning_rl.nn.actors import add_clipped_noise
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.fusion import EncoderInput, attach_vector
from lightning_rl.nn.losses import compute_imitation_loss
from lightning_rl.nn.normalizers import RewardNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import make_adam, make_target_network, step_optimizers
from lightning_rl.optim.schedules import compute_delayed_decay
from lightning_rl.spaces import Spaces


class ISSAStudent(Method):
    """An actor and twin critics on the features of a frozen backbone. `ISSA` adds a teacher and the transfer phase.

    Attributes:
        reference_policy: A frozen copy of the student's policy at the phase switch, from the backbone's output to the
            action. None before the switch, and if `reference_kl_weight` is 0.
        shared_layers_optimizer: Trains the shared layers on the actor's loss. None while the critics train them.
        reward_normalizer: The scale of the rewards on which the critic has learned, or None if they are unscaled.
    """

    Settings = ISSASettings
    required_observation_keys: ClassVar[tuple[str, ...]] = ("pixels",)
    settings: ISSASettings

    def __init__(self, spaces: Spaces, settings: ISSASettings) -> None:
        super().__init__(spaces, settings)
        self.encoder = self.make_encoder(output_dim=settings.encoder_output_dim)
        self.encoder_optimizer = make_adam(self.encoder, lr=settings.encoder_lr)
        self.student = DDPGLearner(self.encoder.output_dim, spaces.action_size, settings)
        # As in DrQ-v2, the student's actor has its own projection of the image features.
        self.actor_head = self.make_encoder(output_dim=settings.encoder_output_dim).head
        self.actor_head_optimizer = make_adam(self.actor_head, lr=settings.encoder_lr)
        self.reference_policy: nn.Sequential | None = None
        self.shared_layers_optimizer: Optimizer | None = None
        self.reward_normalizer: RewardNormalizer | None = None
        self.backbone_features = make_backbone_features(self.encoder.backbone, settings, spaces.frame_format)

    def make_phases(self) -> list[Phase]:
        return [self.make_student_phase("finetune", lr_scale=1.0, batch_size=self.student_batch_size)]

    def make_student_phase(self, name: str, lr_scale: float, **overrides: Any) -> Phase:
        """Return a phase that trains the student, from `lr_scale` times the learning rates, with `overrides`."""
        defaults = {
            "observation_keys": self.spaces.policy_observation_keys,
            "prepare_batch": self.prepare_batch,
            "get_trace_key": get_constant_trace_key,
            "lr_schedule": self._make_lr_schedule(lr_scale),
            "get_episode_frame_limit": self.settings.get_episode_frame_limit,
        }
        return self.backbone_features.configure_phase(self.make_phase(name, **defaults | overrides))

    def enter_phase(self, index: int) -> None:
        super().enter_phase(index)
        if index == 0:
            return
        self.shared_layers_optimizer = None
        if self.settings.reference_kl_weight:
            shared_layers = self.encoder.shared_layers
            student_policy = nn.Sequential(shared_layers, self.actor_head, self.student.actor)
            self.reference_policy = make_target_network(student_policy)
            self.shared_layers_optimizer = make_adam(shared_layers, lr=self.settings.learning_rate)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Replace the images in `batch` by the backbone's output for the views that an update reads."""
        source = self.backbone_features
        obs = {"backbone_output": source.sample_augmented_features(batch.obs)}
        next_obs = {"backbone_output": source.get_target_features(batch.next_obs)}
        for key in ("vector", "state"):
            if key in batch.obs:
                obs[key], next_obs[key] = batch.obs[key], batch.next_obs[key]
        if self.reference_policy is not None:
            obs["clean_backbone_output"] = source.get_clean_features(batch.obs)
        return replace(batch, obs=Observations(obs), next_obs=Observations(next_obs))

    def update(self, batch: Batch) -> Metrics:
        """Algorithm 1, line 13: train the student by DrQ-v2."""
        shared_features = self.encode_shared(batch.obs)
        features, critic_loss = self.update_student_critic(batch, shared_features)
        action = self.compute_student_action(shared_features.detach())
        actor_loss = self.student.update_actor(features, action, self.stddev, self.actor_head_optimizer)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def update_with_reference(self, batch: Batch) -> Metrics:
        """Algorithm 1, line 13, with a KL penalty toward the action of `reference_policy` on the clean frames.

        The student's critic is too inaccurate to be the actor's only training signal. Because the actor reads
        augmented views, the penalty also makes it invariant to color.
        """
        assert self.reference_policy is not None and self.shared_layers_optimizer is not None
        shared_features = self.encode_shared(batch.obs)
        features, critic_loss = self.update_student_critic(batch, shared_features.detach())
        action = self.compute_student_action(shared_features)
        actor_loss = self.student.compute_actor_loss(features, action, self.stddev)
        reference_action = self.reference_policy(attach_vector(batch.obs["clean_backbone_output"], batch.obs))
        kl_divergence = compute_imitation_loss(reference_action, action, self.stddev)
        reference_loss = (self.settings.reference_kl_weight * kl_divergence).mean()
        actor_optimizers = self.student.actor_optimizer, self.actor_head_optimizer, self.shared_layers_optimizer
        step_optimizers(actor_loss + reference_loss, *actor_optimizers)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "anchor_loss": reference_loss}

    def update_student_critic(self, batch: Batch, shared_features: EncoderInput) -> tuple[Tensor, Tensor]:
        """Update the student's critic and the encoder on the student's own TD target.

        Args:
            batch: The transitions.
            shared_features: The shared layers' output for `batch.obs`. Detach it to leave those layers unchanged.

        Returns:
            The critic's detached input [B, F], and the scalar critic loss.
        """
        student, features = self.student, self.encoder.head(shared_features)
        with torch.no_grad():
            next_shared_features = self.encode_shared(batch.next_obs)
            next_features = self.encoder.head(next_shared_features)
            next_action = self.compute_student_action(next_shared_features)
            batch = normalize_rewards(batch, self.reward_normalizer)
            td_target = student.compute_td_target(batch, next_features, self.stddev, next_action)
        loss = student.compute_critic_loss(features, batch.action, td_target)
        step_optimizers(loss, self.encoder_optimizer, student.critic_optimizer)
        student.update_target()
        return features.detach(), loss

    def act(self, obs: Observations) -> Tensor:
        return add_clipped_noise(self.compute_student_action(self.encode_clean(obs)), self.stddev)

    def sample_augmented_action(self, obs: Observations) -> Tensor:
        """Return the student's action [N, A] for an augmented view of `obs`, with exploration noise.

        The replay buffer then contains the states that the student reaches under unseen colors.
        """
        return add_clipped_noise(self.compute_student_action(self.encode_augmented(obs)), self.stddev)

    def get_policy(self) -> Policy:
        return Policy("pixels", self._make_encoder_with_head(self.actor_head), self.student.actor)

    @property
    def stddev(self) -> float:
        """The current standard deviation of the action noise."""
        return self.settings.compute_stddev(self.progress)

    @property
    def student_batch_size(self) -> int:
        """The number of images in an update of the student alone."""
        return min(self.settings.student_batch_size or self.settings.batch_size, self.settings.batch_size)

    def encode_clean(self, obs: Observations) -> EncoderInput:
        """Return the shared layers' output for `obs`, without augmentation."""
        return self.encoder.shared_layers(attach_vector(self.backbone_features.get_clean_features(obs), obs))

    def encode_augmented(self, obs: Observations) -> EncoderInput:
        """Return the shared layers' output for a random augmentation of `obs`."""
        return self.encoder.shared_layers(attach_vector(self.backbone_features.sample_augmented_features(obs), obs))

    def encode_shared(self, obs: Observations) -> EncoderInput:
        """Return the shared layers' output for the observations `obs` of a prepared batch."""
        return self.encoder.shared_layers(attach_vector(obs["backbone_output"], obs))

    def compute_student_action(self, shared_features: EncoderInput) -> Tensor:
        """Return the student's noise-free action [B, A] for the shared layers' output `shared_features`."""
        return self.student.actor(self.actor_head(shared_features))

    def _make_encoder_with_head(self, head: nn.Module) -> Encoder:
        encoder = self.encoder
        return Encoder(encoder.output_dim, encoder.shared_layers, head, encoder.backbone, encoder.frame_stack)

    def _make_lr_schedule(self, initial_scale: float) -> Callable[[float], float]:
        if not self.settings.anneal_lr:
            return get_constant_lr_scale
        return lambda phase_progress: (
            initial_scale * compute_delayed_decay(phase_progress, self.settings.final_lr_scale)
        )
