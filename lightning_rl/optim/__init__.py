"""Optimizers, target networks, schedules and graph capture."""

from lightning_rl.optim.optimizers import make_adam, step_optimizers
from lightning_rl.optim.target_networks import make_target_network, polyak_update

__all__ = ["make_adam", "make_target_network", "polyak_update", "step_optimizers"]
