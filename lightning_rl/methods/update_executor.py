"""Runs a phase's update eagerly, traced or compiled. All three execute the same update code."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_rl.data.batch import Batch, Observations
from lightning_rl.data.phase import UNTRACED, Metrics, Phase
from lightning_rl.data.replay.buffer import ReplayObservations
from lightning_rl.data.schedule import TrainingPosition
from lightning_rl.optim.graph_capture import CapturedFunction

_TD_ERROR_KEY = "__td_error__"  # beside the metrics in the outputs of a graph, so no metric may have this name


class Learner(Protocol):
    """The members of `Method` that a captured update uses."""

    @property
    def device(self) -> torch.device: ...

    @property
    def position(self) -> TrainingPosition: ...

    def bind_position(self, position: TrainingPosition) -> None: ...

    def configure_optimizers(self) -> list[Optimizer]: ...


@dataclasses.dataclass
class UpdateExecutor:
    """Holds a method's execution settings and its captured graphs.

    Attributes:
        execution: "eager", "traced" or "compiled".
        bf16: Whether acting and updates run under bfloat16 autocast.
    """

    execution: str = "eager"
    bf16: bool = False
    _captured_update: "CapturedUpdate | None" = dataclasses.field(default=None, init=False)
    _captured_functions: dict[str, CapturedFunction] = dataclasses.field(default_factory=dict, init=False)

    def get_update(self, learner: Learner, phase: Phase) -> Callable[[Batch], Metrics]:
        """Return the function that makes one update of `phase`, which must be the same until `clear_graphs`."""
        if self.execution == "eager" or phase.get_trace_key is None:
            return functools.partial(_run_eager_update, phase) if phase.prepare_batch else phase.update
        if self._captured_update is None:
            self._captured_update = CapturedUpdate(learner, phase, compiled=self.execution == "compiled")
        return self._captured_update

    def call_captured(self, name: str, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Return `function(*inputs)`, traced unless execution is eager. Function and shapes are fixed for a `name`."""
        if self.execution == "eager":
            return function(*inputs)
        if name not in self._captured_functions:
            self._captured_functions[name] = CapturedFunction(lambda *tensors: {name: function(*tensors)})
        return self._captured_functions[name](*inputs)[name]

    def clear_graphs(self) -> None:
        """Discard all graphs, which hold references to the weights and optimizer states that they were traced with."""
        self._captured_update, self._captured_functions = None, {}


class CapturedUpdate:
    """`phase.update` as a function of tensors only, with one graph for each value of `phase.get_trace_key`.

    Args:
        learner: The method that `phase` belongs to.
        phase: A phase that has `get_trace_key`.
        compiled: Whether to pass the graphs to `torch.compile`.
    """

    def __init__(self, learner: Learner, phase: Phase, compiled: bool) -> None:
        assert phase.get_trace_key is not None
        self.learner, self.phase, self.get_trace_key = learner, phase, phase.get_trace_key
        self._graphs: dict[Hashable, CapturedFunction] = defaultdict(lambda: CapturedFunction(self._update, compiled))
        self._param_groups = [group for optimizer in learner.configure_optimizers() for group in optimizer.param_groups]
        # A trace would store a float as a constant, so progress and learning rates are passed through this tensor.
        # On a CPU it has the precision of Python's floats. CUDA's fused Adam accepts only a float32 learning rate.
        dtype = torch.float32 if learner.device.type == "cuda" else torch.float64
        self._scheduled_tensor = torch.zeros(2 + len(self._param_groups), dtype=dtype, device=learner.device)
        self._scheduled_elements = self._scheduled_tensor.unbind()
        self._scheduled_values: list[float] = []
        self._input_keys: tuple[tuple[str, ...], ...] = ()  # of `obs` and `next_obs`

    def __call__(self, batch: Batch) -> Metrics:
        if (trace_key := self.get_trace_key()) is UNTRACED:
            return _run_eager_update(self.phase, batch)
        if self.phase.prepare_batch:
            batch = self.phase.prepare_batch(batch)
        if self.phase.prepare_batch or not isinstance(batch.obs, ReplayObservations):
            self._input_keys = tuple(batch.obs), tuple(batch.next_obs)
        else:
            self._input_keys = (tuple(self.phase.observation_keys),) * 2
        position = self.learner.position
        values = [position.progress, position.phase_progress, *(group["lr"] for group in self._param_groups)]
        if values != self._scheduled_values:
            self._scheduled_values = values
            self._scheduled_tensor.copy_(torch.tensor(values, dtype=self._scheduled_tensor.dtype), non_blocking=True)
        obs_keys, next_obs_keys = self._input_keys
        observations = [*(batch.obs[key] for key in obs_keys), *(batch.next_obs[key] for key in next_obs_keys)]
        weight = [] if batch.weight is None else [batch.weight]
        graph = self._graphs[trace_key, self._input_keys]
        outputs = graph(batch.action, batch.reward, batch.discount, *observations, *weight)
        if _TD_ERROR_KEY in outputs:
            batch.update_priorities(outputs.pop(_TD_ERROR_KEY))
        return outputs

    def _update(self, action: Tensor, reward: Tensor, discount: Tensor, *other_inputs: Tensor) -> Metrics:
        inputs = iter(other_inputs)
        obs, next_obs = (Observations({key: next(inputs) for key in keys}) for keys in self._input_keys)
        td_errors: Metrics = {}
        store_td_error = functools.partial(td_errors.__setitem__, _TD_ERROR_KEY)
        batch = Batch(obs, action, reward, discount, next_obs, next(inputs, None), store_td_error)
        with self._substitute_scheduled_tensors():
            metrics = self.phase.update(batch) | td_errors
        return {  # a graph can only return tensors
            name: value if isinstance(value, Tensor) else reward.new_full((), value) for name, value in metrics.items()
        }

    @contextmanager
    def _substitute_scheduled_tensors(self) -> Iterator[None]:
        position = self.learner.position
        progress, phase_progress, *learning_rates = self._scheduled_elements
        tensors: dict = {"progress": progress, "phase_progress": phase_progress}
        self.learner.bind_position(dataclasses.replace(position, **tensors))
        for group, learning_rate in zip(self._param_groups, learning_rates, strict=True):
            group["lr"] = learning_rate
        try:
            yield
        finally:
            self.learner.bind_position(position)
            for group, value in zip(self._param_groups, self._scheduled_values[2:], strict=True):
                group["lr"] = value


def _run_eager_update(phase: Phase, batch: Batch) -> Metrics:
    return phase.update(phase.prepare_batch(batch) if phase.prepare_batch else batch)
