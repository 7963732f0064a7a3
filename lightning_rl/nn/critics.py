"""Action-value networks."""

import torch
from torch import Tensor, nn

from lightning_rl.nn.layers import TwinLinear, call_in_float32, make_mlp


class TwinCritic(nn.Module):
    """Two Q-functions for continuous actions that share one projection of the features.

    Args:
        projection: The module that is applied to the features first.
        input_dim: The output size of `projection`.
        hidden_dim: The size of each of the two hidden layers.
        action_dim: The number of action dimensions.
        layer_norm: Whether the hidden layers use LayerNorm.
    """

    def __init__(
        self, projection: nn.Module, input_dim: int, hidden_dim: int, action_dim: int, layer_norm: bool
    ) -> None:
        super().__init__()
        self.projection = projection
        self.heads = make_mlp(
            input_dim + action_dim, hidden_dim, hidden_dim, 1, layer=TwinLinear, layer_norm=layer_norm
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Map `features` [B, F] and `action` [B, A] to both Q-values, [2, B]."""
        return self.heads(torch.cat([self.projection(features), action], -1)).squeeze(-1)


class QNetwork(nn.Module):
    """A Q-function with one output for each discrete action.

    Args:
        input_dim: The size of the features.
        hidden_dim: The size of each of the two hidden layers.
        action_count: The number of discrete actions.
        dueling: Whether to predict the state value and the advantages separately.
    """

    dueling_matrix: Tensor | None

    def __init__(self, input_dim: int, hidden_dim: int, action_count: int, dueling: bool) -> None:
        super().__init__()
        self.net = make_mlp(input_dim, hidden_dim, hidden_dim, action_count + dueling, layer=nn.Linear)
        # Q = V + A - mean(A), as one matrix product with the outputs [A, V].
        dueling_matrix = torch.cat([torch.eye(action_count) - 1 / action_count, torch.ones(1, action_count)])
        self.register_buffer("dueling_matrix", dueling_matrix if dueling else None)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, input_dim] to Q-values [B, action_count]."""
        outputs, dueling_matrix = self.net(features), self.dueling_matrix
        return outputs if dueling_matrix is None else call_in_float32(lambda x: x @ dueling_matrix, outputs)
