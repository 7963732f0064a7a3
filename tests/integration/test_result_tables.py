import pytest

from docs.result_tables import update_tables

CSV_TEXT = """\
algo,env,seed,mode,source,return,success,train_seconds,setting/frames
issa,walker_walk,1,train,,100,0.5,60,200000
issa,walker_walk,1,video_hard,a,10,,60,200000
issa,walker_walk,2,train,,200,0.7,180,200000
issa,walker_walk,2,video_hard,a,20,,180,200000
issa,walker_walk,3,train,,300,0.9,300,200000
issa,finger_spin,1,train,,600,,120,100000
issa,finger_spin,1,video_hard,a,45,,120,100000
"""


@pytest.fixture
def make_table(tmp_path):
    def make_table(options, csv_text=CSV_TEXT):
        (tmp_path / "runs.csv").write_text(csv_text)
        marker = f"Before\n<!-- table\ndata: runs.csv\n{options}\n-->\n"
        page = update_tables(f"{marker}| outdated |\n<!-- end -->\nAfter", tmp_path)
        assert update_tables(page, tmp_path) == page
        return page.removeprefix(marker).removesuffix("<!-- end -->\nAfter").strip().splitlines()

    return make_table


def test_cells_are_means_and_sample_standard_deviations_over_seeds(make_table):
    options = "group: {Task: env}\ncolumns: [Seeds, Frames, Minutes, train, video_hard, color_hard]\nmean: true"
    assert make_table("where: {env: [finger_spin, walker_walk]}\n" + options) == [
        "| Task | Seeds | Frames | Minutes | `train` | `video_hard` | `color_hard` |",
        "|---|---|---|---|---|---|---|",
        "| `finger_spin` | 1 | 100k | 2 | 600 | 45 |  |",
        "| `walker_walk` | 3 | 200k | 3 | 200 ± 100 | 15 ± 7 (n=2) |  |",
        "| Mean |  | 150k | 2 | 400 | 30 |  |",
    ]


def test_success_is_a_percentage_and_labels_replace_values(make_table):
    options = "group: {Task: env}\ncolumns: [train]\nvalue: success\nlabels: {walker_walk: Walking}"
    assert make_table(options)[2:] == ["| Walking | 70% ± 20% |", "| `finger_spin` |  |"]


def test_published_columns_read_the_score_of_the_task_and_mode(make_table):
    columns = "[{title: Best, published: dmcgb}, {title: SVEA, published: ISSA paper, where: {algo: svea}}]"
    table = make_table(f"where: {{mode: video_hard}}\ngroup: {{Task: env}}\ncolumns: {columns}")
    assert table[2:] == ["| `walker_walk` | 883 | 819 |", "| `finger_spin` | 910 | 803 |"]


def test_difference_has_a_sign_and_is_empty_without_both_values(make_table):
    columns = "[{title: A, minus: {published: dmcgb}}, {title: B, minus: {published: dmcgb, where: {mode: train}}}]"
    table = make_table(
        f"where: {{mode: video_hard}}\ngroup: {{Task: env}}\ncolumns: {columns}", CSV_TEXT.replace("45", "911")
    )
    assert table[2:] == ["| `walker_walk` | -868 |  |", "| `finger_spin` | +1 |  |"]


def test_best_published_returns_name_their_methods_and_are_compared_with_our_means(make_table):
    options = "where: {mode: video_hard}\nfunction: docs.published_tables:format_best_returns\nbenchmark: dmcgb"
    assert make_table(options, CSV_TEXT.replace("45", "910.2"))[2:] == [
        "| `walker_walk` | 883: EAGLE |",
        "| `finger_spin` | 910: SMG |",
        "| Mean | 896 |",
        "",
        "**Our mean is ahead in 0 of these 2, level in 1 and behind in 1.**",
    ]


def test_empty_selection_is_reported_as_not_measured(make_table):
    assert make_table("where: {algo: dil}\ngroup: {Task: env}") == ["Not measured."]


def test_cell_that_would_pool_tasks_raises(make_table):
    with pytest.raises(ValueError, match="several values for one seed"):
        make_table("group: {Method: algo}\ncolumns: [train]")


def test_cell_that_would_pool_sources_raises(make_table):
    with pytest.raises(ValueError, match=r"several sources: \['a', 'b'\]"):
        make_table("group: {Task: env}\ncolumns: [video_hard]", CSV_TEXT.replace("a,20", "b,20"))
