"""DrQ-v2 (Yarats et al., 2022)."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_rl.augmentations.functional import random_shift
from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics, get_constant_trace_key
from lightning_rl.methods.base import Method
from lightning_rl.methods.components.ddpg_learner import DDPGLearner, DDPGSettings
from lightning_rl.nn.fusion import EncoderInput
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import make_adam
from lightning_rl.spaces import Spaces


class DrQV2(Method):
    """A deterministic actor-critic with n-step returns, and with random shifts if the observations are images."""

    Settings = DDPGSettings
    get_trace_key = staticmethod(get_constant_trace_key)
    settings: DDPGSettings

    def __init__(self, spaces: Spaces, settings: DDPGSettings) -> None:
        super().__init__(spaces, settings)
        if spaces.primary_key == "vector":
            settings = replace(settings, feature_dim=0)
        self.encoder = self.make_encoder()
        self.encoder_optimizer = make_adam(self.encoder, lr=settings.learning_rate)
        self.agent = DDPGLearner(self.encoder.output_dim, spaces.action_size, settings)

    def update(self, batch: Batch) -> Metrics:
        features = self.encoder(self.augment_observations(batch.obs))
        with torch.no_grad():
            next_features = self.encoder(self.augment_observations(batch.next_obs))
        stddev = self.settings.compute_stddev(self.progress)
        return self.agent.update(batch, features, next_features, stddev, self.encoder_optimizer)

    def act(self, obs: Observations) -> Tensor:
        features = self.encoder(self.get_encoder_input(obs))
        return self.agent.sample_action(features, self.settings.compute_stddev(self.progress))

    def get_policy(self) -> Policy:
        return Policy(self.spaces.primary_key, self.encoder, self.agent.actor)

    def augment_observations(self, obs: Observations) -> EncoderInput:
        """Return the encoder's input for `obs` in an update: randomly shifted pixels and the unchanged vector."""
        return self.get_encoder_input(obs, random_shift)
