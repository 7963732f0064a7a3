"""User-defined methods whose own settings and attributes have names that the library renamed after release 0.1."""

from dataclasses import dataclass

import torch
from torch import nn

from lightning_rl.methods.base import Method
from lightning_rl.methods.dqn import DQN, DQNSettings
from lightning_rl.nn.actors import GreedyActor
from lightning_rl.nn.layers import make_mlp
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import make_adam, make_target_network, polyak_update, step_optimizers
from lightning_rl.settings import MethodSettings, define_setting


@dataclass(frozen=True)
class BoltzmannSettings(MethodSettings):
    temperature: float = define_setting(0.5, "The softmax temperature of exploration.", gt=0)
    features: int = define_setting(3, "The input dimension of the MLP.", ge=1)


class ProjectedQHead(nn.Module):
    def __init__(self, input_dim, settings, action_count):
        super().__init__()
        self.summary = nn.Linear(input_dim, settings.features)
        self.body = make_mlp(settings.features, settings.hidden_dim, action_count)

    def forward(self, x):
        return self.body(self.summary(x))


class BoltzmannQ(Method):
    """The example of docs/extending.md, with a head module of its own."""

    Settings = BoltzmannSettings
    discrete = True

    def __init__(self, spaces, settings):
        super().__init__(spaces, settings)
        self.observation_key = spaces.primary_key
        self.encoder = self.make_encoder()
        self.head = ProjectedQHead(self.encoder.output_dim, settings, spaces.action_size)
        self.q = nn.Sequential(self.encoder, self.head)
        self.q_target = make_target_network(self.q)
        self.optimizer = make_adam(self.q, lr=settings.learning_rate)

    def update(self, batch):
        with torch.no_grad():
            target = batch.reward + batch.discount * self.q_target(batch.next_obs[self.observation_key]).amax(1)
        q = self.q(batch.obs[self.observation_key]).gather(1, batch.action[:, None]).squeeze(1)
        loss = nn.functional.huber_loss(q, target)
        step_optimizers(loss, self.optimizer)
        polyak_update(self.q_target, self.q, self.settings.tau)
        return {"loss": loss}

    def act(self, obs):
        logits = self.q(obs[self.observation_key]) / self.settings.temperature
        return torch.distributions.Categorical(logits=logits).sample()

    def get_policy(self):
        return Policy(self.observation_key, self.encoder, GreedyActor(self.head))


@dataclass(frozen=True)
class BlendedDQNSettings(DQNSettings):
    blend: float = define_setting(0.25, "An unused setting with the former name of one of ISSA's.", ge=0)


class BlendedDQN(DQN):
    """Inherits settings and modules that were renamed, and adds some that must not be."""

    Settings = BlendedDQNSettings

    def __init__(self, spaces, settings):
        super().__init__(spaces, settings)
        self.anchor = nn.Linear(1, 1)


@dataclass(frozen=True)
class CopiedSACSettings(MethodSettings):
    projection: int = 50
    first_temperature: float = 0.1
    temperature_rate: float = 1e-4
    encoder_target_rate: float = 0.05
    actor_every: int = 2


class CopiedSAC(Method):
    """Declares, instead of inheriting, the settings of release 0.1's SAC."""

    Settings = CopiedSACSettings
