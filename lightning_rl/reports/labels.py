"""Label runs and scores, so that only those with equal labels are pooled."""

from collections.abc import Sequence

from lightning_rl.reports.results import Run, group_by

MAX_REDUNDANT_LABEL_SETTINGS = 4  # if more settings vary, a label omits those that the others determine

Variants = Sequence[dict[str, str]]  # the distinct settings of one algo


def assign_method_labels(runs: Sequence[Run]) -> None:
    """Set each run's `method` to its algo, followed by the settings that distinguish that algo's variants."""
    for algo, algo_runs in group_by(runs, lambda run: run.algo).items():
        variants = list({tuple(sorted(run.settings.items())): run.settings for run in algo_runs}.values())
        value_labels = {name: _make_value_labels(variants, name) for name in _select_label_settings(variants)}
        for run in algo_runs:
            assignments = (f"{name}={labels[str(run.settings.get(name))]}" for name, labels in value_labels.items())
            run.method = " ".join([algo, *assignments])


def assign_score_labels(runs: Sequence[Run]) -> None:
    """Set each score's `label` to its mode, followed by its source if that mode has several sources in `runs`."""
    all_scores = (score for run in runs for score in run.scores)
    for mode, scores in group_by(all_scores, lambda score: score.mode).items():
        has_multiple_sources = len({score.source for score in scores}) > 1
        for score in scores:
            score.label = f"{mode} ({score.source})" if has_multiple_sources else mode


def _select_label_settings(variants: Variants) -> list[str]:
    selected = ["preset"] if len({variant.get("preset") for variant in variants}) > 1 else []
    all_names = sorted({name for variant in variants for name in variant})
    varied_names = [name for name in all_names if _distinguishes_variants(variants, name, selected)]
    for name in varied_names:
        if len(varied_names) <= MAX_REDUNDANT_LABEL_SETTINGS or _distinguishes_variants(variants, name, selected):
            selected.append(name)
    return selected


def _distinguishes_variants(variants: Variants, name: str, selected: Sequence[str]) -> bool:
    """Return whether setting `name` differs between two variants with equal env and `selected` settings."""
    groups = group_by(variants, lambda variant: tuple(variant.get(key) for key in ("env", *selected)))
    return any(len({variant.get(name) for variant in group}) > 1 for group in groups.values())


def _make_value_labels(variants: Variants, name: str) -> dict[str, str]:
    """Map each value of setting `name` to its label.

    If each task has exactly one value besides those common to all tasks, those values are the per-task defaults of one
    variant, and get a joint label such as `6/20`.
    """
    variants_by_env = group_by(variants, lambda variant: variant["env"])
    value_sets = [{str(variant.get(name)) for variant in variants_by_env[env]} for env in sorted(variants_by_env)]
    common_values = set.intersection(*value_sets)
    labels = {value: value for value in set.union(*value_sets)}
    if common_values and all(len(values - common_values) == 1 for values in value_sets):
        task_values = [(values - common_values).pop() for values in value_sets]
        labels |= dict.fromkeys(task_values, "/".join(task_values))
    return labels
