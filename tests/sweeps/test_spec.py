import re
from pathlib import Path

import pytest

from lightning_rl import UsageError
from lightning_rl.storage.run_directory import list_run_directories
from lightning_rl.storage.sweep_manifest import read_entries
from lightning_rl.sweeps.spec import list_builtin_studies, read_study

MANUAL = (Path(__file__).parents[2] / "docs/studies.md").read_text()


@pytest.fixture(autouse=True)
def use_empty_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_manual_example_expands_to_unique_runs_sorted_by_seed(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    study = read_study(str(path), ["seed=[2,1,2]", "slurm.minutes=5"])
    assert (study.name, study.slurm.partition, study.slurm.minutes) == ("replay", "gpu", 5)
    assert [run.config.run.seed for run in study.runs] == [1] * 6 + [2] * 6
    assert len({run.key for run in study.runs}) == len({run.label for run in study.runs}) == 12
    assert study.runs[5].label == "svm_rfe gate=td Acrobot-v1 seed=1"
    assert study.runs[5].config.method.gate == "td"


def test_study_file_supports_merge_keys_and_requires_utf8(tmp_path):
    path = tmp_path / "study.yaml"
    text = (
        "version: 1.0\nvalidation_modes: null\nvariants:\n- &a {algo: dqn, hidden_dim: 8}\n- {<<: *a, algo: ddqn} # é"
    )
    path.write_text(text, encoding="utf-8")
    runs = read_study(str(path)).runs
    assert [(run.config.run.algo, run.config.method.hidden_dim) for run in runs] == [("dqn", 8), ("ddqn", 8)]
    path.write_text(text, encoding="cp1252")
    with pytest.raises(UsageError, match="UTF-8"):
        read_study(str(path))


def test_list_setting_varies_only_with_list_of_lists():
    overrides = ["algo=sac", "env=drawer_open"]
    (run,) = read_study(None, [*overrides, "modes=[train,wood]"]).runs
    first, second = read_study(None, [*overrides, "modes=[[train],[wood,black]]"]).runs
    assert (run.config.run.modes, second.config.run.modes) == (("train", "wood"), ("wood", "black"))
    assert first.key != second.key


@pytest.mark.parametrize("name", ["policy_keys", "privileged_keys"])
@pytest.mark.parametrize(("value", "expected"), [("[a,b]", [("a", "b")]), ("[[a],[b]]", [("a",), ("b",)])])
def test_optional_list_setting_varies_only_with_list_of_lists(name, value, expected):
    assert [getattr(run.config.run, name) for run in read_study(None, ["algo=dqn", f"{name}={value}"]).runs] == expected


@pytest.mark.parametrize(
    ("content", "overrides", "expected"),
    [
        ("env_kwargs: {a: 1}\nvariants: [{env_kwargs: {b: 2}}]", ["env_kwargs={c: 3}"], [{"a": 1, "b": 2, "c": 3}]),
        ("env_kwargs.a: [1, 2]", ["env_kwargs={a: 5}"], [{"a": 5}]),
        ("env_kwargs: [{a: 1}, {a: 2}]", ["env_kwargs={b: 5}"], [{"a": 1, "b": 5}, {"a": 2, "b": 5}]),
    ],
)
def test_env_kwargs_of_file_variant_and_overrides_are_merged_in_order(tmp_path, content, overrides, expected):
    (tmp_path / "study.yaml").write_text(f"algo: dqn\n{content}")
    runs = read_study("study.yaml", overrides).runs
    assert [run.config.run.env_kwargs for run in runs] == expected
    assert len({run.label for run in runs}) == len(expected)


def test_builtin_study_sizes_match_manual():
    expected_sizes = {}
    for name, paper_size, laptop_size in re.findall(r"^\| `(\w+)` \|.*\| (\d+), (\d+) \|$", MANUAL, re.MULTILINE):
        expected_sizes |= {f"paper/{name}": int(paper_size), f"laptop/{name}": int(laptop_size)}
    expected_sizes |= {name: int(size) for name, size in re.findall(r"\| `(laptop/\w+)` \|.*\| (\d+) \|", MANUAL)}
    studies = [read_study(name) for name in list_builtin_studies()]
    assert expected_sizes and {study.name: len(study.runs) for study in studies} == expected_sizes


def test_label_omits_settings_determined_by_env():
    assert read_study("laptop/issa_plus").runs[0].label == "issa_plus walker_walk seed=1"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("algo: [dqn, ddqm]", "Did you mean 'ddqn'?"),
        ("algo: dqn\nseeds: [1, 2]", "Did you mean 'seed'?"),
        ("algo: dqn\nwidth: [8, 16]", "hidden_dim"),
        ("algo: dqn\nseed: [1, two]", "seed=two"),
        ("algo: dqn\nseed: 1, 2", "seed=[1, 2]"),
        ("algo: dqn\n<<: dqn", "for merging"),
        ("algo: dqn\nseed: []", "empty list"),
        ("algo: [dqn, sac]\nenv: CartPole-v1", "sac CartPole-v1 seed=1: "),
        ("algo: dqn\nframes: [5000, 10]", "before its first update"),
        ("algo: dqn\nname: [a, b]", "one name, got name=a and name=b"),
        ("algo: dqn\ninit_checkpoint: latest", "init_checkpoint=latest names another run"),
        ("teacher: latest@240\nalgo: issa_plus", "teacher=latest@240 names another run"),
        ("algo: dqn\ndevices: 2", "one device, got devices=2"),
        ("algo: dqn\nvariants: [dqn]", "variants must be"),
        ("algo: dqn\nslurm: {partiton: a}", "Did you mean 'partition'?"),
        ("algo: dqn\nslurm: {at_once: 2}", "array_parallelism"),
        ("algo: dqn\nversion: 2", "version 2"),
        (f"algo: dqn\nseed: {list(range(200))}\nhidden_dim: {list(range(1, 200))}", "more than 10,000 runs"),
        ("algo: [dqn", "not valid YAML"),
        ("", "no settings"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_study_is_rejected_before_any_run_starts(cli, workdir, content, expected_message):
    (workdir / "study.yaml").write_text(content)
    status, _, stderr = cli("sweep", "study.yaml")
    assert status == 2 and expected_message in stderr
    assert not list_run_directories() and not read_entries("study")
