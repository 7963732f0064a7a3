"""Episode seeds for validation and testing, disjoint from each other and from those of training."""

import enum

import numpy as np

from lightning_rl.data.collector import MAX_TRAINING_SEED

_RANGE_SIZE = 2**17  # above the maximum episode count


class SeedPurpose(enum.IntEnum):
    """The use of a set of episode seeds. The value is the index of its seed range."""

    VALIDATION = 0
    TEST = 1


def get_training_seed_limit(uint32_seeds: bool = False) -> int:
    """Return the exclusive upper bound of training seeds under the setting `uint32_seeds`."""
    return MAX_TRAINING_SEED if uint32_seeds else MAX_TRAINING_SEED - len(SeedPurpose) * _RANGE_SIZE


def make_episode_seeds(run_seed: int, purpose: SeedPurpose, count: int, uint32_seeds: bool = False) -> list[int]:
    """Sample episode seeds deterministically. Each purpose has its own range, above the training seeds.

    Args:
        run_seed: The run's `seed` setting.
        purpose: Selects the seed range.
        count: The number of seeds to return. A smaller count gives a prefix.
        uint32_seeds: Whether the ranges span 2^31 to 2^32. Otherwise they end at 2^31, which suits simulators whose
            seed is a signed 32-bit integer, and the seeds are distinct.
    """
    rng = np.random.default_rng([run_seed, purpose.value])
    range_size = 2**30 if uint32_seeds else _RANGE_SIZE
    offsets = rng.integers(range_size, size=count) if uint32_seeds else rng.permutation(range_size)[:count]
    return (get_training_seed_limit(uint32_seeds) + purpose.value * range_size + offsets).tolist()
