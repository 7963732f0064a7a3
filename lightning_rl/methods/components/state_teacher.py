"""The `soap` teacher of ISSA and ISSA+: DDPG on the normalized state alone, with the SOAP optimizer."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import UNTRACED, Metrics
from lightning_rl.methods.components.ddpg_learner import DDPGLearner, DDPGSettings
from lightning_rl.nn.actors import add_clipped_noise
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.normalizers import RewardNormalizer, StateNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import step_optimizers
from lightning_rl.optim.soap import Soap
from lightning_rl.settings import Condition, define_setting

ENV_GROUP_COUNT = 4  # environments are grouped by their index over all ranks, modulo this
CRITIC_STEPS = 2  # for each step of the actor, each on its own part of the batch
BASIS_REFRESH_INTERVAL = 40  # updates
PRE_TANH_PENALTY = 1e-4
OUTPUT_LAYER_INIT_SCALE = 0.01
_IS_SOAP = Condition("teacher_learner=soap", lambda context: context.method.teacher_learner == "soap")


@dataclass(frozen=True)
class TeacherSettings(DDPGSettings):
    """The hyperparameters of a method that trains a teacher."""

    teacher_learner: Literal["soap", "adam"] = define_setting(
        "adam",
        "`soap`: a teacher of the normalized state alone, with its own size, learning rate and `tau`. `adam`: a "
        "teacher with the student's settings, which in `issa` also reads the image.",
    )
    teacher_hidden_dim: int = define_setting(
        128, "Units in each hidden layer of the `soap` teacher.", ge=1, le=4096, requires=_IS_SOAP
    )
    teacher_lr: float = define_setting(3e-3, "The learning rate of the `soap` teacher.", gt=0, le=1, requires=_IS_SOAP)
    teacher_tau: float = define_setting(0.1, "`tau` of the `soap` teacher.", gt=0, le=1, requires=_IS_SOAP)
    teacher_state_noise_std: float = define_setting(
        0.1, "Standard deviation of the noise on the normalized state in the teacher's actor update.", ge=0
    )
    short_episode_frames: int | None = define_setting(
        250, "Three of every four environments truncate episodes at 1, 2 and 3 times this many frames.", ge=1
    )

    def get_episode_frame_limit(self, env_index: int) -> int | None:
        """Return n * `short_episode_frames` for an environment in group n, or None (no limit) for group 0."""
        group_index, frames = env_index % ENV_GROUP_COUNT, self.short_episode_frames
        return group_index * frames if group_index and frames else None


class StateTeacher(DDPGLearner):
    """A deterministic actor and twin critics that learn from `obs["state"]`.

    Args:
        state_dim: The size S of the state.
        action_dim: The size A of an action.
        settings: The hyperparameters.
    """

    def __init__(self, state_dim: int, action_dim: int, settings: TeacherSettings) -> None:
        teacher_settings = replace(
            settings,
            hidden_dim=settings.teacher_hidden_dim,
            tau=settings.teacher_tau,
            feature_dim=0,
            layer_norm=True,
            min_q_weight=0.0,
        )
        super().__init__(state_dim, action_dim, teacher_settings)
        self.state_dim, self.state_normalizer = state_dim, StateNormalizer(state_dim)
        self.state_noise_std = settings.teacher_state_noise_std  # a student cannot estimate the state exactly
        for network in (self.actor, self.critic):
            _initialize_network(network)
        self.critic_target.load_state_dict(self.critic.state_dict())
        self.actor_optimizer = Soap(self.actor, settings.teacher_lr)
        self.critic_optimizer = Soap(self.critic, settings.teacher_lr)

    def update_from_state(
        self, batch: Batch, reward_normalizer: RewardNormalizer, stddev: float, update_count: int
    ) -> tuple[Tensor, Metrics]:
        """Update the critics `CRITIC_STEPS` times, then the actor and the target critics.

        Args:
            batch: The transitions.
            reward_normalizer: Is updated, and scales the rewards. The caller owns it, because a student's critic
                needs the same scale after the teacher is removed.
            stddev: The standard deviation of the action noise.
            update_count: The number of updates so far.

        Returns:
            The TD target [B] of `batch`, and the losses.
        """
        reward_normalizer.update_statistics(batch.reward)
        self.state_normalizer.update_statistics(batch.obs["state"])
        state, next_state = self.normalize_state(batch.obs), self.normalize_state(batch.next_obs)
        td_target = self.compute_td_target(normalize_rewards(batch, reward_normalizer), next_state, stddev)
        for minibatch in zip(*(x.chunk(CRITIC_STEPS) for x in (state, batch.action, td_target)), strict=True):
            critic_loss = self.compute_critic_loss(*minibatch)
            step_optimizers(critic_loss, self.critic_optimizer)

        actor_state = state.chunk(CRITIC_STEPS)[0]
        pre_tanh = self.actor.compute_pre_tanh(actor_state + self.state_noise_std * torch.randn_like(actor_state))
        action = add_clipped_noise(pre_tanh.tanh(), stddev, self.settings.stddev_clip)
        actor_loss = -self.critic(actor_state, action).mean() + PRE_TANH_PENALTY * pre_tanh.square().mean()
        step_optimizers(actor_loss, self.actor_optimizer)
        self.update_target()

        if _is_refresh_due(update_count):
            for optimizer in (self.actor_optimizer, self.critic_optimizer):
                assert isinstance(optimizer, Soap)
                optimizer.refresh_bases()
        return td_target, {"teacher_critic_loss": critic_loss, "teacher_actor_loss": actor_loss}

    def normalize_state(self, obs: Observations) -> Tensor:
        """Return the networks' input [B, S] for `obs`."""
        return self.state_normalizer(obs["state"])

    def get_policy(self) -> Policy:
        """Return the deterministic policy, which shares this teacher's weights."""
        return Policy("state", Encoder(self.state_dim, self.state_normalizer), self.actor)


def normalize_rewards(batch: Batch, normalizer: RewardNormalizer | None) -> Batch:
    """Return `batch` with its rewards scaled by `normalizer`, if there is one."""
    if normalizer is None:
        return batch
    normalizer.limit_scale(batch.reward)  # a student can receive rewards that its teacher never did
    return replace(batch, reward=normalizer(batch.reward))


def get_teacher_trace_key(update_count: int) -> Hashable:
    """Return the `Phase.get_trace_key` of the `StateTeacher` update that follows `update_count` updates."""
    return UNTRACED if _is_refresh_due(update_count) else None


def _is_refresh_due(update_count: int) -> bool:
    return update_count % BASIS_REFRESH_INTERVAL == 5  # the first covariances need a few gradients


@torch.no_grad()
def _initialize_network(network: torch.nn.Module) -> None:
    """Start with outputs near 0, and with first-layer biases, without which LayerNorm discards the input's norm."""
    first_weight, first_bias, *_, output_weight, _ = network.parameters()
    first_bias.normal_(std=0.5)
    first_weight.normal_(std=(first_weight.numel() / first_bias.numel()) ** -0.5)
    output_weight.mul_(OUTPUT_LAYER_INIT_SCALE)
