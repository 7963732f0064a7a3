"""SAC from the state of HalfCheetah against Stable-Baselines3 and SBX."""

from collections.abc import Iterator

from benchmarks.libraries import compare_training_calls
from benchmarks.sizes import Workload
from benchmarks.timing import Comparison

# The defaults of both baseline libraries. `traced` is our default in a run of 1,000 updates or more.
SETTINGS = {
    "algo": "sac",
    "env": "HalfCheetah-v5",
    "num_envs": 1,
    "warmup_frames": 100,
    "batch_size": 256,
    "hidden_dim": 256,
    "layer_norm": False,
    "learning_rate": 3e-4,
    "temperature_lr": 3e-4,
    "init_temperature": 1,
    "discount": 0.99,
    "n_step": 1,
    "tau": 0.005,
    "reward_scale": 1,
    "actor_update_interval": 1,
    "precision": "float32",
    "execution": "traced",
}


def run_benchmarks(workload: Workload) -> Iterator[Comparison]:
    """Yield one comparison for each baseline library, over the steps of `workload`."""
    yield from compare_training_calls(
        "`sac`", SETTINGS | {"frames": workload.sac_steps}, sbx_target="1", sb3_target="2.5"
    )
