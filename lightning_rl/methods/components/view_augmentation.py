"""Image augmentation that is a deterministic function of a frame's position in its episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rl.augmentations.channels import augment_color_channels
from lightning_rl.augmentations.functional import crop_windows, transform_colors
from lightning_rl.augmentations.image_bank import load_image_bank
from lightning_rl.data.phase import EpisodePosition
from lightning_rl.spaces import FrameFormat

OVERLAY_PROBABILITY = 0.5


@dataclass(frozen=True)
class ViewAugmentation:
    """Generates augmented views of single frames.

    A view's parameters depend only on the episode's seed and the step index, so there is no state to checkpoint.

    Attributes:
        view_count: The number V of views of each frame.
        resample_interval: The agent steps for which a view's parameters are constant, so that the differences
            within a frame stack are due to motion only.
        max_shift: The maximum translation, in pixels.
        color_jitter_std: The standard deviation of the color transform's parameters; 0 disables it.
        max_overlay_alpha: The maximum weight of a generated overlay image; 0 disables it.
        frame_format: The channels of the frames.
    """

    view_count: int
    resample_interval: int
    max_shift: int
    color_jitter_std: float
    max_overlay_alpha: float
    frame_format: FrameFormat = FrameFormat()

    def generate_views(self, pixels: Tensor, positions: Sequence[EpisodePosition]) -> Tensor:
        """Return the views [N, V, C, H, W] of the frames `pixels` [N, C, H, W], which were observed at `positions`."""
        rngs = [np.random.default_rng([seed, step // self.resample_interval]) for seed, step in positions]
        normal = torch.from_numpy(np.concatenate([rng.normal(size=(self.view_count, 18)) for rng in rngs])).float()
        uniform = torch.from_numpy(np.concatenate([rng.random((self.view_count, 6)) for rng in rngs])).float()
        image_sample, alpha_sample, overlay_sample, horizon_sample = uniform[:, 2:].T  # each [N * V]
        shape, device = (pixels.shape[2], pixels.shape[3]), pixels.device

        top, left = (uniform[:, :2].T * (2 * self.max_shift + 1)).long() - self.max_shift
        views = crop_windows(pixels.repeat_interleave(self.view_count, 0), top, left, shape, self.max_shift)

        def recolor(images: Tensor) -> Tensor:
            """Apply each view's parameters to all of its RGB `images`, [N * V, 3k, H, W]."""
            frames = images.unflatten(1, (-1, 3))
            if self.color_jitter_std:
                noise, horizon = (self.color_jitter_std * normal).to(device), horizon_sample.to(device)
                frames = torch.stack([_jitter_colors(frame, noise, horizon) for frame in frames.unbind(1)], 1)
            if self.max_overlay_alpha:
                bank = load_image_bank(shape)
                overlays = bank[(image_sample * len(bank)).long() % len(bank)].to(device)
                alpha = (self.max_overlay_alpha * alpha_sample * (overlay_sample < OVERLAY_PROBABILITY)).to(device)
                frames = frames.float().lerp(overlays.float()[:, None], alpha.view(-1, 1, 1, 1, 1))
            return frames.flatten(1, 2)

        if self.color_jitter_std or self.max_overlay_alpha:
            views = augment_color_channels(recolor, views, self.frame_format)
        return views.unflatten(0, (len(pixels), self.view_count))

    def is_stack_aligned(self, step: int) -> bool:
        """Return whether all frames of the stack that ends at agent step `step` have the same view parameters."""
        return step < self.resample_interval or step % self.resample_interval >= self.frame_format.frame_stack - 1


def _jitter_colors(frames: Tensor, noise: Tensor, horizon: Tensor) -> Tensor:
    """Tint the rows below `horizon` [N], then apply an affine color transform. `noise` [N, 18] parameterizes both.

    The affine transform alone maps equal colors to equal colors, so it cannot separate the ground from the sky.
    """
    matrix_noise, offset_noise, log_gain, tint = noise.split([9, 3, 3, 3], 1)
    rows = torch.linspace(0, 1, frames.shape[2], device=frames.device)
    is_below_horizon = (rows > 0.2 + 0.7 * horizon[:, None])[:, None, :, None]  # [N, 1, H, 1]
    log_gain, tint = log_gain[..., None, None] * is_below_horizon, tint[..., None, None] * is_below_horizon
    frames = torch.addcmul(40 * tint, frames, log_gain.exp())
    matrix = torch.eye(3, device=frames.device) + 0.8 * matrix_noise.view(-1, 3, 3)
    return transform_colors(frames, matrix, 50 * offset_noise)
