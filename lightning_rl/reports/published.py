"""Scores from other publications, read from `published.yaml`. No ranking or statistic of a study includes them."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

BENCHMARK_TITLES = {"dmcgb": "DMControl-GB", "dmcgb2": "DMC-GB2"}  # by the key in `published.yaml`


@dataclass(frozen=True)
class PublishedSource:
    """A published table of methods that this package implements.

    Attributes:
        name: The publication.
        note: Its protocol and caveats.
        scores: Each score as printed, by (metric, mode, env, algo).
    """

    name: str
    note: str
    scores: dict[tuple[str, str, str, str], str]


@dataclass(frozen=True)
class BenchmarkEntry:
    """One method's published returns on a benchmark.

    Attributes:
        name: The method.
        extra_information: What it uses in training besides images, actions and rewards.
        note: The source of the returns, and their caveats.
        is_comparable: Whether it was evaluated on the benchmark's own clips and colors.
        returns: Each mean return, by (mode, env).
    """

    name: str
    extra_information: str
    note: str
    is_comparable: bool
    returns: dict[tuple[str, str], int]


def load_sources() -> list[PublishedSource]:
    """Return the published tables of the methods that this package implements."""
    return [
        PublishedSource(
            source["name"],
            source["note"],
            {
                (metric, mode, env, algo): str(score)
                for metric in source["metrics"]
                for mode, rows in source["scores"].items()
                for env, row in rows.items()
                for algo, score in zip(source["algos"], row, strict=True)
            },
        )
        for source in _read_published_file()["sources"]
    ]


def load_benchmark_entries(benchmark_name: str) -> list[BenchmarkEntry]:
    """Return the methods with the highest published returns on `benchmark_name`, a key of `BENCHMARK_TITLES`."""
    benchmark = _read_published_file()[benchmark_name]
    return [
        BenchmarkEntry(
            entry["name"],
            entry["extra_information"],
            entry["note"],
            entry["comparable"],
            {
                (mode, env): value
                for mode, row in entry["returns"].items()
                for env, value in zip(benchmark["envs"], row, strict=True)
                if value is not None
            },
        )
        for entry in benchmark["methods"]
    ]


def get_benchmark_note(benchmark_name: str) -> str:
    """Return the caveats of `compute_best_returns` for `benchmark_name`."""
    return _read_published_file()[benchmark_name]["note"]


def compute_best_returns(benchmark_name: str) -> dict[tuple[str, str], int]:
    """Return the maximum over the comparable entries of `benchmark_name`, by (mode, env)."""
    best_returns: dict[tuple[str, str], int] = {}
    for entry in load_benchmark_entries(benchmark_name):
        if entry.is_comparable:
            best_returns |= {key: max(value, best_returns.get(key, value)) for key, value in entry.returns.items()}
    return best_returns


@functools.cache
def _read_published_file() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
