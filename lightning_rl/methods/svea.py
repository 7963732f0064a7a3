"""SVEA (Hansen et al., 2021). The paper's beta is `augmented_weight`, and its alpha is 1 - `augmented_weight`."""

from dataclasses import dataclass

from lightning_rl.data.batch import Batch
from lightning_rl.data.phase import Metrics
from lightning_rl.methods.components.sac_learner import SACSettings
from lightning_rl.methods.components.strong_augmentation import StrongAugmentation, StrongAugmentationSettings
from lightning_rl.methods.drq import DrQ
from lightning_rl.nn.fusion import map_pixels
from lightning_rl.optim import step_optimizers
from lightning_rl.settings import define_setting
from lightning_rl.spaces import Spaces


@dataclass(frozen=True)
class SVEASettings(SACSettings, StrongAugmentationSettings):
    """The hyperparameters of `SVEA`."""

    augmented_weight: float = define_setting(
        0.5, "Weight of the critic loss on strongly augmented images (the paper's beta).", ge=0, le=1
    )


class SVEA(DrQ):
    """DrQ whose critic also trains on strongly augmented images. TD targets use no strong augmentation."""

    Settings = SVEASettings
    get_trace_key = None  # type: ignore[assignment]  # the strong augmentation does not support graph capture
    settings: SVEASettings

    def __init__(self, spaces: Spaces, settings: SVEASettings) -> None:
        super().__init__(spaces, settings)
        self.strong_augmentation = StrongAugmentation(settings, spaces.image_shape, spaces.frame_format)

    def update(self, batch: Batch) -> Metrics:
        agent, obs = self.agent, self.augment_observations(batch.obs)
        td_target = agent.compute_td_target(batch, self.augment_observations(batch.next_obs))
        features = agent.encoder(obs)
        augmented_features = agent.encoder(map_pixels(self.strong_augmentation, obs))

        clean_loss = agent.compute_critic_loss(features, batch.action, td_target)
        augmented_loss = agent.compute_critic_loss(augmented_features, batch.action, td_target)
        critic_loss = clean_loss.lerp(augmented_loss, self.settings.augmented_weight)
        step_optimizers(critic_loss, agent.critic_optimizer)
        return {"critic_loss": critic_loss} | agent.update_actor_and_targets(features, self.update_index)
