"""The rollout loop that evaluation and video recording share."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from lightning_rl.envs import Episode
from lightning_rl.envs.base import Observation
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.nn.policy import EpisodeActor, Policy


class Rollout:
    """One batch of episodes that are stepped in lockstep. Its methods require `use_evaluation_context`.

    The policy draws from its own streams of torch's generators for the CPU and for its device. They are seeded with
    the first episode's seed, so interleaving rollouts does not change their results.

    Args:
        actor: A new actor, which computes the actions.
        envs: At least one instance for each seed. They are reset here.
        seeds: The seed of each episode.
        first_episode_index: The index of the first episode within the evaluation.

    Attributes:
        observations: The current observation of each unfinished episode.
        completed_episodes: The record of each finished episode, by its index in `seeds`.
    """

    def __init__(
        self, actor: EpisodeActor, envs: VectorEnv, seeds: Sequence[int], first_episode_index: int = 0
    ) -> None:
        self.actor, self.envs = actor, envs
        self._keys, self._device = actor.policy.observation_keys, _get_device(actor.policy)
        self._env_indices = list(range(len(seeds)))
        self._rng_states = {
            generator: torch.Generator(generator.device).manual_seed(seeds[0]).get_state()
            for generator in _list_default_generators(self._device)
        }
        episode_indices = range(first_episode_index, first_episode_index + len(seeds))
        self.observations = envs.reset(self._env_indices, seeds, self._keys, episode_indices)
        self.completed_episodes: dict[int, Episode] = {}

    def compute_actions(self) -> np.ndarray:
        """Pass `observations` to the actor, and return one action for each of them."""
        arrays = {key: np.array([obs[key] for obs in self.observations]) for key in self._keys}
        for generator, state in self._rng_states.items():
            generator.set_state(state)
        actions = self.actor.act({key: torch.from_numpy(values).to(self._device) for key, values in arrays.items()})
        self._rng_states = {generator: generator.get_state() for generator in self._rng_states}
        return actions.cpu().numpy().copy()

    def start_step(self, actions: np.ndarray) -> None:
        """Send `actions` to the environments of the unfinished episodes."""
        self._wait_for_steps = self.envs.start_step(self._env_indices, actions, self._keys)

    def finish_step(self) -> None:
        """Wait for the started step, and remove the episodes that it ended from the batch."""
        steps, active_indices = self._wait_for_steps(), []
        for index, step in enumerate(steps):
            if step.completed_episode is None:
                active_indices.append(index)
            else:
                self.completed_episodes[self._env_indices[index]] = step.completed_episode
        self.observations = [steps[index].obs for index in active_indices]
        if len(active_indices) < len(steps):
            self._env_indices = [self._env_indices[index] for index in active_indices]
            self.actor.keep_envs(active_indices)


@contextmanager
def use_evaluation_context(policies: Sequence[Policy], bf16: bool) -> Iterator[None]:
    """Put `policies` in evaluation mode, disable gradients, and set autocast. Restore these and torch's RNG on exit."""
    device = _get_device(policies[0])
    with (
        _use_eval_mode(policies),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.no_grad(),
        torch.autocast(device.type, torch.bfloat16, bf16, cache_enabled=False),
    ):
        yield


def complete_rollouts(rollouts: Sequence[Rollout], bf16: bool = False) -> list[Episode]:
    """Step `rollouts` round-robin, so that workers step one while the policy computes actions for another.

    Args:
        rollouts: New rollouts, each with its own environments.
        bf16: Whether to run the policy under bfloat16 autocast.

    Returns:
        The episodes, in the order of the rollouts and of their seeds.
    """
    with use_evaluation_context([rollout.actor.policy for rollout in rollouts], bf16):
        for rollout in rollouts:
            rollout.start_step(rollout.compute_actions())
        unfinished = deque(rollouts)
        while unfinished:
            rollout = unfinished.popleft()
            rollout.finish_step()
            if rollout.observations:
                rollout.start_step(rollout.compute_actions())
                unfinished.append(rollout)
    return [episode for rollout in rollouts for _, episode in sorted(rollout.completed_episodes.items())]


def run_rollout(
    actor: EpisodeActor, envs: VectorEnv, seeds: Sequence[int], bf16: bool = False
) -> Iterator[list[Observation]]:
    """Run one `Rollout` step by step. `use_evaluation_context` applies until the generator is exhausted or closed.

    Args:
        actor: A new actor, which computes the actions.
        envs: At least one instance for each seed.
        seeds: The seed of each episode.
        bf16: Whether to run the policy under bfloat16 autocast.

    Yields:
        The observation of each unfinished episode, after `actor` has received it and before the next step.
    """
    rollout = Rollout(actor, envs, seeds)
    with use_evaluation_context([actor.policy], bf16):
        while rollout.observations:
            actions = rollout.compute_actions()
            yield rollout.observations
            rollout.start_step(actions)
            rollout.finish_step()


@contextmanager
def _use_eval_mode(policies: Sequence[Policy]) -> Iterator[None]:
    """Set evaluation mode, and restore each submodule's own mode on exit."""
    training_flags = {module: module.training for policy in policies for module in policy.modules()}
    for policy in policies:
        policy.eval()
    try:
        yield
    finally:
        for module, training in training_flags.items():
            module.training = training


def _list_default_generators(device: torch.device) -> list[torch.Generator]:
    return [torch.default_generator, *([torch.cuda.default_generators[device.index]] if device.type == "cuda" else [])]


def _get_device(policy: Policy) -> torch.device:
    return next(policy.parameters(), torch.empty(0)).device  # a controller's policy has no parameters
