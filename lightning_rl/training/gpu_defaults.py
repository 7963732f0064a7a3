"""What `auto` selects on a machine with a GPU. A fast path is a default only if its CUDA tests have run and passed."""

import gymnasium
import torch

from lightning_rl.config import Config

_CUDA_GRAPH_ALGOS = ("dqn", "ddqn", "ddqn_per", "svm_rfe", "sac", "drq", "drqv2", "issa", "dil")
_BF16_ALGOS = ("drqv2",)


def is_classic_control(config: Config) -> bool:
    """Return whether `config` learns from the vector of a classic control task, whose networks a CPU updates faster."""
    spec = gymnasium.registry.get(config.run.env)
    is_classic_task = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.classic_control.")
    return is_classic_task and config.run.observation != "pixels" and not config.run.wrappers


def uses_cuda_graphs_by_default(algo: str) -> bool:
    """Return whether `execution=auto` captures the updates of the method `algo` as CUDA graphs."""
    return algo in _CUDA_GRAPH_ALGOS


def uses_cuda_bf16_by_default(config: Config) -> bool:
    """Return whether `precision=auto` selects bf16 for `config` on this machine's GPU."""
    is_verified = config.run.algo in _BF16_ALGOS and not config.method.encoder.startswith("resnet")
    return is_verified and torch.cuda.get_device_capability() >= (8, 0)  # earlier GPUs emulate bf16
