"""Episode seeds for validation and testing."""

import pytest

from lightning_rl.evaluation.seeds import SeedPurpose, get_training_seed_limit, make_episode_seeds


@pytest.mark.parametrize(
    ("purpose", "uint32_seeds", "low", "high"),
    [
        (SeedPurpose.VALIDATION, False, 2**31 - 2**18, 2**31 - 2**17),
        (SeedPurpose.TEST, False, 2**31 - 2**17, 2**31),
        (SeedPurpose.VALIDATION, True, 2**31, 3 * 2**30),
        (SeedPurpose.TEST, True, 3 * 2**30, 2**32),
    ],
)
def test_seeds_are_deterministic_and_in_range_of_purpose(purpose, uint32_seeds, low, high):
    seeds = make_episode_seeds(7, purpose, 2000, uint32_seeds)
    assert get_training_seed_limit(uint32_seeds) <= low <= min(seeds) and max(seeds) < high
    assert len(set(seeds)) == 2000
    assert (
        seeds[:9] == make_episode_seeds(7, purpose, 9, uint32_seeds) != make_episode_seeds(8, purpose, 9, uint32_seeds)
    )
