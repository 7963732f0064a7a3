"""The dueling Q-network."""

import torch
from torch import nn

from lightning_rl.nn.critics import QNetwork


def test_dueling_head_centers_advantages():
    network = QNetwork(1, 1, action_count=2, dueling=True)
    network.net = nn.Identity()
    assert network(torch.tensor([[1.0, 3.0, 10.0]])).tolist() == [[9, 11]]


def test_dueling_head_computes_in_float32_under_bf16_autocast():
    network = QNetwork(1, 8, action_count=2, dueling=True)
    nn.init.zeros_(network.net[-1].layer.weight)
    network.net[-1].layer.bias.data = torch.tensor([0.25, -0.25, 300.0])
    with torch.autocast("cpu", torch.bfloat16):
        assert network(torch.zeros(1, 1)).tolist() == [[300.25, 299.75]]
