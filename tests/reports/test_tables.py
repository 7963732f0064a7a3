import pytest
from report_helpers import get_cell_texts, log_run

from lightning_rl.reports import tables
from lightning_rl.reports.loading import read_results
from lightning_rl.reports.normalization import compute_interquartile_means

pytestmark = pytest.mark.usefixtures("workdir")


def test_ranking_and_statistics_exclude_published_scores():
    for algo, returns in {"issa": (10, 30, 50), "sac": (40, 40, 40), "dil": (1, 2)}.items():
        for seed, value in enumerate(returns):
            log_run(seed, {"color_hard": value}, algo, "walker_walk")
    results = read_results("study")
    (table,) = tables.make_score_tables(results)
    assert table.header == ["Task", "Mode", "dil", "issa", "sac"]
    measured_row, published_row = get_cell_texts(table)
    assert measured_row == ["walker_walk", "color_hard", "1.50 ± 0.71 (2)", "30.0 ± 20.0 (3)", "40.0 ± 0.0 (3)"]
    assert [cell.style for cell in table.rows[0][2:]] == ["plain", "second", "best"]
    assert "Budgets: walker_walk: 100 frames, last policy." in table.notes
    assert published_row == ["", "published: ISSA paper", "", "837 ± 105", "173 ± 23"]
    assert {cell.style for cell in table.rows[1]} == {"published"}
    assert compute_interquartile_means(results)["color_hard"]["issa"].value == pytest.approx(0.03)
    probabilities = {row[1]: row[2:] for row in get_cell_texts(tables.make_improvement_table(results))}
    assert probabilities["issa"][2].startswith("0.33") and probabilities["sac"][1].startswith("0.67")
    assert results.excluded_runs == [("dil walker_walk seed=2", "missing", "Other methods or tasks have this seed.")]


@pytest.mark.parametrize(
    ("difference", "budget"),
    [
        ({"frames": 2000}, "2,000 frames, last policy"),
        ({"policy_selection": "best"}, "100 frames, best policy"),
        ({"init_checkpoint": "3f2a"}, "100 frames, last policy, init_checkpoint=3f2a"),
        ({"teacher": "3f2a@50"}, "100 frames, last policy, teacher=3f2a@50"),
    ],
)
def test_methods_with_unequal_budgets_are_not_ranked(difference, budget):
    for algo, value, settings in (("a", 1, {}), ("b", 2, {"teacher": "scripted"}), ("c", 3, difference)):
        log_run(1, {"train": {"return": value, "return_std": 1}}, algo, **settings)
    results = read_results("study")
    (table,) = tables.make_score_tables(results)
    assert get_cell_texts(table)[1] == ["CartPole-v1", "budget", *["100 frames, last policy"] * 2, budget]
    assert {cell.style for cell in table.rows[0]} == {"plain"}
    probabilities = get_cell_texts(tables.make_improvement_table(results))
    assert probabilities == [["train", "a", "", "0.00", "n/a"], ["train", "b", "1.00", "", "n/a"]]


def test_titles_separate_metric_from_suffix():
    log_run(1, {"train": {"return_last": 1, "success_loose_unadapted": 1, "true_return": 1}})
    assert [table.title for table in tables.make_score_tables(read_results("study"))] == [
        "Final return of the last policy",
        "Final success (loose) without adaptation, in %",
        "Final true return",
    ]


def test_success_table_is_in_percent_and_sorted_by_task():
    for env in ("drawer_open", "drawer_close"):
        log_run(1, {mode: {"return": 5, "success": 0.25} for mode in ("wood", "train")}, "pad", env)
    _, success_table = tables.make_score_tables(read_results("study"))
    assert get_cell_texts(success_table)[:4] == [
        ["drawer_close", "train", "25.0 (1)"],
        ["", "published: ISSA paper", "95 ± 3"],
        ["drawer_close", "wood", "25.0 (1)"],
        ["", "published: ISSA paper", "12 ± 2"],
    ]


def test_benchmark_table_lists_extra_information_and_omits_measured_scores():
    for env in ("walker_walk", "ball_in_cup_catch"):
        log_run(1, {"train": 999, "video_hard": 999}, "issa_plus", env)
    table = tables.make_benchmark_table(read_results("study"))
    assert table.header == ["Mode", "Method", "Extra information", "ball_in_cup_catch", "walker_walk"]
    assert get_cell_texts(table) == [
        ["video_hard", "EAGLE", "state teacher, learned mask", "944", "883"],
        ["video_hard", "SMG", "none", "n/a", "814"],
        ["video_hard", "MaDi", "none", "610", "858"],
        ["video_hard", "SimGRL", "none", "902", "773"],
        ["video_hard", "ACO-MoE (not comparable)", "simulator masks", "n/a", "920"],
        ["video_hard", "Best of each cell", "varies", "944", "883"],
    ]
    assert {cell.style for row in table.rows for cell in row} == {"published"}


def test_dmcgb2_table_requires_one_of_its_own_modes():
    log_run(1, {"color_hard": 999}, "issa_plus", "walker_walk")
    assert not tables.make_benchmark_table(read_results("study"), "dmcgb2").rows
    log_run(2, {"screen_video_hard": 999}, "issa_plus", "walker_walk")
    table = tables.make_benchmark_table(read_results("study"), "dmcgb2")
    assert get_cell_texts(table) == [
        ["color_hard", "SADA", "none", "825"],
        ["screen_video_hard", "SADA", "none", "270"],
    ]


def test_benchmark_table_is_empty_without_benchmark_modes():
    log_run(1, 1, "issa", "walker_walk")
    assert not tables.make_benchmark_table(read_results("study")).rows


def test_each_clip_source_has_separate_row():
    for seed, source in ((1, "a"), (2, "a"), (1, "b")):
        log_run(seed, {"train": 1, "video_hard": 20}, "dil", "walker_walk", tags={"score/video_hard/source": source})
    (table,) = tables.make_score_tables(read_results("study"))
    assert [row[1:] for row in get_cell_texts(table)] == [
        ["train", "1.00 ± 0.00 (2)"],
        ["video_hard (a)", "20.0 ± 0.0 (2)"],
        ["video_hard (b)", "20.0 (1)"],
    ]


def test_method_with_missing_task_has_no_interquartile_mean():
    for algo, env, value in (("a", "X", 0), ("b", "X", 10), ("b", "Y", -7)):
        log_run(1, value, algo, env)
    assert list(compute_interquartile_means(read_results("study"))["train"]) == ["b"]


def test_improvement_table_compares_top_methods_only(monkeypatch):
    monkeypatch.setattr(tables, "MAX_COMPARED_METHODS", 2)
    for algo, value in {"a": 5, "b": 1, "c": 9}.items():
        log_run(1, value, algo)
    table = tables.make_improvement_table(read_results("study"))
    assert get_cell_texts(table) == [["train", "a", "", "0.00"], ["train", "c", "1.00", ""]]
    assert "Only the 2 methods" in table.notes[-1]
