"""Scores and video frames of a policy, from environments that training does not use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lightning_rl.envs import EnvConfig, Episode
from lightning_rl.envs.compatibility import check_policy_spaces
from lightning_rl.envs.factory import is_builtin_env
from lightning_rl.envs.placement import PlacementRequest, make_host_pool
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.vector_env import VectorEnv
from lightning_rl.evaluation.rollout import Rollout, complete_rollouts, run_rollout
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds
from lightning_rl.evaluation.video import tile_images
from lightning_rl.nn.policy import AdaptivePolicy, EpisodeActor, Policy
from lightning_rl.runtime.resources import get_cpu_count
from lightning_rl.spaces import Spaces

Scores = dict[str, dict[str, Any]]  # for each mode, the result of `EvaluationResult.summarize`

RETURN_DETAIL_NAMES = ("return_std", "episode_returns")
_MAX_ENV_COUNT = {"pixels": 5, "vector": 100}  # by observation key; creating a renderer is slow


@dataclass
class EvaluationResult:
    """The episodes of one policy in one mode.

    Attributes:
        episodes: The completed episodes, in the order of their seeds.
        provenance: The source of the mode's visual assets.
    """

    episodes: list[Episode]
    provenance: dict[str, Any] = field(default_factory=dict)

    def compute_means(self) -> dict[str, float]:
        """Return the means of `return`, of each success flag (0 where missing) and of the reported `true_return`s."""
        columns = {"return": [episode.total_reward for episode in self.episodes]}
        for key in sorted({key for episode in self.episodes for key in episode.success_flags}):
            columns[key] = [episode.success_flags.get(key, 0.0) for episode in self.episodes]
        if true_returns := [episode.true_return for episode in self.episodes if episode.true_return is not None]:
            columns["true_return"] = true_returns
        return {name: float(np.mean(values)) for name, values in columns.items()}

    def compute_statistics(self) -> dict[str, Any]:
        """Return the means, `return_std` (the population standard deviation) and the list `episode_returns`."""
        returns = [float(episode.total_reward) for episode in self.episodes]
        return self.compute_means() | dict(zip(RETURN_DETAIL_NAMES, (float(np.std(returns)), returns), strict=True))

    def summarize(self) -> dict[str, Any]:
        """Return the statistics, the episode count as `episodes`, and the provenance, in one dictionary."""
        return {**self.compute_statistics(), "episodes": len(self.episodes), **self.provenance}


class Evaluator:
    """Runs batches of episodes in one mode, in environments that it creates and owns.

    The scores are those of a loop over one new instance. Episodes run in batches only if each depends on nothing but
    its seed and actions.

    Args:
        env_config: The environment and its mode.
        bf16: Whether to run policies under bfloat16 autocast.
        pool: The hosts of the environments; None for a pool without workers. Scores do not depend on its worker count.
    """

    def __init__(self, env_config: EnvConfig, bf16: bool = False, pool: HostPool | None = None) -> None:
        self.env_config = env_config
        self.bf16 = bf16
        self.pool = pool or make_host_pool(env_config, PlacementRequest())
        self._owns_pool = pool is None
        self._env_batches = [VectorEnv(env_config, 1, self.pool)]  # one for each concurrent rollout
        self.spaces = self._env_batches[0].spaces
        self._needs_verification = self.pool.isolation == "auto" and not is_builtin_env(env_config)
        self._verified_episode_counts: set[int] = set()
        self._is_sequential = self.pool.isolation in ("process", "exclusive") or not self.pool.is_repeatable
        if self._is_sequential:
            self._close_envs()

    def check_spaces(self, trained_spaces: Spaces) -> None:
        """Raise `UsageError` if a policy for `trained_spaces` cannot act in the environment."""
        changes = self.env_config.changes
        if changes or not trained_spaces.has_default_sources:
            description = f"the environment with {changes}" if changes else f"env={self.env_config.name}"
            check_policy_spaces(trained_spaces, self.spaces, description)

    def evaluate(self, policy: Policy, seeds: Sequence[int], adapt: bool = False) -> EvaluationResult:
        """Run one episode for each seed.

        Args:
            policy: The policy to evaluate. It is not modified.
            seeds: The episodes' seeds.
            adapt: Whether to adapt a copy of `policy`, which must be an `AdaptivePolicy`, during each episode.
        """
        if not self._is_sequential:
            # The batches do not depend on the worker count, because a policy's rounding depends on the batch size.
            batch_size = 1 if adapt else _MAX_ENV_COUNT[self.spaces.primary_key]
            result = self._run_batches(policy, seeds, adapt, batch_size, self._count_concurrent_rollouts())
            if self._verify_independence(result.episodes):
                return result
            self._is_sequential = True
            self._close_envs()
        try:
            return self._run_batches(policy, seeds, adapt, batch_size=1, rollout_count=1)
        finally:
            self._close_envs()

    def record_frames(self, policy: Policy, seed: int) -> Iterator[np.ndarray]:
        """Run `policy` for the episode with `seed`, and yield a uint8 [H, W, 3] image for each agent step.

        The images are the policy's `pixels` observations if it has any, and otherwise the results of the environment's
        `render`. Nothing is yielded if the environment cannot render.
        """
        actor, observes_pixels = policy.make_episode_actor(), "pixels" in policy.observation_keys
        with closing(VectorEnv(self.env_config, 1, self.pool, render=not observes_pixels)) as envs:
            for (obs,) in run_rollout(actor, envs, [seed], self.bf16):
                image = (
                    tile_images(obs["pixels"], self.spaces.frame_format)
                    if observes_pixels
                    else envs.call_simulator("render")
                )
                if image is None:
                    return
                yield image

    def close(self) -> None:
        """Close all environments."""
        self._close_envs()
        if self._owns_pool:
            self.pool.close()

    def _run_batches(
        self, policy: Policy, seeds: Sequence[int], adapt: bool, batch_size: int, rollout_count: int
    ) -> EvaluationResult:
        start_indices, episodes = range(0, len(seeds), batch_size), []
        for offset in range(0, len(start_indices), rollout_count):
            rollouts = []
            for rollout_index, start_index in enumerate(start_indices[offset : offset + rollout_count]):
                batch_seeds = seeds[start_index : start_index + batch_size]
                envs = self._get_envs(rollout_index, len(batch_seeds))
                rollouts.append(Rollout(_make_actor(policy, adapt), envs, batch_seeds, start_index))
            episodes += complete_rollouts(rollouts, self.bf16)
        return EvaluationResult(episodes, self._env_batches[0].call_simulator("get_provenance", len(seeds)))

    def _verify_independence(self, episodes: Sequence[Episode]) -> bool:
        """Return whether the last episode repeats in a used instance, which the probe's few steps cannot show."""
        if not self._needs_verification or len(episodes) in self._verified_episode_counts:
            return True
        self._verified_episode_counts.add(len(episodes))
        expected = episodes[-1]
        episode = self._env_batches[0].replay_episode(0, expected.seed, expected.actions, len(episodes) - 1)
        return episode is not None and _get_outcome(episode) == _get_outcome(expected)

    def _close_envs(self) -> None:
        while self._env_batches:
            self._env_batches.pop().close()

    def _count_concurrent_rollouts(self) -> int:
        """Return 2 if the policy can act while workers step. Several torch threads are slow on shared cores."""
        worker_count, thread_count = self.pool.worker_count, torch.get_num_threads()
        return 2 if worker_count and (thread_count == 1 or thread_count + worker_count <= get_cpu_count()) else 1

    def _get_envs(self, rollout_index: int, env_count: int) -> VectorEnv:
        if rollout_index == len(self._env_batches):
            self._env_batches.append(VectorEnv(self.env_config, env_count, self.pool))
        self._env_batches[rollout_index].ensure_env_count(env_count)
        return self._env_batches[rollout_index]


def evaluate_modes(
    policy: Policy, evaluators: Mapping[str, Evaluator], run_seed: int, episode_count: int, uint32_seeds: bool = False
) -> Scores:
    """Evaluate a policy on the same test seeds in every mode.

    Args:
        policy: The policy to evaluate.
        evaluators: An evaluator for each mode.
        run_seed: The seed from which the episode seeds are derived.
        episode_count: Episodes in each mode.
        uint32_seeds: As in `make_episode_seeds`.

    Returns:
        The summary of each mode. For an `AdaptivePolicy`, it has the scores with adaptation, and those without
        adaptation under keys that end in `_unadapted`.
    """
    seeds = make_episode_seeds(run_seed, SeedPurpose.TEST, episode_count, uint32_seeds)
    scores = {}
    for mode, evaluator in evaluators.items():
        result = evaluator.evaluate(policy, seeds)
        if isinstance(policy, AdaptivePolicy):
            unadapted = {f"{name}_unadapted": value for name, value in result.compute_statistics().items()}
            scores[mode] = evaluator.evaluate(policy, seeds, adapt=True).summarize() | unadapted
        else:
            scores[mode] = result.summarize()
        scores[mode] = evaluator.env_config.annotate_score(scores[mode])
    return scores


def _get_outcome(episode: Episode) -> tuple[object, ...]:
    return episode.total_reward, len(episode.actions), episode.success_flags


def _make_actor(policy: Policy, adapt: bool) -> EpisodeActor:
    if not adapt:
        return policy.make_episode_actor()
    if not isinstance(policy, AdaptivePolicy):
        raise TypeError(f"adapt=True requires an AdaptivePolicy, got {type(policy).__name__}.")
    return policy.make_adapting_actor()
