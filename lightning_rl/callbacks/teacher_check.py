"""Detect a teacher that has not learned its task, before the next phase relies on it."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from lightning_rl.data.collector import EpisodeRecord

MIN_UPDATE_COUNT = 1000  # a shorter phase, as in `preset=debug`, is not expected to learn


def describe_teacher_failure(means: Mapping[str, float], episodes: Sequence[EpisodeRecord]) -> str | None:
    """Return the evidence that a teacher has failed, or None if there is none.

    Args:
        means: The teacher's mean `return` in validation, and its mean `success` if the environment reports that.
        episodes: The completed training episodes. The first tenth serves as the return of an untrained policy.
    """
    if "success" in means:
        return None if means["success"] else "it succeeded in none of its validation episodes"
    first_returns = [episode.total_reward for episode in episodes[: 1 + len(episodes) // 10]]
    if first_returns and means["return"] <= fmean(first_returns):
        return (
            f"its validation return is {means['return']:.4g}, and the first training episodes averaged "
            f"{fmean(first_returns):.4g}"
        )
    return None
