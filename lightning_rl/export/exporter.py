"""Export a policy in the format that the output path selects, verify it, and write its metadata."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_rl.errors import UsageError
from lightning_rl.export.onnx_model import check_onnx_packages, load_onnx_model, save_onnx_model
from lightning_rl.export.torch_program import load_program, save_program
from lightning_rl.export.trained_policy import TrainedPolicy
from lightning_rl.export.verification import collect_test_observations, verify_actions
from lightning_rl.spaces import Spaces
from lightning_rl.storage.serialization import FORMAT_NAME, write_atomically

METADATA_FILE_NAME = "policy.json"
METADATA_VERSION = 1  # the schema of policy.json, which is versioned independently of checkpoints
FORMATS = {".pt2": (save_program, load_program), ".onnx": (save_onnx_model, load_onnx_model)}


def export_policy(
    trained_policy: TrainedPolicy, output_path: Path, overrides: Mapping[str, Any] | None = None
) -> float:
    """Write a policy to a file, and `policy.json` to the same directory. Nothing is written if verification fails.

    Args:
        trained_policy: The policy to export.
        output_path: The output file. Its suffix, `.pt2` or `.onnx`, selects the format.
        overrides: New values of `env`, `env_kwargs` and `wrappers` for the environment of the verification.

    Returns:
        The maximum absolute difference between the exported and the trained policy's actions.
    """
    suffix = output_path.suffix.lower()
    if suffix not in FORMATS or output_path.is_dir():
        raise UsageError(f"Cannot export to {output_path}: the output must be a file with the suffix .pt2 or .onnx.")
    if suffix == ".onnx":
        check_onnx_packages()
    save_model, load_model = FORMATS[suffix]
    with _create_temporary_directory(output_path.parent) as temporary_directory:
        observations = collect_test_observations(trained_policy, overrides)
        temporary_path = Path(temporary_directory) / f"policy{suffix}"
        save_model(trained_policy.deployed.copy_for_export(), temporary_path)
        max_error = verify_actions(trained_policy.deployed, load_model(temporary_path), observations)
        temporary_path.replace(output_path)
    content = json.dumps(_make_metadata(trained_policy, max_error), indent=1).encode()
    write_atomically(output_path.with_name(METADATA_FILE_NAME), lambda file: file.write(content))
    return max_error


def _create_temporary_directory(parent: Path) -> tempfile.TemporaryDirectory:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=parent)
    except OSError as error:
        raise UsageError(f"Cannot write to the directory {parent}: {error.strerror}.") from error


def _describe_action(spaces: Spaces) -> dict[str, Any]:
    if not spaces.action_low:
        return {"choices": spaces.action_size, "first": spaces.action_start}
    description: dict[str, Any] = {"low": spaces.action_low, "high": spaces.action_high}
    if spaces.action_shape not in (None, (len(spaces.action_low),)):
        description["shape"] = spaces.action_shape
    if spaces.has_integer_actions:
        description["dtype"] = spaces.action_dtype
    return description


def _make_metadata(trained_policy: TrainedPolicy, max_error: float) -> dict[str, Any]:
    run, deployed, summary = trained_policy.config.run, trained_policy.deployed, trained_policy.checkpoint.summary
    spaces, image_size = deployed.spaces, None
    if spaces.images:
        height, width = spaces.image_shape
        image_size = height if height == width else [height, width]
    inputs = {spec.name: {"shape": spec.shape, "dtype": spec.dtype} for spec in deployed.inputs}
    return {
        "run": summary.run,
        "algo": run.algo,
        "env": run.env,
        "frames": summary.frames,
        "action_repeat": run.action_repeat,
        "frame_stack": spaces.frame_stack,
        "image_size": image_size,
        **(inputs if len(inputs) == 1 else {"inputs": inputs}),  # a single input is named "observation"
        "action": _describe_action(spaces),
        "largest_error": max_error,
        "format": FORMAT_NAME,
        "version": METADATA_VERSION,
    }
