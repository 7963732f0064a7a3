"""Target networks and their Polyak averaging."""

import copy
from typing import TypeVar

import torch
from torch import nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def make_target_network(online: ModuleT) -> ModuleT:
    """Return a deep copy of `online` whose parameters require no gradient."""
    return copy.deepcopy(online).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Set each parameter of `target` to `(1 - tau) * target + tau * online`, in place.

    Args:
        target: The result of `make_target_network(online)`.
        online: The trained network. Its frozen parameters and its buffers are skipped.
        tau: The interpolation weight in [0, 1]. A value of 1 copies the parameters.
    """
    target_parameters, online_parameters = [], []
    for target_parameter, online_parameter in zip(target.parameters(), online.parameters(), strict=True):
        if online_parameter.requires_grad:
            target_parameters.append(target_parameter)
            online_parameters.append(online_parameter)
    if target_parameters:
        torch._foreach_lerp_(target_parameters, online_parameters, tau)  # type: ignore[arg-type]
