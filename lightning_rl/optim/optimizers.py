"""Adam's construction, and the optimizer step that all methods share."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist

FLUSH_INTERVAL = 50  # updates between calls of `flush_small_moments`
# In `FLUSH_INTERVAL` updates, a moment above its threshold cannot decay to float32's subnormal range, below 1.2e-38.
_MOMENT_THRESHOLDS = {"exp_avg": 1e-30, "exp_avg_sq": 1e-36}


def make_adam(*modules: nn.Module | nn.Parameter, lr: float, **options: Any) -> torch.optim.Adam:
    """Build a fused Adam optimizer with one parameter group.

    Args:
        *modules: The modules and single parameters to optimize. Parameters that require no gradient are skipped.
        lr: The learning rate. It is also stored as the group's `initial_lr`, which a phase's `lr_schedule` scales.
        **options: Further arguments of `torch.optim.Adam`.
    """
    trainable_parameters = [
        parameter
        for module in modules
        for parameter in (module.parameters() if isinstance(module, nn.Module) else [module])
        if parameter.requires_grad
    ]
    return torch.optim.Adam([{"params": trainable_parameters, "initial_lr": lr}], lr, fused=True, **options)


def step_optimizers(
    loss: Tensor, *optimizers: torch.optim.Optimizer, max_grad_norm: float | None = None, sync_gradients: bool = True
) -> None:
    """Backpropagate `loss` to the parameters of `optimizers` only, then step each optimizer.

    Args:
        loss: A scalar.
        *optimizers: The optimizers to step. Their previous gradients are discarded. An optimizer without parameters
            is skipped.
        max_grad_norm: The limit for the joint L2 norm of all gradients, or None to disable clipping.
        sync_gradients: Whether to average the gradients across ranks. Pass False unless every rank makes this call.
    """
    optimizers = tuple(optimizer for optimizer in optimizers if optimizer.param_groups[0]["params"])
    parameters = [
        parameter for optimizer in optimizers for group in optimizer.param_groups for parameter in group["params"]
    ]
    with torch.autocast(loss.device.type, enabled=False):
        for parameter in parameters:
            parameter.grad = None
        loss.backward(inputs=parameters)
        if sync_gradients:
            average_across_ranks([parameter.grad for parameter in parameters if parameter.grad is not None])
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
        for optimizer in optimizers:
            optimizer.step()


def flush_small_moments(optimizers: Iterable[torch.optim.Optimizer]) -> None:
    """Set the Adam moments of `optimizers` to 0 where they are too small to change a weight.

    The moments of an inactive ReLU unit decay to subnormal numbers and stay there. Arithmetic on those is many times
    slower on Intel CPUs.
    """
    for optimizer in optimizers:
        for state in optimizer.state.values():
            for key, threshold in _MOMENT_THRESHOLDS.items():
                if isinstance(moment := state.get(key), Tensor) and moment.is_cpu and moment.is_floating_point():
                    torch.hardshrink(moment, threshold, out=moment)


def average_across_ranks(tensors: Sequence[Tensor]) -> None:
    """Replace each of `tensors` in place by its mean over ranks, with one all-reduce. A no-op in a single process."""
    if not (tensors and dist.is_available() and dist.is_initialized()):
        return
    flattened = torch.cat([tensor.reshape(-1) for tensor in tensors])
    dist.all_reduce(flattened)
    flattened /= dist.get_world_size()
    for tensor, mean in zip(tensors, flattened.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))
