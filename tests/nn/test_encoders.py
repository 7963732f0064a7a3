"""The encoder builders."""

import pytest
from random_pixels import make_random_pixels

from lightning_rl.errors import UsageError
from lightning_rl.nn.encoders import make_encoder


@pytest.mark.parametrize(
    ("name", "expected_dim"),
    # The sizes of conv4 and conv11 are those of DrQ-v2 and DMControl-GB.
    [("conv4", 39_200), ("conv11", 14_112), ("small", 2048), ("compact", 128), ("batch_norm", 256)],
)
def test_encoder_output_has_expected_size(name, expected_dim):
    encoder = make_encoder(name, (84, 84))
    assert encoder(make_random_pixels(1, 9, 84, 84)).shape == (1, expected_dim) == (1, encoder.output_dim)


def test_make_encoder_rejects_too_small_images():
    with pytest.raises(UsageError, match="24 x 32 px are too small for encoder=conv11"):
        make_encoder("conv11", (24, 32))


def test_make_encoder_suggests_closest_name():
    with pytest.raises(UsageError, match=r"Unknown encoder 'smal'\. Did you mean 'small'"):
        make_encoder("smal", (84, 84))
