"""ISSA: a teacher with access to the simulator's state trains a pixel-based student, which is then fine-tuned by RL.

This module has the paper's phase 1 (`transfer`), in which its i is `state`. `issa_student` has the student and phase 2.
"""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics, Phase
from lightning_rl.errors import UsageError
from lightning_rl.methods.components.ddpg_learner import DDPGLearner
from lightning_rl.methods.components.state_teacher import StateTeacher, get_teacher_trace_key
from lightning_rl.methods.issa_settings import ISSASettings
from lightning_rl.methods.issa_student import ISSAStudent
from lightning_rl.nn.layers import Affine, make_mlp
from lightning_rl.nn.losses import compute_imitation_loss
from lightning_rl.nn.normalizers import RewardNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import make_adam, step_optimizers
from lightning_rl.optim.schedules import interpolate_linear
from lightning_rl.spaces import Spaces

# The probability of a student action increases from 0 over this interval, in fractions of the transfer phase.
POLICY_MIXING_START = 0.3
POLICY_MIXING_DURATION = 0.4
IMITATION_WEIGHT_DECAY = 0.1  # of the shared layers, which otherwise memorize the cached features
STATE_LOSS_BETA = 0.3  # larger errors, as in velocities that the frames do not show, have a linear loss


class ISSA(ISSAStudent):
    """A pixel-based student, and a teacher that reads the state: with the student's image features, or alone.

    Attributes:
        teacher: None if `transfer_fraction` is 0, and after the transfer phase.
        state_head: Predicts the normalized state from the actor's input. None unless the teacher is a `StateTeacher`.
    """

    required_observation_keys: ClassVar[tuple[str, ...]] = ("pixels", "state")

    def __init__(self, spaces: Spaces, settings: ISSASettings) -> None:
        super().__init__(spaces, settings)
        self.teacher = self._make_teacher() if settings.transfer_fraction else None
        self.state_head: nn.Module | None = None
        if isinstance(self.teacher, StateTeacher):
            self.reward_normalizer = RewardNormalizer(settings.discount, settings.n_step)
            self.state_head = make_mlp(self.encoder.output_dim, settings.teacher_hidden_dim, self.teacher.state_dim)
            self.shared_layers_optimizer = make_adam(
                self.encoder.shared_layers,
                self.state_head,
                lr=settings.learning_rate,
                weight_decay=IMITATION_WEIGHT_DECAY,
                decoupled_weight_decay=True,
            )

    def make_phases(self) -> list[Phase]:
        settings = self.settings
        if not settings.transfer_fraction:
            return super().make_phases()
        transfer = self.make_student_phase(
            "transfer",
            lr_scale=1.0,
            frame_fraction=settings.transfer_fraction,
            observation_keys=(*self.spaces.policy_observation_keys, "state"),
            actor="teacher",
            act=self.sample_mixed_action,
            update=self.update_transfer,
            removed_modules=("teacher", "state_head"),
        )
        if isinstance(self.teacher, StateTeacher):
            transfer = replace(
                transfer,
                update=self.update_transfer_from_state,
                prepare_batch=self.prepare_state_teacher_batch,
                get_trace_key=lambda: get_teacher_trace_key(self.updates),
            )
        finetune = self.make_student_phase(
            "finetune",
            lr_scale=settings.finetune_lr_scale,
            frame_fraction=1 - settings.transfer_fraction,
            batch_size=self.student_batch_size,
            gradient_steps=settings.finetune_gradient_steps or settings.gradient_steps,
        )
        if settings.reference_kl_weight:
            finetune = replace(finetune, act=self.sample_augmented_action, update=self.update_with_reference)
        return [transfer, finetune]

    def prepare_state_teacher_batch(self, batch: Batch) -> Batch:
        """Keep the states in `batch`, and the augmented backbone output of its first `student_batch_size` images."""
        student_obs = batch.obs.select_first(self.position.shard.divide(self.student_batch_size))
        backbone_output = self.backbone_features.sample_augmented_features(student_obs)
        obs = {"state": batch.obs["state"], "backbone_output": backbone_output}
        if "vector" in student_obs:
            obs["vector"] = student_obs["vector"]
        return replace(batch, obs=Observations(obs), next_obs=Observations({"state": batch.next_obs["state"]}))

    def update_transfer(self, batch: Batch) -> Metrics:
        """Algorithm 1, lines 16 to 31: train the teacher by RL, and the student on its TD targets and its actions."""
        assert self.teacher is not None
        teacher, student, stddev = self.teacher, self.student, self.stddev
        shared_features = self.encode_shared(batch.obs)
        features = self.encoder.head(shared_features)
        teacher_input = self.make_teacher_input(features, batch.obs)
        with torch.no_grad():
            next_features = self.encoder.head(self.encode_shared(batch.next_obs))
            td_target = teacher.compute_td_target(batch, self.make_teacher_input(next_features, batch.next_obs), stddev)

        teacher_critic_loss = teacher.compute_critic_loss(teacher_input, batch.action, td_target)
        student_critic_loss = student.compute_critic_loss(features, batch.action, td_target)
        critic_optimizers = self.encoder_optimizer, teacher.critic_optimizer, student.critic_optimizer
        step_optimizers(teacher_critic_loss + student_critic_loss, *critic_optimizers)
        teacher.update_target()
        student.update_target()

        shared_features, teacher_input = shared_features.detach(), teacher_input.detach()
        teacher_action = teacher.actor(teacher_input)
        teacher_actor_loss = teacher.compute_actor_loss(teacher_input, teacher_action, stddev)
        student_action = self.compute_student_action(shared_features)
        imitation_loss = compute_imitation_loss(teacher_action.detach(), student_action, stddev).mean()
        actor_optimizers = teacher.actor_optimizer, student.actor_optimizer, self.actor_head_optimizer
        step_optimizers(teacher_actor_loss + imitation_loss, *actor_optimizers)
        return {
            "teacher_critic_loss": teacher_critic_loss,
            "teacher_actor_loss": teacher_actor_loss,
            "critic_loss": student_critic_loss,
            "imitation_loss": imitation_loss,
        }

    def update_transfer_from_state(self, batch: Batch) -> Metrics:
        """Algorithm 1, lines 16 to 31, with a teacher that ignores the image, so imitation trains the shared layers."""
        teacher, student, stddev = self.teacher, self.student, self.stddev
        image_count = self.position.shard.divide(self.student_batch_size)
        assert isinstance(teacher, StateTeacher) and self.state_head
        assert self.reward_normalizer and self.shared_layers_optimizer
        td_target, teacher_metrics = teacher.update_from_state(batch, self.reward_normalizer, stddev, self.updates)

        shared_features = self.encode_shared(batch.obs)  # of the first `image_count` transitions
        features = self.encoder.head(shared_features.detach())
        critic_loss = student.compute_critic_loss(features, batch.action[:image_count], td_target[:image_count])
        step_optimizers(critic_loss, self.encoder_optimizer, student.critic_optimizer)
        student.update_target()

        with torch.no_grad():
            state = teacher.normalize_state(batch.obs)[:image_count]
            teacher_action = teacher.actor(state)
        actor_features = self.actor_head(shared_features)
        imitation_loss = compute_imitation_loss(teacher_action, student.actor(actor_features), stddev).mean()
        state_loss = F.smooth_l1_loss(self.state_head(actor_features), state, beta=STATE_LOSS_BETA)
        state_weight = self.settings.state_weight * self.spaces.action_size  # Equation 4 is a sum over the actions
        actor_optimizers = student.actor_optimizer, self.actor_head_optimizer, self.shared_layers_optimizer
        step_optimizers(imitation_loss + state_weight * state_loss, *actor_optimizers)
        return teacher_metrics | {
            "critic_loss": critic_loss,
            "imitation_loss": imitation_loss,
            "state_loss": state_loss,
        }

    def sample_mixed_action(self, obs: Observations) -> Tensor:
        """Return the teacher's or the student's action [N, A] for each observation in `obs`.

        The student's probability increases to `student_action_probability`, so that the teacher also labels the states
        that the student's errors lead to (DAgger).
        """
        progress = max(0.0, self.phase_progress - POLICY_MIXING_START)
        final_probability = self.settings.student_action_probability
        student_probability = interpolate_linear(0.0, final_probability, progress, POLICY_MIXING_DURATION)
        teacher_action = self.sample_teacher_action(obs)
        if not student_probability:
            return teacher_action
        return torch.where(torch.rand_like(teacher_action[:, :1]) < student_probability, self.act(obs), teacher_action)

    def sample_teacher_action(self, obs: Observations) -> Tensor:
        """Return the teacher's action [N, A] for `obs`, with exploration noise."""
        assert self.teacher is not None
        if isinstance(self.teacher, StateTeacher):
            return self.teacher.sample_action(self.teacher.normalize_state(obs), self.stddev)
        features = self.encoder.head(self.encode_clean(obs))
        return self.teacher.sample_action(self.make_teacher_input(features, obs), self.stddev)

    def get_teacher_policy(self) -> Policy | None:
        if self.teacher is None:
            return None
        if isinstance(self.teacher, StateTeacher):
            return self.teacher.get_policy()
        head = nn.Sequential(self.encoder.head, Affine(self.settings.teacher_feature_scale).to(self.device))
        return Policy("pixels", self._make_encoder_with_head(head), self.teacher.actor, privileged=True)

    def make_teacher_input(self, features: Tensor, obs: Observations) -> Tensor:
        """Concatenate the scaled image `features` [B, F] and the state in `obs` to [B, F + S]."""
        return torch.cat([self.settings.teacher_feature_scale * features, obs["state"]], -1)

    def _make_teacher(self) -> DDPGLearner:
        state_dim, action_dim = self.spaces.shapes["state"][0], self.spaces.action_size
        if self.settings.teacher_learner == "soap":
            return StateTeacher(state_dim, action_dim, self.settings)
        return DDPGLearner(self.encoder.output_dim + state_dim, action_dim, self.settings)


class DIL(ISSAStudent):
    """The paper's ablation: ISSA's student without a teacher. It requires no state."""

    def __init__(self, spaces: Spaces, settings: ISSASettings) -> None:
        if settings.transfer_fraction:
            raise UsageError(
                f"dil has no teacher, so transfer_fraction must be 0, got {settings.transfer_fraction}. "
                "To train a teacher, use algo=issa."
            )
        super().__init__(spaces, settings)
