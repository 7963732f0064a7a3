"""Normalize scores to [0, 1], so that statistics can aggregate them over tasks."""

from lightning_rl.envs.registry import get_env_family
from lightning_rl.reports.results import StudyResults, group_by
from lightning_rl.reports.statistics import Estimate, estimate_interquartile_mean

DMC_MAX_RETURN = 1000
_SCORE_RANGE_BY_FAMILY = {"dmc": (0, DMC_MAX_RETURN), "drawer": (0, 1), "metaworld": (0, 1)}

NormalizedScores = dict[str, dict[str, dict[str, list[float]]]]  # by score label, method and env; one for each seed
InterquartileMeans = dict[str, dict[str, Estimate]]  # by score label and method


def normalize_scores(results: StudyResults) -> NormalizedScores:
    """Return dm_control returns divided by 1000, robot success rates, and other returns min-max scaled per task."""
    normalized: NormalizedScores = {}
    for env, runs in group_by(results.runs, lambda run: run.env).items():
        family = get_env_family(env)
        metric = "success" if family in ("drawer", "metaworld") else "return"
        entries = [(score.label, run.method, score.values[metric]) for run in runs for score in run.scores]
        values = [value for _, _, value in entries]
        low, high = _SCORE_RANGE_BY_FAMILY.get(family, (min(values), max(values)))
        for label, method, value in entries:
            seed_scores = normalized.setdefault(label, {}).setdefault(method, {}).setdefault(env, [])
            seed_scores.append((value - low) / (high - low) if high > low else 0.5)
    return normalized


def compute_interquartile_means(results: StudyResults) -> InterquartileMeans:
    """Return the interquartile mean of the normalized scores, for each method that has every task of a mode."""
    means: InterquartileMeans = {}
    for label, scores_by_method in normalize_scores(results).items():
        envs = sorted({env for scores_by_env in scores_by_method.values() for env in scores_by_env})
        for method, scores_by_env in scores_by_method.items():
            if len(scores_by_env) == len(envs):
                means.setdefault(label, {})[method] = estimate_interquartile_mean([scores_by_env[env] for env in envs])
    return means
