"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances.

The rotation decorrelates a layer's inputs and outputs, so a small network needs fewer updates than with Adam.
"""

from typing import Any

import torch
from torch import Tensor, nn

_ADAM_OPTIONS: dict[str, Any] = {
    "beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False,
}  # fmt: skip
_COVARIANCE_DECAY = 0.98
_SIDES = "left", "right"


class Soap(torch.optim.Optimizer):
    """Preconditions both sides of each weight matrix, or of each matrix in a batch of them. Biases get plain Adam.

    `step` can be traced. The caller calls `refresh_bases` periodically, outside of any trace. Until the first such
    call, the steps equal Adam's.

    Args:
        module: The network to optimize.
        lr: The learning rate. It is also stored as the group's `initial_lr`, which a phase's `lr_schedule` scales.
    """

    def __init__(self, module: nn.Module, lr: float) -> None:
        named_parameters = list(module.named_parameters())
        is_matrix = [name.endswith("weight") and parameter.ndim > 1 for name, parameter in named_parameters]
        group = {"params": [parameter for _, parameter in named_parameters], "is_matrix": is_matrix}
        super().__init__([group], {"lr": lr, "initial_lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter from its gradient. `closure` is not supported."""
        (group,) = self.param_groups
        parameters = group["params"]
        states = list(map(self._get_state, parameters, group["is_matrix"]))
        gradients = [_rotate_gradient(p.grad, state) for p, state in zip(parameters, states, strict=True)]

        # Applied to zeros, Adam's fused kernel yields its step in the rotated coordinates.
        deltas, means, variances, step_counts = (
            [state[key] for state in states] for key in ("delta", "exp_avg", "exp_avg_sq", "step")
        )
        torch._foreach_zero_(deltas)
        torch._foreach_add_(step_counts, 1)
        torch._fused_adam_(deltas, gradients, means, variances, [], step_counts, lr=group["lr"], **_ADAM_OPTIONS)
        torch._foreach_add_(parameters, [_rotate_delta_back(state) for state in states])

    @torch.no_grad()
    def refresh_bases(self) -> None:
        """Recompute each eigenbasis, and rotate Adam's moments into it. All tensors are modified in place."""
        for state in self.state.values():
            if "left_basis" not in state:
                continue
            new_bases = [_compute_eigenvectors(state[f"{side}_covariance"]) for side in _SIDES]
            left, right = (state[f"{side}_basis"].mT @ basis for side, basis in zip(_SIDES, new_bases, strict=True))
            state["exp_avg"].copy_(left.mT @ state["exp_avg"] @ right)
            state["exp_avg_sq"].copy_(left.mT.square() @ state["exp_avg_sq"] @ right.square())
            for side, basis in zip(_SIDES, new_bases, strict=True):
                state[f"{side}_basis"].copy_(basis)

    def _get_state(self, parameter: Tensor, is_matrix: bool) -> dict[str, Tensor]:
        state = self.state[parameter]
        if not state:
            state["step"] = parameter.new_zeros(())
            state |= {key: torch.zeros_like(parameter) for key in ("delta", "exp_avg", "exp_avg_sq")}
            if is_matrix:
                for side, size in zip(_SIDES, parameter.shape[-2:], strict=True):
                    identity = torch.eye(size, device=parameter.device).repeat(*parameter.shape[:-2], 1, 1)
                    state[f"{side}_basis"], state[f"{side}_covariance"] = identity, torch.zeros_like(identity)
        return state


def _rotate_gradient(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Accumulate the covariances of a matrix's `gradient`, and return it in the eigenbases."""
    if "left_basis" not in state:
        return gradient
    accumulate = Tensor.addmm_ if gradient.ndim == 2 else Tensor.baddbmm_
    accumulate(state["left_covariance"], gradient, gradient.mT, beta=_COVARIANCE_DECAY)
    accumulate(state["right_covariance"], gradient.mT, gradient, beta=_COVARIANCE_DECAY)
    return _multiply_matrices(state["left_basis"].mT, gradient, state["right_basis"])


def _rotate_delta_back(state: dict[str, Tensor]) -> Tensor:
    if "left_basis" not in state:
        return state["delta"]
    return _multiply_matrices(state["left_basis"], state["delta"], state["right_basis"].mT)


def _multiply_matrices(left: Tensor, middle: Tensor, right: Tensor) -> Tensor:
    """Return `left @ middle @ right`, without the reshaping operators that `@` adds to a trace."""
    multiply = torch.mm if middle.ndim == 2 else torch.bmm
    return multiply(multiply(left, middle), right)


def _compute_eigenvectors(covariance: Tensor) -> Tensor:
    """Return the eigenvectors as columns. The CPU is faster than a GPU for matrices of this size."""
    matrix = covariance.cpu().nan_to_num()  # a diverged run is reported by its loss, not by the eigensolver
    matrix = matrix / matrix.amax((-2, -1), keepdim=True).clamp(min=1e-30) + 1e-6 * torch.eye(matrix.shape[-1])
    return torch.linalg.eigh(matrix).eigenvectors.to(covariance.device)
