"""The MLflow model format."""

import os
from importlib import metadata
from inspect import Parameter, Signature
from pathlib import Path

from torch import Tensor, nn

from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.spaces import OBSERVATION_NAME


class _PositionalInputs(nn.Module):
    """MLflow traces a model with one positional argument for each input."""

    def __init__(self, policy: DeployedPolicy) -> None:
        super().__init__()
        self.policy = policy
        names = [spec.name for spec in policy.inputs]

        def forward(*tensors: Tensor) -> Tensor:
            return policy(policy.make_model_input(dict(zip(names, tensors, strict=True))))

        # torch.export assigns one dynamic shape to each parameter, and would count `*tensors` as one.
        parameters = [Parameter(f"input_{index}", Parameter.POSITIONAL_OR_KEYWORD) for index in range(len(names))]
        vars(forward)["__signature__"] = Signature(parameters)
        self.forward = forward


def save_mlflow_model(deployed: DeployedPolicy, directory: Path) -> None:
    """Write a model that `mlflow.pytorch.load_model` opens, as does `mlflow.pyfunc.load_model` if it has one input.

    Args:
        deployed: The policy, such as `lightning_rl.load(run).deployed`.
        directory: The output directory. It must be empty or not exist.
    """
    import mlflow.pytorch
    from mlflow.models import Model, infer_signature

    policy = deployed.copy_for_export()
    examples = policy.make_example_inputs()
    arrays = {name: tensor.numpy() for name, tensor in examples.items()}
    is_named = len(arrays) > 1
    example_output = policy(policy.make_model_input(examples)).numpy()
    mlflow.pytorch.save_model(
        _PositionalInputs(policy) if is_named else policy,
        os.fspath(directory),
        serialization_format="pt2",
        input_example=tuple(arrays.values()) if is_named else arrays[OBSERVATION_NAME],
        signature=infer_signature(arrays if is_named else arrays[OBSERVATION_NAME], example_output),
        # Without this argument, MLflow infers the requirements by loading the model in a subprocess.
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("torch", "numpy")],
    )
    if is_named:  # MLflow gives such a model no pyfunc flavor
        return
    # Without a device, pyfunc selects CUDA on a machine that has a GPU, and then rejects a pt2 model of the CPU.
    model = Model.load(os.fspath(directory))
    model.flavors["python_function"]["config"] = {"device": "cpu"}
    model.save(directory / "MLmodel")
