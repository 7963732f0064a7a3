"""The strong augmentations of SODA and SVEA: random overlay and random convolution."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from torch import Tensor, nn

from lightning_rl.augmentations.channels import augment_color_channels
from lightning_rl.augmentations.functional import random_conv, random_overlay
from lightning_rl.augmentations.image_bank import load_image_bank
from lightning_rl.settings import Condition, Scope, define_setting
from lightning_rl.spaces import FrameFormat


@dataclass(frozen=True)
class StrongAugmentationSettings:
    """The settings of `StrongAugmentation`."""

    augment: Literal["overlay", "conv"] = define_setting(
        "overlay", "The strong augmentation: a random image overlay or a random convolution."
    )
    overlay_images: Path | None = define_setting(
        None,
        "A directory of overlay images, such as Places365. Unset: generated images.",
        scope=Scope.RESUME,
        requires=Condition("augment=overlay", lambda context: context.method.augment == "overlay"),
    )


class StrongAugmentation(nn.Module):
    """Applies the augmentation that `settings.augment` selects.

    Args:
        settings: The augmentation and the source of its overlay images.
        image_shape: The height and width of the input.
        frame_format: Its channels.
    """

    def __init__(
        self, settings: StrongAugmentationSettings, image_shape: tuple[int, int], frame_format: FrameFormat
    ) -> None:
        super().__init__()
        self.uses_overlay = settings.augment == "overlay"
        self.image_directory = settings.overlay_images
        self.image_shape, self.frame_format = image_shape, frame_format

    def forward(self, pixels: Tensor) -> Tensor:
        """Augment frame stacks [B, C, H, W]. All frames of a stack get the same augmentation."""
        augment = partial(random_overlay, images=self._load_images()) if self.uses_overlay else random_conv
        return augment_color_channels(augment, pixels, self.frame_format)

    def load_assets(self, pretrained_weights_path: Path | None) -> dict[str, str]:
        """Load the overlay images, and return a tag with their count and source. The argument is unused."""
        if not self.uses_overlay:
            return {}
        # Reports pool runs by the exact text of this tag, so it must stay the same across releases.
        source = f"cut from {self.image_directory.name}/" if self.image_directory else "generated (not Places365)"
        return {"overlay": f"{len(self._load_images())} pictures, {source}"}

    def _load_images(self) -> Tensor:
        return load_image_bank(self.image_shape, self.image_directory)
