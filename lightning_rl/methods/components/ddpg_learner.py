"""DrQ-v2's variant of DDPG: a deterministic actor and twin critics, on features that the caller encodes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_rl.data.batch import Batch
from lightning_rl.data.phase import Metrics
from lightning_rl.nn import losses
from lightning_rl.nn.actors import DeterministicActor, add_clipped_noise
from lightning_rl.nn.critics import TwinCritic
from lightning_rl.nn.layers import make_projection
from lightning_rl.optim import make_adam, make_target_network, polyak_update, step_optimizers
from lightning_rl.optim.schedules import interpolate_linear
from lightning_rl.settings import HAS_IMAGES, MethodSettings, define_setting


@dataclass(frozen=True)
class DDPGSettings(MethodSettings):
    """The hyperparameters of `DDPGLearner`."""

    feature_dim: int = define_setting(
        50,
        "Size of the actor's and the critic's projection of image features; 0 disables it.",
        ge=0,
        le=16_384,
        requires=HAS_IMAGES,
    )
    layer_norm: bool = define_setting(True, "Apply LayerNorm to hidden layers, which allows a higher learning rate.")
    initial_stddev: float = define_setting(1.0, "Initial standard deviation of the action noise.", gt=0)
    final_stddev: float = define_setting(0.1, "Final standard deviation of the action noise.", gt=0)
    stddev_decay_fraction: float = define_setting(
        0.5, "Fraction of the run (`issa_plus`: of teacher training) over which the action noise decays.", gt=0
    )
    stddev_clip: float = define_setting(0.3, "Bound on the action noise in TD targets and in the actor loss.", ge=0)
    min_q_weight: float = define_setting(
        1.0, "TD targets use the minimum of the twin critics at 1 and their mean at 0.", ge=0, le=1
    )
    reward_scale: float = define_setting(1.0, "Reward multiplier. The critic converges faster on small values.", gt=0)
    saturation_loss_weight: float = define_setting(0.0, "Weight of the penalty on saturating the actor's tanh.", ge=0)

    def compute_stddev(self, progress: float) -> float:
        """Return the standard deviation of the action noise at `progress`, a fraction in [0, 1]."""
        return interpolate_linear(self.initial_stddev, self.final_stddev, progress, self.stddev_decay_fraction)


class DDPGLearner(nn.Module):
    """An actor, twin critics, the target critics and their optimizers.

    Args:
        input_dim: The size F of the features that the actor and the critics read.
        action_dim: The size A of an action.
        settings: The hyperparameters.
    """

    def __init__(self, input_dim: int, action_dim: int, settings: DDPGSettings) -> None:
        super().__init__()
        self.settings = settings
        mlp_arguments = settings.feature_dim or input_dim, settings.hidden_dim, action_dim, settings.layer_norm
        self.actor = DeterministicActor(make_projection(input_dim, settings.feature_dim), *mlp_arguments)
        self.critic = TwinCritic(make_projection(input_dim, settings.feature_dim), *mlp_arguments)
        self.critic_target = make_target_network(self.critic)
        self.actor_optimizer: Optimizer = make_adam(self.actor, lr=settings.learning_rate)
        self.critic_optimizer: Optimizer = make_adam(self.critic, lr=settings.learning_rate)

    def update(
        self, batch: Batch, features: Tensor, next_features: Tensor, stddev: float, *encoder_optimizers: Optimizer
    ) -> Metrics:
        """Update the critics, then the actor, then the target critics.

        Args:
            batch: The transitions.
            features: The features of `batch.obs`, [B, F]. Only the critic loss backpropagates through them.
            next_features: The features of `batch.next_obs`, [B, F].
            stddev: The standard deviation of the action noise.
            *encoder_optimizers: The optimizers of the modules that computed `features`.

        Returns:
            The critic loss and the actor loss.
        """
        critic_loss = self.update_critic(batch, features, next_features, stddev, *encoder_optimizers)
        features = features.detach()
        actor_loss = self.update_actor(features, self.actor(features), stddev)
        self.update_target()
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def update_critic(
        self, batch: Batch, features: Tensor, next_features: Tensor, stddev: float, *encoder_optimizers: Optimizer
    ) -> Tensor:
        """Step the critics and `encoder_optimizers`, and return the critic loss. The arguments are `update`'s."""
        loss = self.compute_critic_loss(features, batch.action, self.compute_td_target(batch, next_features, stddev))
        step_optimizers(loss, self.critic_optimizer, *encoder_optimizers)
        return loss

    def update_actor(self, features: Tensor, mean_action: Tensor, stddev: float, *head_optimizers: Optimizer) -> Tensor:
        """Step the actor and `head_optimizers` on `compute_actor_loss`, and return that loss."""
        loss = self.compute_actor_loss(features, mean_action, stddev)
        step_optimizers(loss, self.actor_optimizer, *head_optimizers)
        return loss

    def update_target(self) -> None:
        """Apply one Polyak update, with coefficient `tau`, to the target critics."""
        polyak_update(self.critic_target, self.critic, self.settings.tau)

    def sample_action(self, features: Tensor, stddev: float) -> Tensor:
        """Return the actor's action [B, A] for `features` [B, F], with Gaussian noise of scale `stddev`."""
        return add_clipped_noise(self.actor(features), stddev)

    @torch.no_grad()
    def compute_td_target(
        self, batch: Batch, next_features: Tensor, stddev: float, next_mean_action: Tensor | None = None
    ) -> Tensor:
        """Compute the TD target, [B].

        Args:
            batch: The transitions, for their rewards and discounts.
            next_features: The target critics' input for `batch.next_obs`, [B, F].
            stddev: The standard deviation of the target policy smoothing noise.
            next_mean_action: The actor's output [B, A], if the actor's input is not `next_features`.
        """
        if next_mean_action is None:
            next_mean_action = self.actor(next_features)
        next_action = add_clipped_noise(next_mean_action, stddev, self.settings.stddev_clip)
        next_q = self.critic_target(next_features, next_action)  # [2, B]
        next_value = next_q.mean(0).lerp(next_q.amin(0), self.settings.min_q_weight)
        return losses.compute_td_target(self.settings.reward_scale * batch.reward, batch.discount, next_value)

    def compute_critic_loss(self, features: Tensor, action: Tensor, td_target: Tensor) -> Tensor:
        """Return the scalar loss of the critics at `features` [B, F] and `action` [B, A], against `td_target` [B]."""
        return losses.compute_critic_loss(self.critic(features, action), td_target).mean()

    def compute_actor_loss(self, features: Tensor, mean_action: Tensor, stddev: float) -> Tensor:
        """Compute the scalar actor loss.

        Args:
            features: The critics' input, [B, F].
            mean_action: The actor's output, [B, A].
            stddev: The standard deviation of the noise that is added to `mean_action`.
        """
        action = add_clipped_noise(mean_action, stddev, self.settings.stddev_clip)
        loss = losses.compute_policy_loss(self.critic(features, action))
        if self.settings.saturation_loss_weight:
            loss = loss + self.settings.saturation_loss_weight * losses.compute_saturation_loss(mean_action)
        return loss.mean()
