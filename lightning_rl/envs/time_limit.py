"""The time limits of Gymnasium environments."""

import functools
import logging
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

logger = logging.getLogger(__name__)

# Without a time limit, evaluating a policy that never reaches a terminal state would not terminate.
DEFAULT_MAX_EPISODE_FRAMES = 10_000

StepTuple = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def iterate_wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """Yield the wrappers of `env`, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def get_time_limit(env: gymnasium.Env) -> int | None:
    """Return the lowest limit of the `TimeLimit` wrappers of `env`, or None if it has only the default limit."""
    limits = (wrapper for wrapper in iterate_wrappers(env) if isinstance(wrapper, TimeLimit))
    return min((limit._max_episode_steps for limit in limits if not isinstance(limit, _DefaultTimeLimit)), default=None)


def limit_episodes(env: gymnasium.Env, name: str, episode_frames: int | None) -> gymnasium.Env:
    """Wrap `env` so that every episode ends. Its own time limit still applies.

    Args:
        env: The environment.
        name: The environment's name, for the warning about the default limit.
        episode_frames: The step count at which episodes are truncated. If None, an environment without a `TimeLimit`
            is truncated after `DEFAULT_MAX_EPISODE_FRAMES` steps.
    """
    if episode_frames is not None:
        env = TimeLimit(env, episode_frames)
    elif get_time_limit(env) is None:
        env = _DefaultTimeLimit(env, name)
    recorders = [wrapper for wrapper in iterate_wrappers(env) if isinstance(wrapper, RecordEpisodeStatistics)]
    return _ReportTruncatedReturn(env, recorders[-1]) if recorders else env


class _DefaultTimeLimit(TimeLimit):
    """Warns when it truncates an episode, because the environment might have ended it later."""

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env, DEFAULT_MAX_EPISODE_FRAMES)
        self._name = name

    def step(self, action: Any) -> StepTuple:
        result = super().step(action)
        if self._elapsed_steps == self._max_episode_steps:
            _warn_about_default_limit(self._name)
        return result


@functools.cache
def _warn_about_default_limit(name: str) -> None:
    logger.warning(
        "%s has no time limit, so an episode was truncated after %d frames. episode_frames= sets another limit.",
        name,
        DEFAULT_MAX_EPISODE_FRAMES,
    )


class _ReportTruncatedReturn(gymnasium.Wrapper):
    """Adds `info["episode"]` at a truncation by a `TimeLimit` outside `recorder`, which `recorder` cannot detect."""

    def __init__(self, env: gymnasium.Env, recorder: RecordEpisodeStatistics) -> None:
        super().__init__(env)
        self._recorder = recorder

    def step(self, action: Any) -> StepTuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if truncated and "episode" not in info:
            info = {**info, "episode": {"r": self._recorder.episode_returns, "l": self._recorder.episode_lengths}}
        return obs, reward, terminated, truncated, info
