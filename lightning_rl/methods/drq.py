"""DrQ (Kostrikov et al., 2021), in DMControl-GB's variant."""

from lightning_rl.augmentations.functional import random_shift
from lightning_rl.data.batch import Observations
from lightning_rl.methods.sac import SAC
from lightning_rl.nn.fusion import EncoderInput


class DrQ(SAC):
    """SAC with one random shift of each observation."""

    required_observation_keys = ("pixels",)

    def augment_observations(self, obs: Observations) -> EncoderInput:
        return self.get_encoder_input(obs, random_shift)
