import re
from statistics import mean

import pytest

from lightning_rl.config import list_algos
from lightning_rl.envs.dmcgb2_protocol import CAMERA_MODES
from lightning_rl.envs.registry import check_mode
from lightning_rl.reports import published

TASKS = ("walker_walk", "walker_stand", "cartpole_swingup", "ball_in_cup_catch", "finger_spin", "cheetah_run")


def test_published_scores_use_valid_algos_and_modes():
    algos = list_algos()
    for source in published.load_sources():
        for (_, mode, env, algo), score in source.scores.items():
            check_mode(env, mode)
            assert algo in algos and re.fullmatch(r"\d+( ± \d+)?", score)


@pytest.mark.parametrize(
    ("mode", "expected_returns"),
    [
        ("color_hard", [825, 963, 837, 961, 977, 299]),
        ("video_easy", [929, 978, 861, 973, 983, 463]),
        ("video_hard", [883, 955, 769, 944, 910, 435]),
    ],
)
def test_best_returns_include_comparable_methods_only(mode, expected_returns):
    best_returns = published.compute_best_returns("dmcgb")
    assert [best_returns[mode, env] for env in TASKS] == expected_returns


def test_dmcgb2_returns_have_published_means():
    returns = published.compute_best_returns("dmcgb2")
    for mode, env in returns:
        check_mode(env, mode)
    geometric_returns = [value for (mode, _), value in returns.items() if mode in CAMERA_MODES]
    assert (len(returns), round(mean(returns.values())), round(mean(geometric_returns))) == (72, 674, 690)
