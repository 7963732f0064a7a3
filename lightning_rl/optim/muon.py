"""The Muon optimizer (Jordan et al., 2024)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

EIGENVALUE_OFFSET = 1e-5
NEWTON_SCHULZ_ITERATION_COUNT = (
    18  # each multiplies a small eigenvalue by 2.25, and the last few converge quadratically
)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with an orthogonalized update, so that all singular directions get the same step size.

    `torch.optim.Muon` rejects convolution weights and computes in bfloat16, which most CPUs only emulate.

    Args:
        parameters: Weights with at least two dimensions. Each is treated as a matrix with one row per output.
        lr: The learning rate. It is also stored as the group's `initial_lr`, which a phase's `lr_schedule` scales.
        momentum: The decay of the gradient's exponential moving average.
        weight_decay: The decoupled weight decay coefficient.
    """

    def __init__(
        self, parameters: Sequence[nn.Parameter], lr: float, momentum: float = 0.9, weight_decay: float = 0.02
    ) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": lr, "initial_lr": lr})
        # Added after the parameter group is built, so that these constants are not part of `state_dict()`.
        self.defaults |= {"momentum": momentum, "weight_decay": weight_decay}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter from its gradient. `closure` is not supported."""
        (group,) = self.param_groups
        momentum, weight_decay = self.defaults["momentum"], self.defaults["weight_decay"]
        lr = group["lr"]  # a tensor in a captured update
        decay = 1 - lr * weight_decay
        lr_tensor = lr if isinstance(lr, Tensor) else group["params"][0].new_full((), lr)
        for parameter in group["params"]:
            if not (state := self.state[parameter]):
                state["momentum_buffer"] = torch.zeros_like(parameter)
            momentum_buffer = state["momentum_buffer"].lerp_(parameter.grad, 1 - momentum)
            nesterov_gradient = parameter.grad.lerp(momentum_buffer, momentum)
            direction = orthogonalize_matrix(nesterov_gradient.flatten(1)).view(parameter.shape)
            parameter.mul_(decay).addcmul_(direction, lr_tensor, value=-1)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return U V^T, where U S V^T is the singular value decomposition of `matrix`.

    Singular values below about 0.3% of the Frobenius norm are mapped to less than 1.

    Args:
        matrix: [M, N]. The cost is that of an M x M inverse square root, so it is lowest for M <= N.

    Returns:
        [M, N]. A NaN in `matrix` propagates to the result.
    """
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    # On a GPU, an eigendecomposition synchronizes with the host, which a CUDA graph cannot do. On a CPU it is faster.
    compute_inverse_root = iterate_inverse_root if matrix.is_cuda else decompose_inverse_root
    return compute_inverse_root(matrix @ matrix.T) @ matrix


def decompose_inverse_root(gram: Tensor) -> Tensor:
    """Return (`gram` + `EIGENVALUE_OFFSET` I)^(-1/2) by an eigendecomposition. `gram` [M, M] is modified."""
    eigenvalues, eigenvectors = torch.linalg.eigh(gram.nan_to_num_())
    return (eigenvectors * (eigenvalues.relu() + EIGENVALUE_OFFSET).rsqrt()) @ eigenvectors.T


def iterate_inverse_root(gram: Tensor) -> Tensor:
    """Compute `decompose_inverse_root` by coupled Newton-Schulz iteration, for a `gram` whose trace is at most 1."""
    identity = torch.eye(len(gram), dtype=torch.float64, device=gram.device)  # small eigenvalues amplify rounding
    root, inverse_root = gram + EIGENVALUE_OFFSET * identity, identity
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        correction = identity.addmm(inverse_root, root, beta=1.5, alpha=-0.5)
        root, inverse_root = root @ correction, correction @ inverse_root
    return inverse_root.to(gram.dtype)
