"""Training of a `CameraRectifier`, and the augmented planes that the student behind it trains on."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.augmentations.image_bank import load_image_bank
from lightning_rl.augmentations.scene_randomization import EXTRA_IMAGE_ROWS, SceneDistribution, randomize_scene
from lightning_rl.data.batch import Observations
from lightning_rl.data.phase import Metrics
from lightning_rl.errors import UsageError
from lightning_rl.nn.camera_rectifier import MASK_STRIDE, CameraRectifier, ViewEstimate, decode_angles, encode_angles
from lightning_rl.nn.foreground import HISTOGRAM_SAMPLE_COUNT
from lightning_rl.nn.homography import compute_rotation, project_points, sample_points
from lightning_rl.optim import make_adam, step_optimizers
from lightning_rl.optim.muon import Muon
from lightning_rl.spaces import FOREGROUND, GROUND, FrameFormat, Spaces

UNROTATED_SCENES = SceneDistribution(background_probability=0.75, ground_probability=0.4, foreground_probability=0.5)
# Without the ground, a fallen walker cannot be told from a rolled camera. Such a scene is never shown rotated, so the
# estimator learns to report no rotation for it. A shift would change the angles.
ROTATED_SCENES = SceneDistribution(0.3, ground_probability=0, foreground_probability=0.5, max_shift=0)
COLORIZED_SAMPLES = slice(3, None, 4)  # of each batch
GROUND_OCCLUSION_PROBABILITY = 0.3
RECTIFIED_FRACTION = 0.3  # of the student's batch
ANGLE_ERROR_STDS = (0.7, 0.7, 2.5)  # of pan, tilt and roll in the student's rectified samples, in degrees
UNROTATED_ANGLE_WEIGHT = 0.25  # these angles are used only after a false detection of a rotation
MASK_LOSS_WEIGHT = 4
ADAM_LR, MUON_LR = 3e-3, 0.02


def check_rectifier_requirements(spaces: Spaces, use_mask: bool, scene_randomization: bool) -> None:
    """Raise `UsageError` unless a rectifier can be trained on `spaces` with the two settings."""
    for name, value in {"use_mask": use_mask, "scene_randomization": scene_randomization}.items():
        if not value:
            raise UsageError(f"encoder=rectifying requires {name}=true, got {name}=false.")
    if not spaces.has_rotated_view:
        raise UsageError(
            "encoder=rectifying requires a dm_control task without wrappers, because it trains on renderings of a "
            "rotated camera. Set encoder=compact for this environment."
        )
    if spaces.vectors or "mask" not in spaces.shapes:
        raise UsageError(
            "encoder=rectifying requires a policy that reads only `pixels`, and a privileged `mask`, but the "
            f"environment {spaces.format_description()}. Unset policy_keys and privileged_keys."
        )


def colorize_foreground(pixels: Tensor, mask: Tensor, colors: Tensor) -> Tensor:
    """Give the foreground one color and keep its shading, as a change of its material would.

    Args:
        pixels: uint8 [B, 3k, H, W].
        mask: The class label of each pixel, [B, k, H, W].
        colors: [B, 3] in [0, 1]. They are scaled by twice the green channel, which saturates less often than red.
    """
    frames = pixels.unflatten(1, (-1, 3))
    colorized = (frames[:, :, 1:2] * (2 * colors[:, None, :, None, None])).clamp_(max=255).byte()
    return torch.where(mask[:, :, None] == FOREGROUND, colorized, frames).flatten(1, 2)


def occlude_far_ground(mask: Tensor) -> Tensor:
    """Relabel the ground above a random row as background, in some of the stacks of `mask` [B, k, H, W].

    A backdrop that stands on the ground moves the visible horizon, which must not be taken for a tilt of the camera.
    """
    row_sample, occlusion_sample = torch.rand(2, len(mask), 1, 1, 1, device=mask.device)
    rows = torch.linspace(0, 1, mask.shape[2], device=mask.device)[:, None]
    is_occluded = (rows < (1 + row_sample) / 2) & (occlusion_sample < GROUND_OCCLUSION_PROBABILITY)
    return mask & ~(GROUND * is_occluded.byte())  # GROUND is one bit and BACKGROUND is 0; a comparison is slower


def simulate_rectification(rectifier: CameraRectifier, planes: Tensor, angles: Tensor, estimates: Tensor) -> Tensor:
    """Return what `rectifier` would output for a rotated camera, with one interpolation and no rendering.

    The result lacks what the rotated camera does not see, and has the rectifier's border padding there.

    Args:
        rectifier: Provides the camera's focal length.
        planes: The unrotated camera's planes, [B, C, H, W].
        angles: The true pan, tilt and roll in radians, [B, 3].
        estimates: The angles that are undone, [B, 3].
    """
    limit = 1 - 1 / planes.shape[-1]  # the center of the outermost pixels
    rotated_points = project_points(rectifier.pixel_centers, compute_rotation(estimates), rectifier.focal_length)
    points = project_points(rotated_points.clamp(-limit, limit), compute_rotation(angles).mT, rectifier.focal_length)
    return sample_points(planes, points)


class RectifierLearner(nn.Module):
    """Has the optimizers of a rectifier's estimator. The rectifier itself belongs to the policy.

    Args:
        rectifier: The rectifier that `update` will receive.
    """

    def __init__(self, rectifier: CameraRectifier) -> None:
        super().__init__()
        estimator = rectifier.estimator
        hidden_layers = nn.ModuleList([estimator.shared_layers, estimator.rotation_layers])
        matrices = [parameter for parameter in hidden_layers.parameters() if parameter.ndim > 1]
        self.muon_optimizer = Muon(matrices, MUON_LR)
        self.adam_optimizer = make_adam(*(p for p in estimator.parameters() if p not in set(matrices)), lr=ADAM_LR)

    def update(self, rectifier: CameraRectifier, obs: Observations) -> tuple[Tensor, Metrics]:
        """Make one gradient step on the estimator, and update the color histogram.

        Args:
            rectifier: The constructor's argument.
            obs: A batch with `pixels`, `mask` and the `ROTATED_VIEW_KEYS`.

        Returns:
            The augmented planes of `obs`, [B, 5k, H, W] without a gradient, and the metrics to log.
        """
        angles, field_of_view = obs["rotated_camera"].deg2rad().split([3, 1], 1)
        rectifier.focal_length.copy_(1 / (field_of_view[0, 0] / 2).tan())
        pixels, mask = _augment_frames(obs["pixels"], occlude_far_ground(obs["mask"]), UNROTATED_SCENES)
        rotated_pixels, rotated_mask = _augment_frames(
            obs["rotated_pixels"], obs["rotated_mask"][:, None], ROTATED_SCENES
        )
        estimate = rectifier.estimator(torch.cat([pixels[:, -3:], rotated_pixels]))
        metrics = self._update_estimator(estimate, angles, torch.cat([mask[:, -1], rotated_mask[:, 0]]))

        rectifier.color_histogram.update_counts(pixels[:HISTOGRAM_SAMPLE_COUNT], mask[:HISTOGRAM_SAMPLE_COUNT])
        planes = rectifier.compute_planes(pixels, estimate.foreground_logits[: len(pixels)].detach())
        count = math.ceil(RECTIFIED_FRACTION * len(planes))
        errors = torch.randn_like(angles[:count]) * angles.new_tensor(ANGLE_ERROR_STDS).deg2rad()
        planes[:count] = simulate_rectification(rectifier, planes[:count], angles[:count], angles[:count] + errors)
        return planes, metrics

    def _update_estimator(self, estimate: ViewEstimate, angles: Tensor, mask: Tensor) -> Metrics:
        """Train on B unrotated frames, followed by B frames with `angles` [B, 3]. `mask` is [2B, H, W]."""
        count = len(angles)
        target_code = encode_angles(torch.cat([torch.zeros_like(angles), angles]))
        angle_losses = F.smooth_l1_loss(estimate.angle_code, target_code, reduction="none", beta=0.02).sum(1)
        angle_loss = (UNROTATED_ANGLE_WEIGHT * angle_losses[:count] + angle_losses[count:]).mean()
        is_rotated = torch.arange(2 * count, device=angles.device) >= count
        detection_loss = F.binary_cross_entropy_with_logits(estimate.rotation_logit, is_rotated.float())
        is_foreground = mask[:, ::MASK_STRIDE, ::MASK_STRIDE] == FOREGROUND
        mask_loss = F.binary_cross_entropy_with_logits(estimate.foreground_logits, is_foreground.float())
        loss = angle_loss + detection_loss + MASK_LOSS_WEIGHT * mask_loss
        step_optimizers(loss, self.adam_optimizer, self.muon_optimizer)

        differences = (decode_angles(estimate.angle_code[count:].detach()) - angles).rad2deg()
        median_errors = ((differences + 180) % 360 - 180).abs().sort(0).values[count // 2]
        errors = {f"{name}_error_degrees": median_errors[index] for index, name in enumerate(("pan", "tilt", "roll"))}
        return {"angle_loss": angle_loss, "rotation_detection_loss": detection_loss, "mask_loss": mask_loss, **errors}


def _augment_frames(pixels: Tensor, mask: Tensor, distribution: SceneDistribution) -> tuple[Tensor, Tensor]:
    pixels = pixels.clone()
    selected_pixels = pixels[COLORIZED_SAMPLES]
    colors = torch.rand(len(selected_pixels), 3, device=pixels.device)
    selected_pixels.copy_(colorize_foreground(selected_pixels, mask[COLORIZED_SAMPLES], colors))
    images = load_image_bank((pixels.shape[2] + EXTRA_IMAGE_ROWS, pixels.shape[3]), device=pixels.device)
    pixels, shifted_mask = randomize_scene(pixels, mask, images, FrameFormat(frame_stack=mask.shape[1]), distribution)
    assert shifted_mask is not None
    return pixels, shifted_mask
