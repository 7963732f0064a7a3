"""The teachers of ISSA+. Each maps the privileged state to an action in [-1, 1]."""

from collections.abc import Callable, Hashable, Mapping

import torch
from torch import Tensor, nn

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics
from lightning_rl.errors import UsageError
from lightning_rl.methods.components.ddpg_learner import DDPGLearner, DDPGSettings
from lightning_rl.methods.components.state_teacher import StateTeacher, get_teacher_trace_key
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.layers import RunningNormalizer
from lightning_rl.nn.normalizers import RewardNormalizer, StateNormalizer
from lightning_rl.nn.policy import Policy
from lightning_rl.spaces import TEACHER_ACTION_KEY

ObservationEncoder = Callable[[Observations], Tensor]


class Teacher(nn.Module):
    """What distillation requires of a teacher.

    Attributes:
        observation_keys: The keys that the environments must provide for it.
        normalizes_rewards: Whether the student's critic is trained on rewards that a `RewardNormalizer` scales.
        state_normalizer: Standardizes states [B, S].
    """

    observation_keys: tuple[str, ...] = ("state",)
    normalizes_rewards = True
    state_normalizer: nn.Module

    def compute_action(self, obs: Observations) -> Tensor:
        """Return the noise-free actions [B, A] for the stored observations `obs`."""
        raise NotImplementedError

    def compute_student_td_target(
        self, batch: Batch, stddev: float, student: DDPGLearner, encode: ObservationEncoder
    ) -> Tensor:
        """Return the TD target [B] with which the student's critic learns the value of this teacher's policy.

        Args:
            batch: The transitions, with normalized rewards.
            stddev: The standard deviation of the target policy smoothing noise.
            student: Provides the target critic if the teacher has none.
            encode: Maps observations to the features [B, F] that `student` reads.
        """
        raise NotImplementedError

    def get_policy(self) -> Policy | None:
        """Return the policy that validation runs, or None if it is not loaded."""
        raise NotImplementedError

    def normalize_state(self, obs: Observations) -> Tensor:
        """Return the state [B, S] in `obs`, standardized with running statistics."""
        return self.state_normalizer(obs["state"])

    def label_observations(self, obs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return what the replay buffer stores for the new observations `obs`."""
        return obs

    def update_statistics(self, batch: Batch, reward_normalizer: RewardNormalizer | None) -> None:
        """Update the normalizers from a `batch` of distillation, unless teacher training has fitted them."""


class LearnedTeacher(Teacher, DDPGLearner):
    """A teacher that the run trains by DDPG."""

    def update_networks(
        self, batch: Batch, reward_normalizer: RewardNormalizer | None, stddev: float, update_count: int
    ) -> Metrics:
        """Make one update and return its losses. The arguments are those of `StateTeacher.update_from_state`."""
        raise NotImplementedError

    def get_trace_key(self, update_count: int) -> Hashable:
        """Return the `Phase.get_trace_key` of the update that follows `update_count` updates."""
        return None

    def compute_action(self, obs: Observations) -> Tensor:
        return self.actor(self.normalize_state(obs))

    def compute_student_td_target(
        self, batch: Batch, stddev: float, student: DDPGLearner, encode: ObservationEncoder
    ) -> Tensor:
        return self.compute_td_target(batch, self.normalize_state(batch.next_obs), stddev)


class AdamTeacher(LearnedTeacher):
    """The teacher of `teacher_learner=adam`, which has the student's settings.

    Args:
        state_dim: The size S of the state.
        action_dim: The size A of an action.
        settings: The hyperparameters.
        state_noise_std: The noise on the actor's normalized input, because a student cannot estimate the state exactly.
    """

    normalizes_rewards = False
    state_normalizer: RunningNormalizer

    def __init__(self, state_dim: int, action_dim: int, settings: DDPGSettings, state_noise_std: float) -> None:
        super().__init__(state_dim, action_dim, settings)
        self.state_normalizer, self.state_noise_std = RunningNormalizer(state_dim), state_noise_std

    def update_networks(
        self, batch: Batch, reward_normalizer: RewardNormalizer | None, stddev: float, update_count: int
    ) -> Metrics:
        self.state_normalizer.update_statistics(batch.obs["state"])
        state, next_state = self.normalize_state(batch.obs), self.normalize_state(batch.next_obs)
        critic_loss = self.update_critic(batch, state, next_state, stddev)
        noisy_state = state + self.state_noise_std * torch.randn_like(state) if self.state_noise_std else state
        actor_loss = self.update_actor(state, self.actor(noisy_state), stddev)
        self.update_target()
        return {"teacher_critic_loss": critic_loss, "teacher_actor_loss": actor_loss}

    def get_policy(self) -> Policy:
        return Policy("state", Encoder(self.state_normalizer.num_features, self.state_normalizer), self.actor)


class SoapTeacher(StateTeacher, LearnedTeacher):
    """The teacher of `teacher_learner=soap`."""

    state_normalizer: StateNormalizer

    def update_networks(
        self, batch: Batch, reward_normalizer: RewardNormalizer | None, stddev: float, update_count: int
    ) -> Metrics:
        assert reward_normalizer is not None
        return self.update_from_state(batch, reward_normalizer, stddev, update_count)[1]

    def get_trace_key(self, update_count: int) -> Hashable:
        return get_teacher_trace_key(update_count)


class ExternalTeacher(Teacher):
    """A teacher that exists before the run. It labels each state once, and the replay buffer stores its action.

    Args:
        state_dim: The size S of the state.
        action_dim: The size A of an action.
    """

    state_normalizer: StateNormalizer

    def __init__(self, state_dim: int, action_dim: int) -> None:
        super().__init__()
        self.state_normalizer, self.action_dim = StateNormalizer(state_dim), action_dim

    def compute_action(self, obs: Observations) -> Tensor:
        return obs[TEACHER_ACTION_KEY]

    @torch.no_grad()
    def compute_student_td_target(
        self, batch: Batch, stddev: float, student: DDPGLearner, encode: ObservationEncoder
    ) -> Tensor:
        return student.compute_td_target(batch, encode(batch.next_obs), stddev, self.compute_action(batch.next_obs))

    def update_statistics(self, batch: Batch, reward_normalizer: RewardNormalizer | None) -> None:
        assert reward_normalizer is not None
        self.state_normalizer.update_statistics(batch.obs["state"])
        reward_normalizer.update_statistics(batch.reward)


class ControllerTeacher(ExternalTeacher):
    """A scripted policy or a user's controller. The environments run it; see `envs.controllers`."""

    observation_keys = ("state", TEACHER_ACTION_KEY)

    def get_policy(self) -> Policy:
        return Policy(TEACHER_ACTION_KEY, Encoder(self.action_dim), nn.Identity())


class StoredTeacher(ExternalTeacher):
    """The policy of another run, which `set_policy` provides.

    The policy is not a submodule, so that the student's weights load without the class of the other run's method.
    """

    _policy: Policy | None = None

    def set_policy(self, policy: Policy) -> None:
        """Use `policy`, which reads one step's `state`."""
        vars(self)["_policy"] = policy.eval().requires_grad_(False)

    def get_policy(self) -> Policy | None:
        return self._policy

    def label_observations(self, obs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if self._policy is None:
            raise UsageError("The teacher's run is not loaded. Create the method with `lightning_rl.build`.")
        state = obs["state"]
        with torch.autocast(state.device.type, enabled=False):
            return {**obs, TEACHER_ACTION_KEY: self._policy.to(state.device)(state)}
