"""The MLflow tags that hold every finished result of a run. Its metrics show only the latest one.

`result/<number>/<mode>` is a score, and `result/<number>` describes the policy. Each value is a JSON object.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lightning_rl.storage.records import RunRecord
from lightning_rl.storage.results import StoredResult

RESUMED_TAG_PREFIX = "resumed/"
OVERLAY_TAG = "overlay"  # describes the overlay images with which training started
INITIAL_WEIGHTS_TAG = "initial_weights"  # identifies the weights that `init_checkpoint` named
_MAX_TEXT_LENGTH = 2000  # a tag that the logger truncates would not be valid JSON


@dataclass(frozen=True)
class TrackedResult:
    """A result parsed from MLflow tags.

    Attributes:
        frames: The frames collected, which is the step of the result's metrics.
        budget_frames: The `frames` setting.
        train_seconds: The training time.
        resumed_settings: The history of each setting of `Scope.RESUME_TAGGED`, or of `OVERLAY_TAG`, that changed.
        scores: The numbers and provenance strings of each mode.
    """

    frames: int
    budget_frames: int
    train_seconds: float
    resumed_settings: dict[str, str]
    scores: dict[str, dict[str, Any]]


def append_resumed_value(record: RunRecord, name: str, initial_value: object, value: object) -> RunRecord:
    """Record that training continues with another value, which reports must not pool with other runs.

    Args:
        record: The run's record.
        name: The setting, whose history is the tag `resumed/<name>`, such as `float32 then bf16`.
        initial_value: The value with which the run has trained so far, if it has no such tag.
        value: The value with which training continues.

    Returns:
        `record`, with `value` appended to the history unless that is its last entry.
    """
    tag = RESUMED_TAG_PREFIX + name
    history = record.tags.get(tag, str(initial_value))
    if f" then {history}".endswith(f" then {value}"):
        return record
    return replace(record, tags=record.tags | {tag: f"{history} then {value}"})


def make_result_tags(stored: StoredResult) -> dict[str, str]:
    """Return the tags of `stored`. The one that `parse_result_tags` searches for is last."""
    result, prefix = stored.result, f"result/{stored.number}"
    tags = {
        f"{prefix}/{mode}": {
            name: value[:_MAX_TEXT_LENGTH] if isinstance(value, str) else value
            for name, value in score.items()
            if not isinstance(value, list)
        }
        for mode, score in result.scores.items()
    }
    tags[prefix] = {
        "frames": result.frames,
        "budget_frames": stored.budget_frames,
        "train_seconds": result.train_seconds,
        "resumed_settings": select_by_prefix(stored.record.tags, RESUMED_TAG_PREFIX),
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in tags.items()}


def parse_result_tags(tags: Mapping[str, str]) -> list[TrackedResult]:
    """Return the results in the tags of one run, oldest first."""
    numbers = sorted(int(match[1]) for key in tags if (match := re.fullmatch(r"result/(\d+)", key)))
    return [
        TrackedResult(
            **json.loads(tags[f"result/{number}"]),
            scores={mode: json.loads(text) for mode, text in select_by_prefix(tags, f"result/{number}/").items()},
        )
        for number in numbers
    ]


def select_by_prefix(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the items whose key starts with `prefix`, sorted and with the prefix removed."""
    return {key.removeprefix(prefix): values[key] for key in sorted(values) if key.startswith(prefix)}
