"""The manual's table of benchmark results, and the exit statuses of the benchmarks."""

import importlib
from pathlib import Path
from unittest.mock import MagicMock

import pandas as pd
import pytest
from helpers import make_debug_config

from lightning_rl.config import resolve_config


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.fixture
def table_module(import_benchmark):
    return import_benchmark("table")


def test_speed_page_matches_its_csv_file(table_module):
    assert table_module.PAGE_PATH.read_text("utf-8") == table_module.format_page()


@pytest.mark.parametrize(
    ("target", "is_missed"), [("", False), ("2", False), ("2.5", True), ("under 3", False), ("under 1.1", True)]
)
def test_missed_target_is_marked(target, is_missed, table_module):
    row = {"workload": "a", "baseline": "b", "unit": "s", "value": 1, "baseline_value": 2, "ratio": 2, "hardware": "c"}
    assert ("missed" in table_module.format_markdown(pd.DataFrame([row | {"target": target}]))) == is_missed


def test_tiny_size_cannot_be_published(import_benchmark, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["benchmarks", "--size", "tiny", "--publish"])
    with pytest.raises(SystemExit, match="2"):
        import_benchmark("__main__").parse_arguments()
    assert "--publish requires --size full or quick" in capsys.readouterr().err


def test_teacher_benchmark_has_the_budget_and_noise_schedule_of_issa(import_benchmark):
    issa = resolve_config({"algo": "issa", "env": "finger_spin"})
    config = resolve_config(import_benchmark("teachers").make_settings("finger_spin", 150_000))
    assert config.run.frames * config.method.teacher_fraction == 150_000
    assert config.method.compute_stddev(0.5) == pytest.approx(issa.method.compute_stddev(0.25))


def test_teacher_benchmark_stops_before_distillation(import_benchmark):
    settings = make_debug_config("issa_plus", frames=160, teacher_fraction=0.5, finetune_fraction=0, action_repeat=1)
    assert import_benchmark("teachers").measure_teacher(**settings)["frames"] == 80


def test_concurrency_check_exits_with_status_1_if_a_run_fails(import_benchmark, monkeypatch):
    reliability = import_benchmark("reliability")
    monkeypatch.setattr(reliability, "COMMAND", ["false"])
    monkeypatch.setattr("lightning_rl.tracking.mlflow_client.connect_client", MagicMock())
    with pytest.raises(SystemExit, match="1"):
        reliability.check_concurrency(1)
