"""The hyperparameters of ISSA+, and the runs in which each has an effect."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lightning_rl.errors import UsageError
from lightning_rl.methods.components.state_teacher import TeacherSettings
from lightning_rl.settings import Condition, EncoderName, define_setting, restrict_setting
from lightning_rl.storage.teachers import read_teacher_checkpoint
from lightning_rl.teacher_names import LEARNED, is_run_name

_DEFAULTS_BY_LEARNER = {
    "soap": {"reward_scale": 1.0, "teacher_state_noise_std": 0.1},  # this teacher normalizes its rewards
    "adam": {"reward_scale": 0.05, "teacher_state_noise_std": 0.05},
}
_IS_LEARNED = Condition("teacher=learned", lambda context: context.method.learns_teacher)
_IS_SOAP = Condition(
    "teacher=learned and teacher_learner=soap",
    lambda context: context.method.learns_teacher and context.method.teacher_learner == "soap",
)
_IS_ADAM = Condition(
    "teacher=learned and teacher_learner=adam",
    lambda context: context.method.learns_teacher and context.method.teacher_learner == "adam",
)
_STOPS_EARLY = Condition(
    "teacher=learned and an unset teacher_fraction", lambda context: context.method.stops_teacher_early
)
_HAS_FINETUNE = Condition("finetune_fraction > 0", lambda context: context.method.finetune_fraction)
_HAS_CRITIC = Condition(
    "teacher=learned, or finetune_fraction > 0",
    lambda context: _IS_LEARNED.is_met(context) or _HAS_FINETUNE.is_met(context),
)
_HAS_ADAM_CRITIC = Condition(
    "teacher=learned and teacher_learner=adam, or finetune_fraction > 0",
    lambda context: _IS_ADAM.is_met(context) or _HAS_FINETUNE.is_met(context),
)
_IS_RANDOMIZED = Condition(
    "scene_randomization=true and an encoder other than rectifying",
    lambda context: context.method.scene_randomization and context.method.encoder != "rectifying",
)
_PREDICTS_STATE = Condition("state_weight > 0", lambda context: context.method.state_weight)


@dataclass(frozen=True)
class ISSAPlusSettings(TeacherSettings):
    """The hyperparameters of `ISSAPlus`."""

    teacher: str = define_setting(
        LEARNED,
        "`learned`: trained by RL in this run. `scripted`: the environment's scripted policy. A run: its teacher, or "
        "its policy if that reads no image. `module:function`: your controller, from the state to an action.",
    )
    teacher_fraction: float | None = define_setting(
        None,
        "Fraction of the frames for teacher training. Unset: until the teacher's validation return stops improving.",
        gt=0,
        lt=1,
        requires=_IS_LEARNED,
    )
    max_teacher_fraction: float = define_setting(
        0.6, "Fraction of the frames after which teacher training ends in any case.", gt=0, lt=1, requires=_STOPS_EARLY
    )
    student_episode_frames: int | None = define_setting(
        None, "In distillation, all environments truncate episodes at this many frames.", ge=1
    )
    frames_after_success: int | None = define_setting(
        None, 'In distillation, truncate an episode this many frames after its first `info["success"]`.', ge=0
    )
    finetune_fraction: float = define_setting(
        0.0, "Fraction of the frames for RL fine-tuning of the student, after distillation.", ge=0, lt=1
    )
    finetune_lr_scale: float = define_setting(
        0.02, "Scales the learning rates of the finetune phase.", gt=0, le=1, requires=_HAS_FINETUNE
    )
    encoder: Literal["compact", "batch_norm", "rectifying", EncoderName] = define_setting(  # type: ignore[assignment]
        "compact", "The student's encoder. `rectifying` undoes a rotation of the camera, and adapts to new colors."
    )
    student_lr: float = define_setting(1e-3, "Adam's peak learning rate in distillation.", gt=0, le=1)
    muon_lr: float = define_setting(
        0.02, "Muon's peak learning rate for the encoder's weight matrices; 0 uses Adam for them.", ge=0, le=1
    )
    student_batch_size: int = define_setting(32, "Frame stacks in one update of the student.", ge=2, le=65_536)
    student_update_every: int = define_setting(2, "Agent steps between updates of the student.", ge=1)
    student_noise: float = define_setting(
        0.1, "Standard deviation of the student's action noise; in distillation, 1 to 4 times this.", ge=0
    )
    teacher_decay_fraction: float = define_setting(
        1.0, "Fraction of distillation after which the teacher acts in no environment.", gt=0, le=1
    )
    state_weight: float = define_setting(1.0, "Weight of the state prediction loss; 0 disables it.", ge=0)
    state_target_indices: tuple[int, ...] = define_setting(
        (), "The elements of the state that the student predicts. Empty: all.", requires=_PREDICTS_STATE
    )
    use_mask: bool = define_setting(
        True, "Use the environment's mask, if it has one, for scene randomization and the foreground color histogram."
    )
    scene_randomization: bool = define_setting(True, "Augment the student's images.")
    foreground_color_scale: float = define_setting(
        1.0, "Scales the random tint of the foreground and the random lighting.", ge=0, le=1, requires=_IS_RANDOMIZED
    )

    teacher_learner: Literal["soap", "adam"] = restrict_setting(TeacherSettings, "teacher_learner", _IS_LEARNED)
    teacher_hidden_dim: int = restrict_setting(TeacherSettings, "teacher_hidden_dim", _IS_SOAP)
    teacher_lr: float = restrict_setting(TeacherSettings, "teacher_lr", _IS_SOAP)
    teacher_tau: float = restrict_setting(TeacherSettings, "teacher_tau", _IS_SOAP)
    teacher_state_noise_std: float = restrict_setting(TeacherSettings, "teacher_state_noise_std", _IS_LEARNED)
    batch_size: int = restrict_setting(TeacherSettings, "batch_size", _IS_LEARNED)
    update_every: int = restrict_setting(TeacherSettings, "update_every", _IS_LEARNED)
    gradient_steps: int = restrict_setting(TeacherSettings, "gradient_steps", _IS_LEARNED)
    initial_stddev: float = restrict_setting(TeacherSettings, "initial_stddev", _IS_LEARNED)
    stddev_decay_fraction: float = restrict_setting(TeacherSettings, "stddev_decay_fraction", _IS_LEARNED)
    discount: float = restrict_setting(TeacherSettings, "discount", _HAS_CRITIC)
    n_step: int = restrict_setting(TeacherSettings, "n_step", _HAS_CRITIC)
    reward_scale: float = restrict_setting(TeacherSettings, "reward_scale", _HAS_CRITIC)
    final_stddev: float = restrict_setting(TeacherSettings, "final_stddev", _HAS_CRITIC)
    stddev_clip: float = restrict_setting(TeacherSettings, "stddev_clip", _HAS_CRITIC)
    learning_rate: float = restrict_setting(TeacherSettings, "learning_rate", _HAS_ADAM_CRITIC)
    tau: float = restrict_setting(TeacherSettings, "tau", _HAS_ADAM_CRITIC)
    min_q_weight: float = restrict_setting(TeacherSettings, "min_q_weight", _HAS_ADAM_CRITIC)
    saturation_loss_weight: float = restrict_setting(TeacherSettings, "saturation_loss_weight", _HAS_ADAM_CRITIC)

    @property
    def learns_teacher(self) -> bool:
        """Whether the run trains its own teacher."""
        return self.teacher == LEARNED

    @property
    def stops_teacher_early(self) -> bool:
        """Whether the teacher's validation returns determine the end of its training."""
        return self.learns_teacher and self.teacher_fraction is None

    @property
    def planned_teacher_fraction(self) -> float:
        """The largest fraction of the frames that teacher training takes."""
        return (self.teacher_fraction or self.max_teacher_fraction) if self.learns_teacher else 0.0

    @classmethod
    def derive_defaults(cls, defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Adapt the frames, the warm-up, the action repeat and the learner's defaults to the teacher in `overrides`."""
        default_teacher, derived = defaults.get("teacher", LEARNED), {}
        teacher = overrides.get("teacher", default_teacher)
        if (teacher == LEARNED) != (default_teacher == LEARNED) and "frames" in defaults:
            fraction = defaults.get("teacher_fraction") or defaults.get(
                "max_teacher_fraction", cls.max_teacher_fraction
            )
            scale = 1 / (1 - fraction) if teacher == LEARNED else 1 - fraction
            derived["frames"] = round(defaults["frames"] * scale)
            if "warmup_fraction" in defaults:  # distillation repeats the warm-up
                derived["warmup_fraction"] = defaults["warmup_fraction"] / scale
        if is_run_name(teacher) and "action_repeat" not in overrides:
            derived["action_repeat"] = read_teacher_checkpoint(teacher).action_repeat
        learner = str(overrides.get("teacher_learner")).strip().lower()
        if learner in _DEFAULTS_BY_LEARNER and learner != defaults.get("teacher_learner"):
            derived |= _DEFAULTS_BY_LEARNER[learner]
        return derived

    def check_values(self, state_dim: int) -> None:
        """Raise `UsageError` if no frames remain for distillation, or if an index is outside a state of `state_dim`."""
        if self.planned_teacher_fraction + self.finetune_fraction >= 1:
            name = "max_teacher_fraction" if self.stops_teacher_early else "teacher_fraction"
            raise UsageError(
                f"{name} + finetune_fraction must be less than 1, "
                f"got {self.planned_teacher_fraction} + {self.finetune_fraction}."
            )
        if not all(0 <= index < state_dim for index in self.state_target_indices):
            raise UsageError(
                f"state_target_indices must be from 0 to {state_dim - 1}, because the state has {state_dim} elements, "
                f"got {list(self.state_target_indices)}."
            )
