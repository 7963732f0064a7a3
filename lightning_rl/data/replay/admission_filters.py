"""Admission filters, which decide whether a new transition may be sampled. The setting `gate` selects one.

The SVM-RFE filter keeps the latest transitions in a window, the paper's V. At a fixed interval it labels them,
standardizes x = (obs, action, next_obs), and applies recursive feature elimination (RFE) with a linear SVM.
"""

import time
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_rl.data.replay.buffer import ReplayBuffer

LabelFunction = Callable[[ReplayBuffer, np.ndarray], np.ndarray]
_MAX_ELIMINATION_STEPS = 8  # for wide observations, each step eliminates several features


class Criterion(NamedTuple):
    """A linear classifier on unstandardized features, which admits x if x . weights + bias > 0."""

    weights: np.ndarray
    bias: float
    selected_features: list[int]


def fit_svm_rfe(x: np.ndarray, is_positive: np.ndarray, feature_count: int) -> Criterion:
    """Fit a linear SVM to `x` [N, D] and the labels `is_positive` [N], on `feature_count` features selected by RFE."""
    # Deferred, because the import takes seconds and every method of the DQN family imports this module.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_selection import RFE
    from sklearn.svm import LinearSVC

    mean, std = x.mean(0), x.std(0) + 1e-8
    feature_count = min(feature_count, x.shape[1])
    step = max(1, -(-(x.shape[1] - feature_count) // _MAX_ELIMINATION_STEPS))
    svm = LinearSVC(dual=False, class_weight="balanced", tol=1e-2)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rfe = RFE(svm, n_features_to_select=feature_count, step=step).fit((x - mean) / std, is_positive)
    weights = np.zeros(x.shape[1])
    weights[rfe.support_] = rfe.estimator_.coef_[0] / std[rfe.support_]
    bias = float(rfe.estimator_.intercept_[0] - weights @ mean)
    return Criterion(weights, bias, np.flatnonzero(rfe.support_).tolist())


def restrict_to_feature(criterion: Criterion, feature_index: int, x: np.ndarray, is_positive: np.ndarray) -> Criterion:
    """Reduce `criterion` to a threshold on the feature `feature_index`.

    The threshold is that feature's value where the decision boundary crosses the line between the two class means of
    `x` [N, D], whose labels are `is_positive` [N].
    """
    start, end = x[~is_positive].mean(0), x[is_positive].mean(0)
    slope = (end - start) @ criterion.weights
    fraction = np.clip(-(start @ criterion.weights + criterion.bias) / slope, 0, 1) if slope else 0.5
    threshold = start[feature_index] + fraction * (end - start)[feature_index]
    weights = np.zeros_like(criterion.weights)
    weights[feature_index] = 1.0 if criterion.weights[feature_index] >= 0 else -1.0
    return Criterion(weights, float(-weights[feature_index] * threshold), criterion.selected_features)


def label_by_reward(buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
    """Return the paper's labels [N]: whether each transition's reward is above the minimum over `indices` [N].

    If all rewards are equal and positive, as in CartPole, a terminal step counts as -1, as in the paper.
    """
    reward = buffer.reward[indices]
    if reward.min() == reward.max() > 0:
        reward = np.where(buffer.step_discount[indices] == 0, -1, reward)
    return reward > reward.min()


def gather_features(buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
    """Return x = (obs, action, next_obs), [N, D], for `indices` [N]. The discount would leak the label."""
    vectors, actions = buffer.observations["vector"].cpu().numpy(), buffer.action.cpu().numpy()
    return np.concatenate([vectors[indices], actions[indices, None], vectors[buffer.next_index[indices]]], 1)


def get_feature_name(index: int, feature_count: int) -> str:
    """Return the name of column `index` of the `feature_count` columns of `gather_features`."""
    obs_size = feature_count // 2
    if index == obs_size:
        return "action"
    return f"obs_{index}" if index < obs_size else f"next_obs_{index - obs_size - 1}"


class BaseAdmissionFilter(ABC):
    """Admits the transitions that meet a criterion or end an episode, and others with `admission_probability`."""

    def __init__(self, admission_probability: float) -> None:
        self.admission_probability = admission_probability
        self.counts = {"seen": 0, "admitted": 0, "seconds": 0.0}

    @abstractmethod
    def apply_criterion(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        """Return whether each new transition at `indices` [N] meets the criterion."""

    def admit_transitions(self, buffer: ReplayBuffer, indices: np.ndarray, is_done: np.ndarray) -> np.ndarray:
        """Return a bool mask over `indices` [N]. `is_done` [N] marks the transitions that end an episode."""
        start_time = time.perf_counter()
        admitted = self.apply_criterion(buffer, indices) | is_done
        admitted |= buffer.rng.random(len(indices)) < self.admission_probability
        self.counts["seen"] += len(indices)
        self.counts["admitted"] += int(admitted.sum())
        self.counts["seconds"] += time.perf_counter() - start_time
        return admitted

    def compute_metrics(self) -> dict[str, float]:
        """Return the fraction of transitions admitted, and the seconds spent filtering."""
        counts = self.counts
        return {"admission_rate": counts["admitted"] / max(1, counts["seen"]), "seconds": counts["seconds"]}

    def state_dict(self) -> dict[str, Any]:
        return {"counts": dict(self.counts)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.counts = dict(state_dict["counts"])


class RandomAdmissionFilter(BaseAdmissionFilter):
    """The control for SVM-RFE, which admits transitions regardless of their content."""

    def apply_criterion(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        return np.full(len(indices), self.counts["seen"] == 0)  # like SVM-RFE, it admits the first transitions


class SvmRfeAdmissionFilter(BaseAdmissionFilter):
    """Filters by a periodically refitted SVM. While there is no criterion, every transition is admitted.

    Args:
        compute_labels: Labels the transitions in the window.
        use_single_feature: Whether to threshold one random selected feature, as the paper does, instead of all.
        xi: The probability of admitting a transition that fails the criterion.
        window_size: The number of recent transitions that the SVM is fitted to.
        refit_interval: Transitions between fits.
        feature_count: The number of features that RFE selects.
    """

    def __init__(
        self,
        compute_labels: LabelFunction,
        use_single_feature: bool,
        xi: float,
        window_size: int,
        refit_interval: int,
        feature_count: int,
    ) -> None:
        super().__init__(xi)
        self.compute_labels, self.use_single_feature = compute_labels, use_single_feature
        self.refit_interval, self.feature_count = refit_interval, feature_count
        self.window: deque[int] = deque(maxlen=window_size)
        self.criterion: Criterion | None = None
        self.counts |= {"fits": 0, "skipped_fits": 0}
        self.selection_counts: dict[str, int] = {}

    def apply_criterion(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        self.window.extend(indices.tolist())
        seen_count = self.counts["seen"]
        if (seen_count + len(indices)) // self.refit_interval > seen_count // self.refit_interval:
            self._refit_criterion(buffer)
        if self.criterion is None:
            return np.ones(len(indices), bool)
        return gather_features(buffer, indices) @ self.criterion.weights + self.criterion.bias > 0

    def compute_metrics(self) -> dict[str, float]:
        """Also return the number of fits, and how often RFE selected each feature."""
        selections = {f"survived/{name}": count for name, count in self.selection_counts.items()}
        return super().compute_metrics() | {name: self.counts[name] for name in ("fits", "skipped_fits")} | selections

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "window": list(self.window),
            "criterion": self.criterion and (torch.from_numpy(self.criterion.weights), *self.criterion[1:]),
            "selection_counts": dict(self.selection_counts),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.window = deque(state_dict["window"], self.window.maxlen)
        criterion = state_dict["criterion"]
        self.criterion = criterion and Criterion(criterion[0].numpy().copy(), *criterion[1:])
        self.selection_counts = dict(state_dict["selection_counts"])

    def _refit_criterion(self, buffer: ReplayBuffer) -> None:
        indices = np.array(self.window)
        is_positive = self.compute_labels(buffer, indices)
        if is_positive.all() or not is_positive.any():
            self.criterion = None
            self.counts["skipped_fits"] += 1
            return
        x = gather_features(buffer, indices)
        self.criterion = fit_svm_rfe(x, is_positive, self.feature_count)
        if self.use_single_feature:
            feature_index = buffer.rng.choice(self.criterion.selected_features)
            self.criterion = restrict_to_feature(self.criterion, feature_index, x, is_positive)
        self.counts["fits"] += 1
        for name in (get_feature_name(index, x.shape[1]) for index in self.criterion.selected_features):
            self.selection_counts[name] = self.selection_counts.get(name, 0) + 1
