"""The workloads of the groups that `--size` applies to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from benchmarks.gates import RETURN_THRESHOLDS, SEEDS


class Workload(NamedTuple):
    """The workload of each group.

    Attributes:
        dqn_steps: The environment steps of `dqn`, for each task. CartPole's must be a multiple of 256.
        sac_steps: The environment steps of `sac`.
        episode_count: The episodes of `evaluation`.
        baseline_episode_count: The episodes that its baseline runs. Their duration is scaled to `episode_count`.
        return_thresholds: The tasks of `solving`, and the validation return at which each run stops.
        seeds: The seeds of `solving`.
        issa_plus_overrides: The settings of `issa_plus` that differ from the defaults.
    """

    dqn_steps: Mapping[str, int]
    sac_steps: int
    episode_count: int
    baseline_episode_count: int
    return_thresholds: Mapping[str, float]
    seeds: Sequence[int]
    issa_plus_overrides: Mapping[str, Any]


_CARTPOLE = "CartPole-v1"
_CARTPOLE_THRESHOLD = {_CARTPOLE: RETURN_THRESHOLDS[_CARTPOLE]}
WORKLOADS_BY_SIZE = {
    # CartPole's full budget, and the start of Acrobot's.
    "full": Workload({_CARTPOLE: 50_176, "Acrobot-v1": 12_000}, 5000, 30, 30, RETURN_THRESHOLDS, SEEDS, {}),
    "quick": Workload({_CARTPOLE: 8192, "Acrobot-v1": 1600}, 700, 30, 1, _CARTPOLE_THRESHOLD, [1], {}),
    # Only checks that the benchmarks run.
    "tiny": Workload({_CARTPOLE: 1024, "Acrobot-v1": 160}, 110, 2, 1, {_CARTPOLE: 0}, [1], {"preset": "debug"}),
}
