"""DQN, and the extensions that the SVM-RFE paper adds: Double DQN, prioritized replay and an admission filter."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import Metrics, Phase
from lightning_rl.data.replay.admission_filters import RandomAdmissionFilter, SvmRfeAdmissionFilter, label_by_reward
from lightning_rl.data.replay.buffer import AdmissionFilter, ReplayBuffer
from lightning_rl.data.replay.prioritized_sampler import PrioritizedSampler
from lightning_rl.errors import UsageError
from lightning_rl.methods.base import Method
from lightning_rl.methods.components.exploration import TemporallyExtendedEpsilonGreedy
from lightning_rl.nn.actors import GreedyActor
from lightning_rl.nn.critics import QNetwork
from lightning_rl.nn.encoders import Encoder
from lightning_rl.nn.layers import make_bounds_normalizer
from lightning_rl.nn.losses import compute_td_target
from lightning_rl.nn.policy import Policy
from lightning_rl.optim import make_adam, make_target_network, polyak_update, step_optimizers
from lightning_rl.optim.schedules import interpolate_linear
from lightning_rl.settings import HAS_VECTOR, Condition, MethodSettings, define_setting
from lightning_rl.spaces import Spaces

EPISODE_LENGTH_THRESHOLDS = (150, 200, 500)  # the paper counts the Acrobot episodes of at most these lengths
MIN_EXTENSION_LR_SCALE = 0.1
METRICS_BATCH_SIZE = 1024
MIN_BLOCK_UPDATES = 4  # a shorter block saves less time than its untraced forward pass takes
MAX_BLOCK_TRANSITIONS = 1024  # keeps the target network's activations near the size of a CPU cache


def compute_next_value(selection_q: Tensor, target_q: Tensor) -> Tensor:
    """Return the value in `target_q` [B, A] of the action that maximizes `selection_q` [B, A], as [B].

    This is Equation 12 (DQN) if `selection_q` is the target network's, and Equation 13 (Double DQN) if it is the
    online network's.
    """
    return target_q.gather(1, selection_q.argmax(1, keepdim=True)).squeeze(1)


def compute_weighted_huber_loss(q: Tensor, td_target: Tensor, weight: Tensor | None) -> Tensor:
    """Return the Huber loss [B] of `q` [B] against `td_target` [B], times the importance weights `weight`, if any."""
    loss = F.huber_loss(q, td_target, reduction="none")
    return loss if weight is None else weight * loss


_HAS_FIXED_SCALING = Condition(
    "vector observations and standardize_observations=false",
    lambda context: HAS_VECTOR.is_met(context) and not context.method.standardize_observations,
)
_IS_PRIORITIZED = Condition("prioritized=true", lambda context: context.method.prioritized)
_HAS_SVM_GATE = Condition("gate=paper or gate=td", lambda context: context.method.gate in ("paper", "td"))
_HAS_RANDOM_GATE = Condition("gate=random", lambda context: context.method.gate == "random")


@dataclass(frozen=True)
class DQNSettings(MethodSettings):
    """The hyperparameters of `DQN`."""

    double: bool = define_setting(True, "Select the next action with the online network (Double DQN).")
    dueling: bool = define_setting(True, "Learn the state value and the action advantages separately.")
    target_update_interval: int = define_setting(50, "Updates between updates of the target network.", ge=1)
    max_grad_norm: float | None = define_setting(None, "Clip gradients to this norm.", gt=0)
    final_lr_fraction: float = define_setting(0.0, "The learning rate decays linearly to this fraction.", ge=0, le=1)
    normalize_observations: bool = define_setting(
        True, "Map bounded observations to [-1, 1].", requires=_HAS_FIXED_SCALING
    )
    observation_scale: float = define_setting(
        2.0, "Multiplies vector observations, after normalization.", gt=0, requires=_HAS_FIXED_SCALING
    )
    reward_scale: float = define_setting(1.0, "Reward multiplier. The critic converges faster on small values.", gt=0)
    exploration_final_eps: float = define_setting(0.02, "Epsilon decays linearly from 1 to this value.", ge=0, le=1)
    exploration_fraction: float = define_setting(0.25, "Fraction of the run over which epsilon decays.", gt=0)
    max_exploration_repeat: int = define_setting(4, "Maximum agent steps for which a random action repeats.", ge=1)
    prioritized: bool = define_setting(True, "Sample transitions in proportion to their TD errors.")
    alpha: float = define_setting(
        0.7, "Exponent of the priorities; 0 samples uniformly.", ge=0, le=1, requires=_IS_PRIORITIZED
    )
    initial_beta: float = define_setting(
        0.4, "Initial exponent of the importance weights; annealed to 1.", ge=0, le=1, requires=_IS_PRIORITIZED
    )
    gate: Literal["none", "paper", "td", "random"] = define_setting("none", "The replay buffer's admission filter.")
    xi: float = define_setting(
        0.1, "Probability of admitting a transition that fails the criterion.", gt=0, le=1, requires=_HAS_SVM_GATE
    )
    gate_admission_probability: float = define_setting(
        0.5, "Admission probability for `gate=random`.", ge=0.01, le=1, requires=_HAS_RANDOM_GATE
    )
    gate_window: int = define_setting(
        1000,
        "Recent transitions that the SVM is fitted to; at most a quarter of the replay buffer's capacity.",
        ge=10,
        le=100_000,
        requires=_HAS_SVM_GATE,
    )
    gate_refit_interval: int = define_setting(
        2500, "Agent steps between fits of the SVM.", ge=1, requires=_HAS_SVM_GATE
    )
    rfe_num_features: int = define_setting(
        3, "Features that recursive feature elimination selects.", ge=1, requires=_HAS_SVM_GATE
    )


class DQN(Method):
    """Q-learning for discrete actions. The configs `dqn`, `ddqn`, `ddqn_per` and `svm_rfe` select its extensions."""

    Settings = DQNSettings
    discrete = True
    settings: DQNSettings

    def __init__(self, spaces: Spaces, settings: DQNSettings) -> None:
        super().__init__(spaces, settings)
        has_pixels = spaces.primary_key == "pixels"
        if has_pixels and settings.gate in ("paper", "td"):
            raise UsageError(
                f"gate={settings.gate} applies SVM-RFE, which requires vector observations. "
                "For pixels, use algo=ddqn_per."
            )
        has_fixed_scaling = not (has_pixels or settings.standardize_observations)
        encoder = _make_vector_encoder(spaces, settings) if has_fixed_scaling else self.make_encoder()
        head = QNetwork(encoder.output_dim, settings.hidden_dim, spaces.action_size, settings.dueling)
        self.q_network = nn.Sequential(OrderedDict(encoder=encoder, head=head))
        self.target_network = make_target_network(self.q_network)
        self.optimizer = make_adam(self.q_network, lr=settings.learning_rate)
        self.exploration = TemporallyExtendedEpsilonGreedy(spaces.action_size, settings.max_exploration_repeat)

    def update(self, batch: Batch) -> Metrics:
        q, td_target = self.compute_q_and_td_target(batch)
        loss = compute_weighted_huber_loss(q, td_target, batch.weight).mean()
        step_optimizers(loss, self.optimizer, max_grad_norm=self.settings.max_grad_norm)
        batch.update_priorities(td_target - q.detach())
        if self.is_target_update_due():
            polyak_update(self.target_network, self.q_network, self.settings.tau)
        return {"q_loss": loss}

    def get_trace_key(self) -> Hashable:
        return self.is_target_update_due()

    def is_target_update_due(self) -> bool:
        """Return whether the next update also updates the target network."""
        return (self.updates + 1) % self.settings.target_update_interval == 0

    def compute_q_and_td_target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the online network's values [B] of the actions in `batch`, and their TD targets [B]."""
        with torch.no_grad():
            next_obs = self.get_encoder_input(batch.next_obs)
            is_from_block = "target_q" in batch.next_obs
            target_q = batch.next_obs["target_q"] if is_from_block else self.target_network(next_obs)  # [B, A]
            selection_q = self.q_network(next_obs) if self.settings.double else target_q
            reward = batch.reward if self.settings.reward_scale == 1 else self.settings.reward_scale * batch.reward
            td_target = compute_td_target(reward, batch.discount, compute_next_value(selection_q, target_q))
        q = self.q_network(self.get_encoder_input(batch.obs))
        return q.gather(1, batch.action[:, None]).squeeze(1), td_target

    def sample_block(self, replay_buffer: ReplayBuffer, batch_size: int, due_count: int) -> list[Batch]:
        """Sample the batches of up to `due_count` updates that share one target network, and evaluate it once for all.

        Each batch has `batch_size` transitions, and its `next_obs` has the additional key `target_q`, [B, A].
        """
        interval = self.settings.target_update_interval
        update_count = min(due_count, interval - self.updates % interval, max(1, MAX_BLOCK_TRANSITIONS // batch_size))
        block = replay_buffer.sample_uniform_block(batch_size, update_count)
        next_vector = block.next_obs["vector"]
        with torch.no_grad():
            next_obs = Observations({"vector": next_vector, "target_q": self.target_network(next_vector)})
        return replace(block, next_obs=next_obs).split(batch_size)

    def act(self, obs: Observations) -> Tensor:
        settings = self.settings
        epsilon = interpolate_linear(1.0, settings.exploration_final_eps, self.progress, settings.exploration_fraction)
        tensors = [obs[key] for key in self.spaces.policy_observation_keys]
        greedy_actions = self.executor.call_captured("greedy", self._select_greedy_actions, *tensors)
        return self.exploration.select_actions(greedy_actions, epsilon, obs.is_episode_start)

    def explore(self, obs: Observations) -> Tensor:
        return self.exploration.select_actions(super().explore(obs), 1.0, obs.is_episode_start)

    def get_policy(self) -> Policy:
        encoder, head = self.q_network
        assert isinstance(encoder, Encoder)
        return Policy(self.spaces.primary_key, encoder, GreedyActor(head))

    def make_phases(self) -> list[Phase]:
        (phase,) = super().make_phases()
        phase = replace(phase, lr_schedule=self._compute_lr_scale)
        return [replace(phase, sample_block=self.sample_block) if self._can_sample_blocks() else phase]

    def make_replay(self, capacity: int, rng: np.random.Generator) -> ReplayBuffer:
        settings = self.settings
        sampler = PrioritizedSampler(capacity, settings.alpha, settings.initial_beta) if settings.prioritized else None
        admission_filter = self._make_admission_filter(capacity)
        return ReplayBuffer(capacity, settings.n_step, settings.discount, rng, sampler, admission_filter)

    def compute_final_metrics(
        self, policy: Policy, replay_buffer: ReplayBuffer, episode_lengths: Sequence[int]
    ) -> dict[str, float]:
        """Compute the paper's metrics. A stored action counts as optimal if the final `policy` selects it too."""
        stored_count = len(replay_buffer)
        indices = np.flatnonzero(replay_buffer.next_index[:stored_count] != np.arange(stored_count))
        batches = map(replay_buffer.get_transitions, np.array_split(indices, 1 + len(indices) // METRICS_BATCH_SIZE))
        is_optimal = torch.cat([policy(self.get_encoder_input(batch.obs)) == batch.action for batch in batches])
        episode_counts = {
            f"episodes_within_{threshold}": sum(length <= threshold for length in episode_lengths)
            for threshold in EPISODE_LENGTH_THRESHOLDS
        }
        return {
            "optimal_action_share": is_optimal.float().mean().item(),
            "episodes": len(episode_lengths),
            **episode_counts,
        }

    def local_state_dict(self) -> dict[str, Any]:
        return super().local_state_dict() | {"exploration": self.exploration.state_dict()}

    def load_local_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_local_state_dict(state_dict)
        self.exploration.load_state_dict(state_dict["exploration"])

    def _can_sample_blocks(self) -> bool:
        """Priorities and observation statistics change in each update, and so can a subclass's target network."""
        settings = self.settings
        has_constant_inputs = type(self) is DQN and not (settings.prioritized or settings.standardize_observations)
        max_update_count = min(settings.gradient_steps, settings.target_update_interval)
        return has_constant_inputs and not self.spaces.images and max_update_count >= MIN_BLOCK_UPDATES

    def _select_greedy_actions(self, *tensors: Tensor) -> Tensor:
        obs = Observations(dict(zip(self.spaces.policy_observation_keys, tensors, strict=True)))
        return self.q_network(self.get_encoder_input(obs)).argmax(1)

    def _compute_lr_scale(self, progress: float) -> float:
        if progress == 1:  # only an extended run reaches 1, and it needs a nonzero learning rate
            return max(self.settings.final_lr_fraction, MIN_EXTENSION_LR_SCALE)
        return interpolate_linear(1.0, self.settings.final_lr_fraction, progress)

    def _make_admission_filter(self, capacity: int) -> AdmissionFilter | None:
        settings = self.settings
        if settings.gate == "none":
            return None
        if settings.gate == "random":
            return RandomAdmissionFilter(settings.gate_admission_probability)
        uses_paper_criterion = settings.gate == "paper"
        return SvmRfeAdmissionFilter(
            label_by_reward if uses_paper_criterion else self._label_by_td_error,
            uses_paper_criterion,
            settings.xi,
            min(settings.gate_window, capacity // 4),  # the window's transitions must not have been overwritten
            settings.gate_refit_interval,
            settings.rfe_num_features,
        )

    def _label_by_td_error(self, replay_buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        """Label the transitions whose absolute TD error is above the median as positive."""
        q, td_target = self.compute_q_and_td_target(replay_buffer.get_transitions(indices))
        td_errors = (td_target - q).abs().cpu().numpy()
        return td_errors > np.median(td_errors)


def _make_vector_encoder(spaces: Spaces, settings: DQNSettings) -> Encoder:
    """Build the fixed affine transform that `normalize_observations` and `observation_scale` define."""
    low, high = (spaces.frame_stack * bounds for bounds in (spaces.vector_low, spaces.vector_high))
    normalizer = make_bounds_normalizer(low, high, settings.observation_scale, settings.normalize_observations)
    return Encoder(len(low), normalizer, frame_stack=spaces.frame_stack)
