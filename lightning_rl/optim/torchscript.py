"""Executes a captured FX graph in TorchScript's interpreter.

The interpreter dispatches a kernel in a fifth of Python's time, and needs no C++ compiler. TorchScript is deprecated,
so this is the only module that uses `torch.jit`.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from lightning_rl.errors import TrainingError


def script_graph(module: GraphModule) -> Callable[..., Sequence[Tensor]]:
    """Convert a graph of ATen operators to TorchScript, with bit-identical results.

    Args:
        module: The graph. It is modified in place.

    Returns:
        A function of the graph's inputs. It returns the graph's outputs, followed by values that the caller ignores.

    Raises:
        TrainingError: If TorchScript eliminated an operator of the graph.
    """
    kernel_nodes = [node for node in module.graph.nodes if hasattr(node.target, "overloadpacket")]
    _add_side_effects_to_outputs(module.graph, kernel_nodes)
    for node in kernel_nodes:
        node.target = node.target.overloadpacket  # TorchScript does its own overload resolution
    module.recompile()
    with warnings.catch_warnings(action="ignore"):
        scripted_forward: Any = torch.jit.script(module).forward
    expected_operators = Counter(f"aten::{node.target.__name__}" for node in kernel_nodes)
    if missing_operators := expected_operators - Counter(node.kind() for node in scripted_forward.graph.nodes()):
        raise TrainingError(
            f"TorchScript eliminated {', '.join(missing_operators)} from a captured graph. Set execution=eager."
        )

    def run_script(*inputs: Tensor) -> Sequence[Tensor]:
        # TorchScript's optimization passes would change the rounding.
        with torch.jit.optimized_execution(False), torch.inference_mode():
            return scripted_forward(*inputs)

    return run_script


def _add_side_effects_to_outputs(graph: Graph, kernel_nodes: Sequence[Node]) -> None:
    """Prevent dead code elimination of writes to tensor lists, BatchNorm statistics and unused random samples."""
    extra_outputs = [
        node
        for node in graph.nodes
        if node.op == "call_function" and not node.users and isinstance(node.meta.get("val"), Tensor)
    ]
    for node in kernel_nodes:
        if not node.users and node.args and isinstance(node.args[0], list):
            with graph.inserting_before(node):
                extra_outputs.append(graph.call_function(list, (node.args[0],)))
            node.update_arg(0, extra_outputs[-1])
    output_node = graph.output_node()
    output_node.args = ((*output_node.args[0], *extra_outputs),)  # type: ignore[misc]
