"""Captures a function's kernel calls as a graph once, and replays the graph on later calls.

With small networks, the overhead of Python and autograd is several times the cost of the arithmetic.
"""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from lightning_rl.optim.torchscript import script_graph

GraphFunction = Callable[..., Sequence[Tensor]]

# Rarely called functions are never captured. At least 1, because the first call allocates the optimizers' state.
CALLS_BEFORE_CAPTURE = 50
_aten = torch.ops.aten


class CapturedFunction:
    """Calls `function` eagerly `CALLS_BEFORE_CAPTURE` times, captures the next call, and replays it from then on.

    Args:
        function: Maps tensors of fixed shapes to named tensors. It may update parameters and sample random numbers,
            but must have static control flow and must not mutate Python objects. The graph keeps a reference to
            every other tensor that the function reads, so those tensors may only be modified in place.
        compiled: Whether to compile the graph with Inductor. If False, a replay calls the same kernels in the same
            order as `function`, with bit-identical results.
    """

    def __init__(self, function: Callable[..., dict[str, Tensor]], compiled: bool = False) -> None:
        self.function = function
        self.compiled = compiled
        self._call_count = 0
        self._output_names: list[str] = []
        self._graph_function: GraphFunction | None = None

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Return `function(*inputs)`, and apply its side effects exactly once."""
        if self._graph_function is not None:
            return dict(zip(self._output_names, self._graph_function(*inputs), strict=False))
        self._call_count += 1
        return self.function(*inputs) if self._call_count <= CALLS_BEFORE_CAPTURE else self._capture_graph(inputs)

    def _capture_graph(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Execute the function on `inputs` while recording its graph, and return the outputs of that call."""
        outputs: dict[str, Tensor] = {}

        def compute_output_list(*tensors: Tensor) -> list[Tensor]:
            outputs.update(self.function(*tensors))
            return list(outputs.values())

        module = make_fx(compute_output_list)(*inputs)
        _remove_no_op_nodes(module)
        self._output_names = list(outputs)
        self._graph_function = self._make_graph_function(module, inputs[0].device.type)
        return outputs

    def _make_graph_function(self, module: GraphModule, device_type: str) -> GraphFunction:
        graph_function: GraphFunction
        if device_type != "cuda" and not self.compiled:
            graph_function = script_graph(module)
        else:
            graph_function = torch.no_grad()(_compile_graph(module) if self.compiled else module)
        if torch.is_autocast_enabled(device_type):  # the graph already contains autocast's dtype conversions
            graph_function = torch.autocast(device_type, enabled=False)(graph_function)
        return _CudaGraphFunction(graph_function) if device_type == "cuda" else graph_function


def _remove_no_op_nodes(module: GraphModule) -> None:
    """Remove the detach, alias and profiler nodes, which have no effect on a replay."""
    graph = module.graph
    for node in reversed(graph.nodes):
        if node.target in (_aten.detach.default, _aten.alias.default):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif getattr(node.target, "namespace", "") == "profiler":
            graph.erase_node(node)
    module.recompile()


def _compile_graph(module: GraphModule) -> GraphFunction:
    """Compile all operators except fused Adam steps, which are single kernels that Inductor does not support."""
    for node in module.graph.nodes:
        if getattr(node.target, "overloadpacket", None) is _aten._fused_adam_:
            node.target = _exclude_from_compilation(node.target)
    module.recompile()
    return torch.compile(module, dynamic=False)


def _exclude_from_compilation(kernel: Callable[..., None]) -> Callable[..., None]:
    """Wrap the captured overload. Adam's default overload copies `lr` to the host, which fails a CUDA graph capture."""

    @torch.compiler.disable
    def call_kernel(*args: Any, **kwargs: Any) -> None:
        kernel(*args, **kwargs)

    return call_kernel


class _CudaGraphFunction:
    """Launches a function's kernels as one CUDA graph. Call 1 initializes cuDNN and compiles; call 2 captures."""

    def __init__(self, function: GraphFunction) -> None:
        self.function = function
        self._static_inputs: list[Tensor] = []
        self._static_outputs: Sequence[Tensor] = []
        self._cuda_graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if not self._static_inputs:
            self._static_inputs = [tensor.clone() for tensor in inputs]
            return self.function(*self._static_inputs)
        torch._foreach_copy_(self._static_inputs, inputs)
        if self._cuda_graph is None:
            gc.collect()  # garbage collection of an earlier CUDA graph during the capture would invalidate the capture
            self._cuda_graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._cuda_graph):
                self._static_outputs = self.function(*self._static_inputs)
        self._cuda_graph.replay()
        return [tensor.clone() for tensor in self._static_outputs]  # the next replay overwrites the static outputs
