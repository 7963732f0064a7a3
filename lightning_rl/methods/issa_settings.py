"""The settings of ISSA and DIL, and the source of image features that they select."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from lightning_rl.errors import UsageError
from lightning_rl.methods.components.backbone_features import BackboneFeatures, CachedFeatures, OnlineFeatures
from lightning_rl.methods.components.state_teacher import TeacherSettings
from lightning_rl.methods.components.view_augmentation import ViewAugmentation
from lightning_rl.settings import Condition, define_setting, restrict_setting
from lightning_rl.spaces import FrameFormat

_HAS_TEACHER = Condition("transfer_fraction > 0", lambda context: context.method.transfer_fraction > 0)
_HAS_IMAGE_TEACHER = Condition(
    "teacher_learner=adam and transfer_fraction > 0",
    lambda context: context.method.teacher_learner == "adam" and _HAS_TEACHER.is_met(context),
)
_HAS_STATE_TEACHER = Condition(
    "teacher_learner=soap and transfer_fraction > 0",
    lambda context: context.method.teacher_learner == "soap" and _HAS_TEACHER.is_met(context),
)
_HAS_RESNET = Condition("a ResNet encoder", lambda context: context.method.encoder.startswith("resnet"))
_HAS_CACHED_VIEWS = Condition("num_cached_views > 0", lambda context: context.method.num_cached_views > 0)
_HAS_STRONG_VIEWS = Condition("augment=strong", lambda context: context.method.augment == "strong")
_ANNEALS_LR = Condition("anneal_lr=true", lambda context: context.method.anneal_lr)
_ANNEALS_FINETUNE_LR = Condition(
    "anneal_lr=true and transfer_fraction > 0",
    lambda context: context.method.anneal_lr and _HAS_TEACHER.is_met(context),
)
_FITS_IN_BATCH = Condition(
    "a batch_size of at least that value",
    lambda context: context.method.student_batch_size <= context.method.batch_size,
)
# With `teacher_learner=adam`, rewards are not normalized and the critics train the encoder.
_TEACHER_DEPENDENT_SETTINGS = (
    "learning_rate", "encoder_lr", "min_q_weight", "student_batch_size", "finetune_lr_scale", "reference_kl_weight",
    "teacher_state_noise_std",
)  # fmt: skip


@dataclass(frozen=True)
class ISSASettings(TeacherSettings):
    """The hyperparameters of `ISSA` and `DIL`."""

    transfer_fraction: float = define_setting(
        0.5, "Fraction of the frames in the transfer phase; 0 disables the teacher.", ge=0, lt=1
    )
    student_action_probability: float = define_setting(
        0.9,
        "Probability that the student selects an action, late in the transfer phase.",
        ge=0,
        le=1,
        requires=_HAS_TEACHER,
    )
    state_weight: float = define_setting(
        25.0,
        "Weight, for each action dimension, of the student's state prediction loss; 0 disables it.",
        ge=0,
        requires=_HAS_STATE_TEACHER,
    )
    encoder_output_dim: int = define_setting(
        128, "Output size of the trainable layer on the ResNet.", ge=1, le=16_384, requires=_HAS_RESNET
    )
    encoder_lr: float = define_setting(3e-4, "Adam's learning rate for the encoder.", gt=0, le=1)
    teacher_feature_scale: float = define_setting(
        0.1,
        "Scales the teacher's image features, which would otherwise dominate the state.",
        ge=0,
        requires=_HAS_IMAGE_TEACHER,
    )
    num_cached_views: int = define_setting(
        2, "Augmented views cached for each frame; 0 stores pixels and shifts them in each update.", ge=0, le=16
    )
    view_resample_interval: int = define_setting(
        8, "Agent steps for which a view's augmentation is constant.", ge=3, requires=_HAS_CACHED_VIEWS
    )
    augment: Literal["shift", "strong"] = define_setting("strong", "`strong` adds color jitter and overlays to views.")
    shift: int | None = define_setting(
        None, "The maximum shift, in pixels. Unset: 4 for `shift`, 0 for `strong`.", ge=0, le=64
    )
    color_jitter_std: float = define_setting(
        0.4, "Standard deviation of the noise in a view's color transform.", ge=0, requires=_HAS_STRONG_VIEWS
    )
    max_overlay_alpha: float = define_setting(
        0.3, "Maximum weight of a generated overlay in a view.", ge=0, le=1, requires=_HAS_STRONG_VIEWS
    )
    anneal_lr: bool = define_setting(True, "Decay the learning rates within each phase.")
    final_lr_scale: float = define_setting(
        0.1, "The fraction of the learning rates that remains at the end of a phase.", gt=0, le=1, requires=_ANNEALS_LR
    )
    finetune_lr_scale: float = define_setting(
        0.5,
        "With `anneal_lr`, scales the learning rates of the finetune phase.",
        gt=0,
        le=1,
        requires=_ANNEALS_FINETUNE_LR,
    )
    finetune_gradient_steps: int | None = define_setting(
        2, "`gradient_steps` in the finetune phase. Unset: as in the transfer phase.", ge=1, requires=_HAS_TEACHER
    )
    reference_kl_weight: float = define_setting(
        20.0,
        "Weight of the finetune phase's KL divergence from the student at the phase switch.",
        ge=0,
        requires=_HAS_TEACHER,
    )
    student_batch_size: int | None = define_setting(
        None,
        "Images in a student update, except in the transfer phase of `teacher_learner=adam`. Unset: `batch_size`.",
        ge=2,
        requires=_FITS_IN_BATCH,
    )
    teacher_learner: Literal["soap", "adam"] = restrict_setting(TeacherSettings, "teacher_learner", _HAS_TEACHER)
    teacher_hidden_dim: int = restrict_setting(TeacherSettings, "teacher_hidden_dim", _HAS_STATE_TEACHER)
    teacher_lr: float = restrict_setting(TeacherSettings, "teacher_lr", _HAS_STATE_TEACHER)
    teacher_tau: float = restrict_setting(TeacherSettings, "teacher_tau", _HAS_STATE_TEACHER)
    teacher_state_noise_std: float = restrict_setting(TeacherSettings, "teacher_state_noise_std", _HAS_STATE_TEACHER)

    @classmethod
    def derive_defaults(cls, defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Discard the defaults that suit the `soap` teacher's student, if `overrides` selects `adam`."""
        selects_adam = str(overrides.get("teacher_learner")).strip().lower() == "adam"
        if selects_adam and defaults.get("teacher_learner") == "soap":
            return {name: getattr(cls, name) for name in _TEACHER_DEPENDENT_SETTINGS}
        return {}

    @property
    def max_shift(self) -> int:
        """`shift`, or the default for `augment` if it is unset."""
        return {"shift": 4, "strong": 0}[self.augment] if self.shift is None else self.shift


def make_backbone_features(backbone: nn.Module, settings: ISSASettings, frame_format: FrameFormat) -> BackboneFeatures:
    """Return the source of the features of `backbone`: cached views, or with `num_cached_views=0` new shifts."""
    is_strong = settings.augment == "strong"
    if not settings.num_cached_views:
        if is_strong:
            raise UsageError("augment=strong requires cached views. With num_cached_views=0, set augment=shift.")
        return OnlineFeatures(backbone, settings.max_shift)
    if not settings.encoder.startswith("resnet18"):
        raise UsageError(
            f"num_cached_views={settings.num_cached_views} requires a frozen ResNet encoder, "
            f"got encoder={settings.encoder}. Set num_cached_views=0 augment=shift."
        )
    if settings.view_resample_interval < frame_format.frame_stack:
        raise UsageError(
            f"view_resample_interval must be at least frame_stack={frame_format.frame_stack}, "
            f"got {settings.view_resample_interval}."
        )
    augmentation = ViewAugmentation(
        view_count=settings.num_cached_views,
        resample_interval=settings.view_resample_interval,
        max_shift=settings.max_shift,
        color_jitter_std=settings.color_jitter_std if is_strong else 0.0,
        max_overlay_alpha=settings.max_overlay_alpha if is_strong else 0.0,
        frame_format=frame_format,
    )
    return CachedFeatures(backbone, augmentation)
