"""PAD (Hansen et al., 2021): policy adaptation during deployment."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_rl.augmentations.functional import random_crop
from lightning_rl.data.batch import Batch
from lightning_rl.data.phase import Metrics
from lightning_rl.methods.components.sac_learner import SACLearner
from lightning_rl.methods.sac import AuxiliaryTaskSAC, AuxiliaryTaskSettings
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.fusion import get_pixels
from lightning_rl.nn.layers import make_mlp, make_projection
from lightning_rl.nn.policy import AdaptivePolicy
from lightning_rl.optim import make_adam, step_optimizers
from lightning_rl.settings import Scope, define_setting
from lightning_rl.spaces import Spaces


def compute_inverse_dynamics_loss(predicted_action: Tensor, action: Tensor) -> Tensor:
    """Return the mean squared error [B] between `predicted_action` and `action` [B, A]."""
    return (predicted_action - action).square().mean(-1)


@dataclass(frozen=True)
class PADSettings(AuxiliaryTaskSettings):
    """The hyperparameters of `PAD`."""

    adaptation_batch_size: int = define_setting(
        32, "Random crops of the latest transition in one test-time update.", ge=1, le=4096
    )
    reset_adaptation_optimizer: bool = define_setting(
        True,
        "Start each test episode with a new optimizer, instead of Adam's moment estimates from training.",
        scope=Scope.EVALUATION,
    )


class InverseDynamicsModel(nn.Module):
    """Predicts the action between two consecutive observations.

    Args:
        policy_encoder: The encoder whose backbone and shared layers this model uses.
        head: A separate head with the architecture of `policy_encoder.head`.
        action_dim: The size A of an action.
        settings: The hyperparameters.
    """

    def __init__(self, policy_encoder: Encoder, head: nn.Module, action_dim: int, settings: PADSettings) -> None:
        super().__init__()
        head = nn.Sequential(head, make_projection(policy_encoder.output_dim, settings.feature_dim))
        output_dim = settings.feature_dim or policy_encoder.output_dim
        self.encoder = Encoder(output_dim, policy_encoder.shared_layers, head, policy_encoder.backbone)
        self.action_predictor = make_mlp(2 * output_dim, settings.hidden_dim, settings.hidden_dim, action_dim)
        self.optimizer = make_adam(self, lr=settings.auxiliary_lr)

    def update(self, obs: Tensor, action: Tensor, next_obs: Tensor, sync_gradients: bool = True) -> Tensor:
        """Take one optimizer step, and return the scalar loss.

        Args:
            obs: Cropped frame stacks, [B, C, H, W].
            action: The actions taken at `obs`, [B, A].
            next_obs: The cropped frame stacks one agent step later, [B, C, H, W].
            sync_gradients: Whether to average the gradients across ranks.
        """
        features = torch.cat([self.encoder(obs), self.encoder(next_obs)], -1)
        loss = compute_inverse_dynamics_loss(self.action_predictor(features), action).mean()
        step_optimizers(loss, self.optimizer, sync_gradients=sync_gradients)
        return loss


class PADPolicy(AdaptivePolicy):
    """A policy that continues to train its inverse dynamics model at test time.

    Args:
        agent: Provides the encoder and the actor.
        inverse_dynamics: Shares layers with `agent.encoder`.
        crop_shape: The height and width of the encoder's input.
        settings: Provides `adaptation_batch_size` and `reset_adaptation_optimizer`.
    """

    crop_shape: tuple[int, int]

    def __init__(
        self,
        agent: SACLearner,
        inverse_dynamics: InverseDynamicsModel,
        crop_shape: tuple[int, int],
        settings: PADSettings,
    ) -> None:
        super().__init__("pixels", agent.encoder, agent.actor, crop_shape)
        self.inverse_dynamics = inverse_dynamics
        self.batch_size, self.resets_optimizer = settings.adaptation_batch_size, settings.reset_adaptation_optimizer

    def copy_for_episode(self) -> AdaptivePolicy:
        policy = copy.deepcopy(self)
        optimizer = policy.inverse_dynamics.optimizer
        if self.resets_optimizer:
            optimizer.state.clear()
        else:  # moves the state to the parameters' device, because `Trainer.fit` leaves it on the CPU
            optimizer.load_state_dict(optimizer.state_dict())
        return policy

    @torch.enable_grad()
    def adapt(self, obs: Tensor, action: Tensor, next_obs: Tensor) -> None:
        obs = random_crop(obs.expand(self.batch_size, -1, -1, -1), self.crop_shape)
        next_obs = random_crop(next_obs.expand(self.batch_size, -1, -1, -1), self.crop_shape)
        self.inverse_dynamics.update(obs, action.expand(self.batch_size, -1), next_obs, sync_gradients=False)


class PAD(AuxiliaryTaskSAC):
    """SAC on crops, with an inverse dynamics task that trains the encoder's shared layers, also at test time."""

    Settings = PADSettings
    settings: PADSettings

    def __init__(self, spaces: Spaces, settings: PADSettings) -> None:
        super().__init__(spaces, settings)
        image_encoder = self.agent.encoder.get_image_encoder()
        head = self.make_encoder(self.crop_shape).get_image_encoder().head
        self.inverse_dynamics = InverseDynamicsModel(image_encoder, head, spaces.action_size, settings)

    def update(self, batch: Batch) -> Metrics:
        obs, next_obs = self.augment_observations(batch.obs), self.augment_observations(batch.next_obs)
        metrics = self.agent.update(batch, obs, next_obs, self.update_index)
        if self.is_auxiliary_update_due():
            if self.settings.n_step > 1:  # `batch.next_obs` is then more than one step after `batch.obs`
                next_obs = self.augment_observations(batch.obs.get_successors())
            pixels, next_pixels = get_pixels(obs), get_pixels(next_obs)
            metrics["inverse_dynamics_loss"] = self.inverse_dynamics.update(pixels, batch.action, next_pixels)
        return metrics

    def get_policy(self) -> AdaptivePolicy:
        return PADPolicy(self.agent, self.inverse_dynamics, self.crop_shape, self.settings)
