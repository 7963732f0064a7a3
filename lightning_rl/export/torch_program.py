"""The `torch.export` format (`.pt2`)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_rl.export.deployed_policy import DeployedPolicy, ModelInput


def trace_program(policy: DeployedPolicy) -> torch.export.ExportedProgram:
    """Trace `policy` with a dynamic batch dimension."""
    example_input = policy.make_model_input(policy.make_example_inputs())
    return torch.export.export(
        policy, (example_input,), dynamic_shapes=make_dynamic_shapes(policy, torch.export.Dim.DYNAMIC)
    )


def make_dynamic_shapes(policy: DeployedPolicy, batch_dimension: Any) -> tuple[Any]:
    """Return the `dynamic_shapes` argument that assigns `batch_dimension` to dimension 0 of each input of `policy`."""
    shapes: dict[str, Any] = {spec.name: {0: batch_dimension} for spec in policy.inputs}
    return (policy.make_model_input(shapes),)


def save_program(policy: DeployedPolicy, path: Path) -> None:
    """Write `policy` to `path` as a program that `torch.export.load` opens."""
    torch.export.save(trace_program(policy), path)


def load_program(path: Path) -> Callable[[ModelInput], Tensor]:
    """Return a function from a batch of observations to actions that runs the program at `path`."""
    return torch.export.load(path).module()
