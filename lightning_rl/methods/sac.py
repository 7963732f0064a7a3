"""SAC (Haarnoja et al., 2018), from a vector or from pixels without augmentation. DrQ, SVEA, SODA and PAD extend it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, cast

from torch import Tensor

from lightning_rl.augmentations.functional import center_crop, random_crop
from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics
from lightning_rl.methods.base import Method
from lightning_rl.methods.components.sac_learner import SACLearner, SACSettings
from lightning_rl.nn.fusion import EncoderInput
from lightning_rl.nn.policy import Policy
from lightning_rl.settings import MethodSettings, define_setting
from lightning_rl.spaces import Spaces


class SAC(Method):
    """Soft actor-critic. A subclass overrides `augment_observations` to train on augmented images."""

    Settings: ClassVar[type[MethodSettings]] = SACSettings
    settings: SACSettings

    def __init__(self, spaces: Spaces, settings: SACSettings) -> None:
        super().__init__(spaces, settings)
        if spaces.primary_key == "vector":
            settings = replace(settings, feature_dim=0)
        self.agent = SACLearner(self.make_encoder(self.crop_shape), spaces.action_size, settings)

    @property
    def crop_shape(self) -> tuple[int, int] | None:
        """The height and width of the encoder's input, or None if observations are not cropped."""
        return None

    @property
    def update_index(self) -> int:
        """The index to which update intervals apply: `updates`, or 0 while `full_warmup_updates` applies."""
        is_full_update = self.settings.full_warmup_updates and self.updates < self.position.warmup_gradient_steps
        return 0 if is_full_update else self.updates

    def augment_observations(self, obs: Observations) -> EncoderInput:
        """Return the encoder's input for `obs` in an update."""
        return self.get_encoder_input(obs)

    def update(self, batch: Batch) -> Metrics:
        obs, next_obs = self.augment_observations(batch.obs), self.augment_observations(batch.next_obs)
        return self.agent.update(batch, obs, next_obs, self.update_index)

    def get_trace_key(self) -> Hashable:
        return self.agent.is_actor_update_due(self.update_index)

    def act(self, obs: Observations) -> Tensor:
        encoder_input = self.get_encoder_input(obs)
        if self.spaces.images or self.device.type != "cpu":
            return self.agent.sample_action(encoder_input)
        return self.executor.call_captured("action", self.agent.sample_action, cast(Tensor, encoder_input))

    def get_policy(self) -> Policy:
        return Policy(self.spaces.primary_key, self.agent.encoder, self.agent.actor, self.crop_shape)


@dataclass(frozen=True)
class AuxiliaryTaskSettings(SACSettings):
    """The hyperparameters of `AuxiliaryTaskSAC`."""

    crop: float = define_setting(0.84, "Fraction of the image's height and width that a crop keeps.", gt=0, le=1)
    auxiliary_lr: float = define_setting(1e-3, "Adam's learning rate for the auxiliary task.", gt=0, le=1)
    auxiliary_update_interval: int = define_setting(2, "Critic updates between auxiliary updates.", ge=1)


class AuxiliaryTaskSAC(SAC):
    """SAC that trains on random crops and acts on center crops. SODA and PAD each add a self-supervised task."""

    Settings: ClassVar[type[MethodSettings]] = AuxiliaryTaskSettings
    required_observation_keys = ("pixels",)
    get_trace_key = None  # type: ignore[assignment]  # an auxiliary update may read the replay buffer
    settings: AuxiliaryTaskSettings

    @property
    def crop_shape(self) -> tuple[int, int]:
        height, width = self.spaces.image_shape
        return round(self.settings.crop * height), round(self.settings.crop * width)

    def augment_observations(self, obs: Observations) -> EncoderInput:
        return self.get_encoder_input(obs, partial(random_crop, shape=self.crop_shape))

    def act(self, obs: Observations) -> Tensor:
        return self.agent.sample_action(self.get_encoder_input(obs, partial(center_crop, shape=self.crop_shape)))

    def is_auxiliary_update_due(self) -> bool:
        """Return whether the next update also trains the auxiliary task."""
        return self.update_index % self.settings.auxiliary_update_interval == 0
