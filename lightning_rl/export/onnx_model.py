"""The ONNX format (`.onnx`), which requires the optional `onnx` dependencies."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from lightning_rl.errors import UsageError
from lightning_rl.export.deployed_policy import DeployedPolicy, ModelInput
from lightning_rl.export.policy_inputs import OUTPUT_NAME
from lightning_rl.export.torch_program import make_dynamic_shapes, trace_program
from lightning_rl.spaces import OBSERVATION_NAME

REQUIRED_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def check_onnx_packages() -> None:
    """Raise `UsageError` unless all of `REQUIRED_PACKAGES` are installed."""
    if not all(map(importlib.util.find_spec, REQUIRED_PACKAGES)):
        raise UsageError(f"ONNX export requires additional packages: pip install {' '.join(REQUIRED_PACKAGES)}")


def save_onnx_model(policy: DeployedPolicy, path: Path) -> None:
    """Write `policy` to `path` as a single ONNX file with a dynamic batch dimension."""
    torch.onnx.export(
        trace_program(policy),
        f=path,
        input_names=[spec.name for spec in policy.inputs],
        output_names=[OUTPUT_NAME],
        dynamic_shapes=make_dynamic_shapes(policy, "batch"),
        external_data=False,
        verbose=False,
    )


def load_onnx_model(path: Path) -> Callable[[ModelInput], Tensor]:
    """Return a function from a batch of observations to actions that runs the model at `path` in ONNX Runtime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run_model(obs: ModelInput) -> Tensor:
        tensors = {OBSERVATION_NAME: obs} if isinstance(obs, Tensor) else obs
        return torch.as_tensor(session.run(None, {name: tensor.numpy() for name, tensor in tensors.items()})[0])

    return run_model
