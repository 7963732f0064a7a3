"""ISSA+: a teacher of the state alone is distilled into a small pixel-based student, under scene randomization.

The student collects an increasing fraction of the data, which the teacher labels (DAgger), and it trains on augmented
images only (SECANT). An auxiliary state prediction loss makes its encoder extract the task-relevant features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.augmentations.image_bank import load_image_bank
from lightning_rl.augmentations.scene_randomization import EXTRA_IMAGE_ROWS, SceneDistribution, randomize_scene
from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import EpisodePosition, Metrics, Phase, get_constant_trace_key, keep_observation
from lightning_rl.methods.base import Method
from lightning_rl.methods.components.ddpg_learner import DDPGLearner
from lightning_rl.methods.components.rectifier_learner import RectifierLearner, check_rectifier_requirements
from lightning_rl.methods.components.state_teacher import ENV_GROUP_COUNT, normalize_rewards
from lightning_rl.methods.components.teachers import (
    AdamTeacher,
    ControllerTeacher,
    LearnedTeacher,
    SoapTeacher,
    StoredTeacher,
    Teacher,
)
from lightning_rl.methods.issa_plus_settings import ISSAPlusSettings
from lightning_rl.nn.actors import add_clipped_noise
from lightning_rl.nn.camera_rectifier import CameraRectifier, make_rectifying_encoder
from lightning_rl.nn.foreground import HISTOGRAM_SAMPLE_COUNT, ForegroundColorHistogram
from lightning_rl.nn.fusion import EncoderInput, attach_vector
from lightning_rl.nn.layers import make_mlp
from lightning_rl.nn.normalizers import RewardNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import make_adam, step_optimizers
from lightning_rl.optim.muon import Muon
from lightning_rl.optim.schedules import compute_delayed_decay, compute_warmup_cosine
from lightning_rl.spaces import ROTATED_VIEW_KEYS, Spaces
from lightning_rl.teacher_names import is_controller_name

INITIAL_TEACHER_PROBABILITY = 0.9
MIN_DISTILLATION_LR_SCALE = 0.01


def compute_regression_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the smooth L1 loss [B] of `prediction` against `target` [B, D].

    A squared error would be dominated by the few frames in which the target is not observable.
    """
    return F.smooth_l1_loss(prediction, target, reduction="none", beta=0.05).mean(-1)


def make_teacher(spaces: Spaces, settings: ISSAPlusSettings) -> Teacher:
    """Return the teacher that `settings` selects, for the state and the actions of `spaces`."""
    dims = spaces.shapes["state"][0], spaces.action_size
    if not settings.learns_teacher:
        return ControllerTeacher(*dims) if is_controller_name(settings.teacher) else StoredTeacher(*dims)
    if settings.teacher_learner == "soap":
        return SoapTeacher(*dims, settings)
    return AdamTeacher(*dims, settings, settings.teacher_state_noise_std)


class ISSAPlus(Method):
    """A state-based teacher and a pixel-based student, with separate networks.

    Attributes:
        teacher: None after the distillation phase.
        reward_normalizer: None if the teacher does not normalize rewards. It outlives the teacher, because the
            student's critic has learned values on its scale.
        muon_optimizer: None if `muon_lr` is 0.
        rectifier_learner: None unless `encoder` is `rectifying`.
    """

    Settings = ISSAPlusSettings
    required_observation_keys = ("pixels", "state")
    settings: ISSAPlusSettings
    state_target_indices: Tensor

    def __init__(self, spaces: Spaces, settings: ISSAPlusSettings) -> None:
        (state_dim,) = spaces.shapes["state"]
        settings.check_values(state_dim)
        super().__init__(spaces, settings)
        self.teacher: Teacher | None = make_teacher(spaces, settings)
        is_rectifying = settings.encoder == "rectifying"
        if is_rectifying:
            check_rectifier_requirements(spaces, settings.use_mask, settings.scene_randomization)
            self.encoder = make_rectifying_encoder(spaces.image_shape[0], spaces.frame_stack)
        else:
            self.encoder = self.make_encoder()
        self.rectifier_learner = RectifierLearner(self.rectifier) if is_rectifying else None
        self.student = DDPGLearner(self.encoder.output_dim, spaces.action_size, settings)
        target_indices = torch.tensor(settings.state_target_indices or range(state_dim))
        self.register_buffer("state_target_indices", target_indices, persistent=False)
        self.state_head = make_mlp(self.encoder.output_dim, settings.hidden_dim, len(target_indices))
        self.reward_normalizer = (
            RewardNormalizer(settings.discount, settings.n_step) if self.teacher.normalizes_rewards else None
        )

        encoder = self.encoder.head if is_rectifying else self.encoder  # `rectifier_learner` trains the rest
        muon_parameters = [p for p in encoder.parameters() if settings.muon_lr and p.requires_grad and p.ndim > 1]
        distilled_modules = nn.ModuleList([encoder, self.student.actor, self.state_head])
        adam_parameters = [p for p in distilled_modules.parameters() if p not in set(muon_parameters)]
        self.distillation_optimizer = make_adam(
            *adam_parameters, lr=settings.student_lr, weight_decay=0.05, decoupled_weight_decay=True
        )
        self.muon_optimizer = Muon(muon_parameters, settings.muon_lr) if muon_parameters else None
        self._teacher_keys = self.teacher.observation_keys

    def make_phases(self) -> list[Phase]:
        settings, policy_keys = self.settings, self.spaces.policy_observation_keys
        mask_keys = ("mask",) if settings.use_mask and "mask" in self.spaces.shapes else ()
        view_keys = ROTATED_VIEW_KEYS if self.rectifier_learner else ()
        teacher_training = self.make_phase(
            "teacher_training",
            frame_fraction=settings.planned_teacher_fraction,
            can_end_early=settings.stops_teacher_early,
            observation_keys=("state",),
            actor="teacher",
            act=self.sample_teacher_action,
            update=self.update_teacher,
            get_trace_key=lambda: self.learned_teacher.get_trace_key(self.updates),
            lr_schedule=compute_delayed_decay,
            get_episode_frame_limit=settings.get_episode_frame_limit,
        )
        distillation = self.make_phase(
            "distillation",
            frame_fraction=1 - settings.planned_teacher_fraction - settings.finetune_fraction,
            observation_keys=(*policy_keys, *self._teacher_keys, *mask_keys, *view_keys),
            preprocess_observation=self.label_observations,
            act=self.sample_mixed_action,
            update=self.update_distillation,
            prepare_batch=self.select_distillation_inputs,
            get_trace_key=None if self.rectifier_learner else get_constant_trace_key,
            batch_size=settings.student_batch_size,
            update_every=settings.student_update_every,
            gradient_steps=1,
            lr_schedule=lambda progress: max(MIN_DISTILLATION_LR_SCALE, compute_warmup_cosine(progress)),
            get_episode_frame_limit=self.get_distillation_frame_limit,
            frames_after_success=settings.frames_after_success,
            removed_modules=("teacher",),
        )
        finetune = replace(
            distillation,
            name="finetune",
            frame_fraction=settings.finetune_fraction,
            observation_keys=(*policy_keys, *mask_keys),
            preprocess_observation=keep_observation,
            act=self.act,
            update=self.update,
            prepare_batch=None,
            get_trace_key=None,
            lr_schedule=lambda progress: settings.finetune_lr_scale,
            get_episode_frame_limit=settings.get_episode_frame_limit,
            frames_after_success=None,
            removed_modules=(),
        )
        return [phase for phase in (teacher_training, distillation, finetune) if phase.frame_fraction]

    def label_observations(
        self, obs: Mapping[str, Tensor], positions: Sequence[EpisodePosition]
    ) -> Mapping[str, Tensor]:
        """Return what distillation stores for `obs`. The memory estimate also calls it after the teacher's removal."""
        return obs if self.teacher is None else self.teacher.label_observations(obs)

    def get_distillation_frame_limit(self, env_index: int) -> int | None:
        """Return the lower of `get_episode_frame_limit` and `student_episode_frames`, or None if both are None."""
        limits = self.settings.get_episode_frame_limit(env_index), self.settings.student_episode_frames
        return min(filter(None, limits), default=None)

    def update_teacher(self, batch: Batch) -> Metrics:
        """Train the teacher by DDPG."""
        stddev = self.settings.compute_stddev(self.phase_progress)
        return self.learned_teacher.update_networks(batch, self.reward_normalizer, stddev, self.updates)

    def select_distillation_inputs(self, batch: Batch) -> Batch:
        """Drop `batch.next_obs` unless a critic reads it, because a traced update gathers every key of its input."""
        return batch if self.settings.finetune_fraction else replace(batch, next_obs=Observations({}))

    def update_distillation(self, batch: Batch) -> Metrics:
        """Train the student to predict the teacher's action and the state from augmented images."""
        teacher = self.active_teacher
        with torch.no_grad():
            teacher.update_statistics(batch, self.reward_normalizer)
            teacher_action = teacher.compute_action(batch.obs)
            state_target = teacher.normalize_state(batch.obs).index_select(1, self.state_target_indices)
        features, encoder_metrics = self.encode_augmented(batch.obs)
        imitation_loss = compute_regression_loss(self.student.actor(features), teacher_action).mean()
        state_loss = compute_regression_loss(self.state_head(features), state_target).mean()
        optimizers = filter(None, [self.distillation_optimizer, self.muon_optimizer])
        step_optimizers(imitation_loss + self.settings.state_weight * state_loss, *optimizers)
        if self.settings.finetune_fraction:
            self.update_student_critic(batch, features.detach())
        return {"imitation_loss": imitation_loss, "state_loss": state_loss, **encoder_metrics}

    def encode_augmented(self, obs: Observations) -> tuple[Tensor, Metrics]:
        """Return the features [B, F] of the augmented `obs`, and the metrics of the rectifier's update, if any."""
        if self.rectifier_learner is not None:
            planes, metrics = self.rectifier_learner.update(self.rectifier, obs)
            return self.encoder.head(planes), metrics
        pixels, mask = self.augment_observations(obs)
        if mask is not None:
            self._update_color_histograms(pixels[:HISTOGRAM_SAMPLE_COUNT], mask[:HISTOGRAM_SAMPLE_COUNT])
        return self.encoder(attach_vector(pixels, obs)), {}

    def update_student_critic(self, batch: Batch, features: Tensor) -> None:
        """Train the critic that fine-tuning needs, on the `features` [B, F] of `batch.obs`, as in ISSA."""
        batch, stddev = normalize_rewards(batch, self.reward_normalizer), self.settings.final_stddev
        td_target = self.active_teacher.compute_student_td_target(batch, stddev, self.student, self.encode_clean)
        critic_loss = self.student.compute_critic_loss(features, batch.action, td_target)
        step_optimizers(critic_loss, self.student.critic_optimizer)
        self.student.update_target()

    def update(self, batch: Batch) -> Metrics:
        """Fine-tune the student by DDPG, with the distilled encoder frozen."""
        with torch.no_grad():
            pixels, _ = self.augment_observations(batch.obs)
            features = self.encode_in_eval_mode(attach_vector(pixels, batch.obs))
            next_features = self.encode_clean(batch.next_obs)
        return self.student.update(
            normalize_rewards(batch, self.reward_normalizer), features, next_features, self.settings.final_stddev
        )

    def act(self, obs: Observations) -> Tensor:
        return self.student.sample_action(self.encode_clean(obs), self.settings.student_noise)

    def explore(self, obs: Observations) -> Tensor:
        """Return random actions for an untrained teacher. Any other teacher acts from the first frame."""
        return super().explore(obs) if self.settings.learns_teacher else self.sample_mixed_action(obs)

    def sample_teacher_action(self, obs: Observations) -> Tensor:
        """Return the teacher's action [N, A] for `obs`, with exploration noise."""
        stddev = self.settings.compute_stddev(self.phase_progress)
        return add_clipped_noise(self.active_teacher.compute_action(obs), stddev)

    def sample_mixed_action(self, obs: Observations) -> Tensor:
        """Return the teacher's or the student's action [N, A] for each environment in `obs`, with noise.

        The teacher's probability decays at a different rate in each environment group, so that the data contains both
        the student's errors and goal states. Later groups have more noise: on smooth trajectories the pose predicts
        the velocity, and the student would not learn to estimate the velocity from the frame stack.
        """
        env_indices = torch.tensor(self.position.shard.list_env_indices(obs.batch_size), device=self.device)
        group_number = 1 + env_indices[:, None] % ENV_GROUP_COUNT  # [N, 1]
        decay_fraction = self.settings.teacher_decay_fraction * group_number / ENV_GROUP_COUNT
        teacher_probability = INITIAL_TEACHER_PROBABILITY * (1 - self.phase_progress / decay_fraction)
        uses_teacher = torch.rand_like(teacher_probability) < teacher_probability
        student_action = self.student.actor(self.encode_clean(obs))
        action = torch.where(uses_teacher, self.active_teacher.compute_action(obs), student_action)
        return add_clipped_noise(action, group_number * self.settings.student_noise)

    def get_policy(self) -> Policy:
        return Policy("pixels", self.encoder, self.student.actor)

    def get_teacher_policy(self) -> Policy | None:
        return None if self.teacher is None else self.teacher.get_policy()

    @property
    def active_teacher(self) -> Teacher:
        """The teacher, in the phases before its removal."""
        assert self.teacher is not None
        return self.teacher

    @property
    def learned_teacher(self) -> LearnedTeacher:
        """The teacher, in the phase that trains it."""
        assert isinstance(self.teacher, LearnedTeacher)
        return self.teacher

    @property
    def rectifier(self) -> CameraRectifier:
        """The input stage of `encoder=rectifying`."""
        assert isinstance(self.encoder.shared_layers, CameraRectifier)
        return self.encoder.shared_layers

    def encode_clean(self, obs: Observations) -> Tensor:
        """Return the features [B, F] of `obs`, without augmentation."""
        return self.encode_in_eval_mode(self.get_encoder_input(obs))

    def encode_in_eval_mode(self, obs: EncoderInput) -> Tensor:
        """Return the features [B, F] of `obs`, without updating BatchNorm's running statistics."""
        self.encoder.eval()
        features = self.encoder(obs)
        self.encoder.train()
        return features

    def augment_observations(self, obs: Observations) -> tuple[Tensor, Tensor | None]:
        """Return the pixels in `obs` and their mask, if there is one, after scene randomization, if it is enabled."""
        if not self.settings.scene_randomization:
            return obs["pixels"], obs.get("mask")
        height, width = self.spaces.image_shape
        images = load_image_bank((height + EXTRA_IMAGE_ROWS, width), device=self.device)
        distribution = SceneDistribution(foreground_color_scale=self.settings.foreground_color_scale)
        return randomize_scene(obs["pixels"], obs.get("mask"), images, self.spaces.frame_format, distribution)

    def _update_color_histograms(self, pixels: Tensor, mask: Tensor) -> None:
        for module in self.encoder.modules():
            if isinstance(module, ForegroundColorHistogram):
                module.update_counts(pixels, mask)
