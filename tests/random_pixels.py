"""Seeded random images for the tests of augmentations and encoders."""

import torch


def make_random_pixels(*shape):
    """Return uniform uint8 values without advancing the global random number generator."""
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
