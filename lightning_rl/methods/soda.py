"""SODA (Hansen and Wang, 2021)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.augmentations.functional import random_crop
from lightning_rl.data.batch import Batch
from lightning_rl.data.phase import Metrics
from lightning_rl.methods.components.strong_augmentation import StrongAugmentation, StrongAugmentationSettings
from lightning_rl.methods.sac import AuxiliaryTaskSAC, AuxiliaryTaskSettings
from lightning_rl.nn.layers import make_linear
from lightning_rl.optim import make_adam, make_target_network, polyak_update, step_optimizers
from lightning_rl.settings import define_setting
from lightning_rl.spaces import Spaces


def compute_consistency_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared error [B] of L2-normalized `prediction` and `target` [B, D]: (2 - 2 cos) / D."""
    return (F.normalize(prediction.float(), dim=-1) - F.normalize(target.float(), dim=-1)).square().mean(-1)


@dataclass(frozen=True)
class SODASettings(AuxiliaryTaskSettings, StrongAugmentationSettings):
    """The hyperparameters of `SODA`."""

    auxiliary_batch_size: int = define_setting(256, "Observations in one auxiliary update.", ge=2, le=65_536)
    auxiliary_hidden_dim: int = define_setting(100, "Layer size of the projector and the predictor.", ge=1, le=16_384)
    auxiliary_tau: float = define_setting(0.005, "Polyak coefficient of the momentum projector.", gt=0, le=1)


class SODA(AuxiliaryTaskSAC):
    """SAC on crops, with an auxiliary task that makes the encoder invariant to strong augmentation."""

    Settings = SODASettings
    settings: SODASettings

    def __init__(self, spaces: Spaces, settings: SODASettings) -> None:
        super().__init__(spaces, settings)
        encoder, hidden_dim = self.agent.encoder.get_image_encoder(), settings.auxiliary_hidden_dim
        self.projector = nn.Sequential(encoder, _make_batch_norm_mlp(encoder.output_dim, hidden_dim))
        self.projector_target = make_target_network(self.projector)
        self.predictor = _make_batch_norm_mlp(hidden_dim, hidden_dim)
        self.auxiliary_optimizer = make_adam(self.projector, self.predictor, lr=settings.auxiliary_lr)
        self.strong_augmentation = StrongAugmentation(settings, self.crop_shape, spaces.frame_format)

    def update(self, batch: Batch) -> Metrics:
        metrics = super().update(batch)
        if self.is_auxiliary_update_due():
            batch_size = self.position.shard.divide(self.settings.auxiliary_batch_size)
            auxiliary_obs = batch.obs.resample(max(2, batch_size))  # BatchNorm requires two samples
            metrics |= self.update_representation(auxiliary_obs["pixels"])
        return metrics

    def update_representation(self, pixels: Tensor) -> Metrics:
        """Run one auxiliary update on the uncropped frame stacks `pixels` [B, C, H, W], and return its loss."""
        prediction = self.predictor(self.projector(self.strong_augmentation(random_crop(pixels, self.crop_shape))))
        with torch.no_grad():
            target = self.projector_target(random_crop(pixels, self.crop_shape))
        loss = compute_consistency_loss(prediction, target).mean()
        step_optimizers(loss, self.auxiliary_optimizer)
        polyak_update(self.projector_target, self.projector, self.settings.auxiliary_tau)
        return {"consistency_loss": loss}


def _make_batch_norm_mlp(input_dim: int, hidden_dim: int) -> nn.Module:
    return nn.Sequential(
        make_linear(input_dim, hidden_dim), nn.BatchNorm1d(hidden_dim), nn.ReLU(), make_linear(hidden_dim, hidden_dim)
    )
