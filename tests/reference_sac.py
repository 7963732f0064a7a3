"""A reference implementation of SAC from pixels: eager float32, with densities from `torch.distributions`.

It shares no code with the package. As in the package, the actor reads the features that were computed before the
critic's optimizer step.
"""

import copy
import math

import torch
from reference_drqv2 import (
    FEATURE_DIM,
    ReferenceCritic,
    make_conv_encoder,
    make_mlp,
    make_projection,
    step_optimizers,
    update_target,
)
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn import functional as F

MIN_LOG_STD, MAX_LOG_STD = -10, 2


class ReferenceSAC(nn.Module):
    def __init__(self, action_dim, image_size, settings):
        super().__init__()
        self.settings, self.target_entropy = settings, -action_dim
        self.encoder, encoder_dim = make_conv_encoder(image_size)
        self.actor = nn.Sequential(
            make_projection(encoder_dim), make_mlp(FEATURE_DIM, settings.hidden_dim, 2 * action_dim)
        )
        self.critic = ReferenceCritic(encoder_dim, settings.hidden_dim, action_dim)
        self.critic_target, self.encoder_target = copy.deepcopy(self.critic), copy.deepcopy(self.encoder)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.init_temperature)))
        critic_parameters = [*self.encoder.parameters(), *self.critic.parameters()]
        self.critic_optimizer = torch.optim.Adam(critic_parameters, settings.learning_rate)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), settings.learning_rate)
        self.temperature_optimizer = torch.optim.Adam([self.log_temperature], settings.temperature_lr, (0.5, 0.999))

    def sample_action(self, features):
        mean, unbounded_log_std = self.actor(features).chunk(2, 1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * torch.sigmoid(2 * unbounded_log_std)
        distribution = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform(cache_size=1))
        action = distribution.rsample()
        return action, distribution.log_prob(action).sum(1)

    def update(self, pixels, action, reward, discount, next_pixels, update_count):
        pixels, next_pixels = pixels / 255 - 0.5, next_pixels / 255 - 0.5
        temperature = self.log_temperature.exp().item()
        with torch.no_grad():
            next_action, next_log_prob = self.sample_action(self.encoder(next_pixels))
            next_q = torch.min(*self.critic_target(self.encoder_target(next_pixels), next_action))
            td_target = self.settings.reward_scale * reward + discount * (next_q - temperature * next_log_prob)
        features = self.encoder(pixels)
        critic_loss = sum(F.mse_loss(q, td_target) for q in self.critic(features, action))
        step_optimizers(critic_loss, self.critic_optimizer)
        if update_count % self.settings.actor_update_interval:
            return {"critic_loss": critic_loss}

        features = features.detach()
        new_action, log_prob = self.sample_action(features)
        actor_loss = (temperature * log_prob - torch.min(*self.critic(features, new_action))).mean()
        step_optimizers(actor_loss, self.actor_optimizer)
        entropy = -log_prob.mean().item()
        step_optimizers(self.log_temperature.exp() * (entropy - self.target_entropy), self.temperature_optimizer)

        for name, target in self.critic_target.named_children():
            tau = self.settings.critic_projection_tau if name == "projection" else self.settings.tau
            update_target(target, self.critic.get_submodule(name), tau)
        update_target(self.encoder_target, self.encoder, self.settings.encoder_tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "temperature": torch.tensor(temperature)}
