"""Soft actor-critic as in DMControl-GB: the actor and the critic share an encoder that only the critic trains."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_rl.augmentations.functional import to_float_pixels
from lightning_rl.data.batch import Batch
from lightning_rl.data.phase import Metrics
from lightning_rl.nn import losses
from lightning_rl.nn.actors import GaussianActor
from lightning_rl.nn.critics import TwinCritic
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.fusion import EncoderInput, get_pixels, map_pixels
from lightning_rl.nn.layers import make_projection
from lightning_rl.optim import make_adam, make_target_network, polyak_update, step_optimizers
from lightning_rl.settings import HAS_IMAGES, Condition, MethodSettings, define_setting


@dataclass(frozen=True)
class SACSettings(MethodSettings):
    """The hyperparameters of `SACLearner`."""

    feature_dim: int = define_setting(
        50,
        "Size of the actor's and the critic's projection of image features; 0 disables it.",
        ge=0,
        le=16_384,
        requires=HAS_IMAGES,
    )
    layer_norm: bool = define_setting(
        False, "Apply LayerNorm to the critic's hidden layers, which allows a higher learning rate."
    )
    reward_scale: float = define_setting(1.0, "Reward multiplier. The critic converges faster on small values.", gt=0)
    init_temperature: float = define_setting(0.1, "Initial weight of the entropy bonus.", gt=0)
    temperature_lr: float = define_setting(1e-4, "Adam's learning rate for the temperature.", gt=0, le=1)
    encoder_tau: float = define_setting(
        0.05, "Polyak coefficient of the target encoder.", gt=0, le=1, requires=HAS_IMAGES
    )
    critic_projection_tau: float | None = define_setting(
        None, "Polyak coefficient of the target critic's projection. Unset: `tau`.", gt=0, le=1, requires=HAS_IMAGES
    )
    full_warmup_updates: bool = define_setting(
        False,
        "Update the actor, the target networks and an auxiliary task in each of the `warmup_gradient_steps`.",
        requires=Condition("warmup_gradient_steps >= 1", lambda context: context.run.warmup_gradient_steps),
    )
    actor_update_interval: int = define_setting(
        2, "Critic updates between updates of the actor and the target networks.", ge=1
    )


class SACLearner(nn.Module):
    """An encoder, a Gaussian actor, twin critics, the temperature, the target networks and their optimizers.

    Args:
        encoder: Maps observations to features [B, F].
        action_dim: The size A of an action.
        settings: The hyperparameters.
    """

    def __init__(self, encoder: Encoder, action_dim: int, settings: SACSettings) -> None:
        super().__init__()
        self.settings = settings
        self.target_entropy = -float(action_dim)
        input_dim = encoder.output_dim
        mlp_dims = settings.feature_dim or input_dim, settings.hidden_dim, action_dim
        self.encoder = encoder
        self.actor = GaussianActor(make_projection(input_dim, settings.feature_dim), *mlp_dims)
        self.critic = TwinCritic(make_projection(input_dim, settings.feature_dim), *mlp_dims, settings.layer_norm)
        self.encoder_target = make_target_network(encoder)
        self.critic_target = make_target_network(self.critic)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.init_temperature)))
        self.critic_optimizer = make_adam(encoder, self.critic, lr=settings.learning_rate)
        self.actor_optimizer = make_adam(self.actor, lr=settings.learning_rate)
        self.temperature_optimizer = make_adam(self.log_temperature, lr=settings.temperature_lr, betas=(0.5, 0.999))

    def update(self, batch: Batch, obs: EncoderInput, next_obs: EncoderInput, update_count: int) -> Metrics:
        """Update the encoder and the critics, then call `update_actor_and_targets`.

        Args:
            batch: The transitions.
            obs: The encoder's input for `batch.obs`, after any augmentation.
            next_obs: The encoder's input for `batch.next_obs`, after any augmentation.
            update_count: The number of updates before this one.

        Returns:
            The critic loss, and the metrics of `update_actor_and_targets`.
        """
        features = self.encoder(obs)
        critic_loss = self.compute_critic_loss(features, batch.action, self.compute_td_target(batch, next_obs))
        step_optimizers(critic_loss, self.critic_optimizer)
        return {"critic_loss": critic_loss} | self.update_actor_and_targets(features, update_count)

    def update_actor_and_targets(self, features: Tensor, update_count: int) -> Metrics:
        """Update the actor, the temperature and the target networks, once in `actor_update_interval` updates.

        Args:
            features: The encoder's output, [B, F]. No gradient reaches the encoder.
            update_count: The number of updates before this one.

        Returns:
            The actor loss and the temperature, or no metrics if no update is due.
        """
        if not self.is_actor_update_due(update_count):
            return {}
        features, temperature = features.detach(), self.log_temperature.exp()
        action, log_prob = self.actor.sample(features)
        actor_loss = -losses.compute_soft_value(self.critic(features, action), log_prob, temperature.detach()).mean()
        temperature_loss = losses.compute_temperature_loss(temperature, log_prob, self.target_entropy).mean()
        step_optimizers(actor_loss + temperature_loss, self.actor_optimizer, self.temperature_optimizer)

        settings = self.settings
        projection_tau = settings.critic_projection_tau or settings.tau
        polyak_update(self.critic_target.heads, self.critic.heads, settings.tau)
        polyak_update(self.critic_target.projection, self.critic.projection, projection_tau)
        polyak_update(self.encoder_target, self.encoder, settings.encoder_tau)
        return {"actor_loss": actor_loss, "temperature": temperature}

    def is_actor_update_due(self, update_count: int) -> bool:
        """Return whether the update that follows `update_count` updates also trains the actor."""
        return update_count % self.settings.actor_update_interval == 0

    def sample_action(self, obs: EncoderInput) -> Tensor:
        """Sample an action [B, A] from the policy at `obs`, the encoder's input."""
        action, _ = self.actor.sample(self.encoder(obs))
        return action

    @torch.no_grad()
    def compute_td_target(self, batch: Batch, next_obs: EncoderInput) -> Tensor:
        """Return the soft TD target [B] of `batch`. `next_obs` is the encoder's input for `batch.next_obs`."""
        if get_pixels(next_obs).dtype == torch.uint8:
            next_obs = map_pixels(to_float_pixels, next_obs)  # one conversion for both encoders
        next_action, log_prob = self.actor.sample(self.encoder(next_obs))
        next_q = self.critic_target(self.encoder_target(next_obs), next_action)  # [2, B]
        next_value = losses.compute_soft_value(next_q, log_prob, self.log_temperature.exp())
        return losses.compute_td_target(self.settings.reward_scale * batch.reward, batch.discount, next_value)

    def compute_critic_loss(self, features: Tensor, action: Tensor, td_target: Tensor) -> Tensor:
        """Return the scalar loss of the critics at `features` [B, F] and `action` [B, A], against `td_target` [B]."""
        return losses.compute_critic_loss(self.critic(features, action), td_target).mean()
