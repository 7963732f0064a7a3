"""Two sources of a frozen backbone's output: computed in each update, or cached in the replay buffer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lightning_rl.augmentations.functional import random_shift
from lightning_rl.data.batch import Observations
from lightning_rl.data.phase import EpisodePosition, Phase
from lightning_rl.methods.components.view_augmentation import ViewAugmentation

CLEAN_VIEW_INDEX = 0


class BackboneFeatures(ABC):
    """Maps observations to the backbone's output for their frame stacks."""

    @abstractmethod
    def configure_phase(self, phase: Phase) -> Phase:
        """Return a copy of `phase` with the replay storage that this source requires."""

    @abstractmethod
    def get_clean_features(self, obs: Observations) -> Tensor:
        """Return the features of `obs` without augmentation."""

    @abstractmethod
    def sample_augmented_features(self, obs: Observations) -> Tensor:
        """Return the features of a random augmentation of `obs`."""

    @abstractmethod
    def get_target_features(self, next_obs: Observations) -> Tensor:
        """Return the features of `next_obs` from which TD targets are computed."""


@dataclass(frozen=True)
class OnlineFeatures(BackboneFeatures):
    """The replay buffer stores pixels, and each call runs the backbone.

    Attributes:
        backbone: Maps frame stacks to features.
        max_shift: The maximum random shift, in pixels.
    """

    backbone: nn.Module
    max_shift: int

    def configure_phase(self, phase: Phase) -> Phase:
        return phase

    def get_clean_features(self, obs: Observations) -> Tensor:
        return self.backbone(obs["pixels"])

    def sample_augmented_features(self, obs: Observations) -> Tensor:
        return self.backbone(random_shift(obs["pixels"], self.max_shift))

    def get_target_features(self, next_obs: Observations) -> Tensor:
        return self.sample_augmented_features(next_obs)


@dataclass(frozen=True)
class CachedFeatures(BackboneFeatures):
    """The backbone encodes each frame and its augmented views once, and the replay buffer stores the features.

    Attributes:
        backbone: A frozen network that encodes each frame independently.
        augmentation: Generates the augmented views.
    """

    backbone: nn.Module
    augmentation: ViewAugmentation

    def configure_phase(self, phase: Phase) -> Phase:
        return replace(phase, preprocess_observation=self.encode_views, stacked_keys=("views",))

    def encode_views(self, obs: Mapping[str, Tensor], positions: Sequence[EpisodePosition]) -> dict[str, Tensor]:
        """Convert N single-frame observations to the form that the replay buffer stores.

        Args:
            obs: The observations, with `pixels` [N, C, H, W].
            positions: The position of each observation in its episode.

        Returns:
            `obs` without `pixels`, and with two new keys. `views` [N, 1 + V, ...] holds the bfloat16 features of the
            clean frame and of its V views. `aligned` [N] is `ViewAugmentation.is_stack_aligned`.
        """
        pixels = obs["pixels"]
        views = torch.cat([pixels[:, None], self.augmentation.generate_views(pixels, positions)], 1).flatten(0, 1)
        is_aligned = [self.augmentation.is_stack_aligned(step) for _, step in positions]
        return {key: value for key, value in obs.items() if key != "pixels"} | {
            "views": self.backbone(views).flatten(1, 2).unflatten(0, (len(pixels), -1)).bfloat16(),
            "aligned": torch.tensor(is_aligned, device=pixels.device),
        }

    def get_clean_features(self, obs: Observations) -> Tensor:
        return _to_compute_dtype(obs.gather_view("views", CLEAN_VIEW_INDEX))

    def sample_augmented_features(self, obs: Observations) -> Tensor:
        """Return a random view of each stack, or the clean view if the stack is not aligned."""
        view_indices = torch.randint(1, self.augmentation.view_count + 1, (obs.batch_size,)) * obs["aligned"].cpu()
        return _to_compute_dtype(obs.gather_view("views", view_indices.numpy()))

    def get_target_features(self, next_obs: Observations) -> Tensor:
        """Return the clean view, because the strong augmentation would increase the variance of TD targets."""
        return self.get_clean_features(next_obs)


def _to_compute_dtype(features: Tensor) -> Tensor:
    """Convert stored bfloat16 features to float32, except under autocast."""
    return features if torch.is_autocast_enabled(features.device.type) else features.float()
