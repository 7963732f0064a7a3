"""Action repeat and episode limits."""

import numpy as np
import pytest

from lightning_rl.envs import EnvConfig, Episode, make_action_repeat_env
from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.spaces import StepResult


def test_step_sums_rewards_and_stops_repeating_at_episode_end():
    env = make_action_repeat_env(EnvConfig("toy_envs:Counter-v0", action_repeat=2))
    env.reset(0)
    results = [env.step(np.array(0)) for _ in range(2)]
    assert results == [StepResult(2.0, False, False), StepResult(1.0, False, True)]
    assert [result.done for result in results] == [False, True]
    assert env.episode.total_reward == 3
    assert env.episode.success_flags == {"success": 1}  # reported at frame 2 only


def test_unbounded_action_space_is_rejected():
    with pytest.raises(UsageError, match="finite bounds"):
        make_action_repeat_env(EnvConfig("lqr_lqr_2_1"))


@pytest.mark.parametrize(
    ("infos", "expected"),
    [
        ([{"is_success": np.float32(0)}, {"is_success": np.float32(1)}], {"success": 1}),
        ([{"is_success": True}, {"is_success": False}], {"success": 0}),  # the final state counts
        ([{"success": np.array([True])}, {"success": False}], {"success": 1}),  # any frame counts
        ([{"success": None}, {"success": True}, {"success": None}], {"success": 1}),
        ([{"success": None, "is_success": None, "episode": 3}], {}),
        ([{"success": False, "is_success": True}], {"success": 0}),
    ],
)
def test_record_info_reads_success(infos, expected):
    episode = Episode(seed=0)
    for info in infos:
        episode.record_info(info)
    assert (episode.success_flags, episode.true_return) == (expected, None)


def test_record_info_rejects_non_scalar_success():
    with pytest.raises(TrainingError, match=r"info\['success'\] must be one number"):
        Episode(seed=0).record_info({"success": np.ones(2)})
