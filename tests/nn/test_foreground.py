"""The foreground color histogram."""

import torch
from torch.testing import assert_close

from lightning_rl.nn.foreground import ForegroundColorHistogram
from lightning_rl.nn.hooks import HasSynchronizedBuffers


def test_histogram_converges_to_foreground_fraction_of_each_color():
    orange, gray, blue = (200, 120, 60), (90, 90, 90), (60, 120, 200)
    pixels = torch.tensor([orange] * 100 + [gray] * 400 + [blue] * 100, dtype=torch.uint8).T.reshape(1, 3, 1, -1)
    mask = (torch.arange(600) < 200).byte().view(1, 1, 1, -1)
    histogram = ForegroundColorHistogram()
    assert not histogram(pixels).any()
    for _ in range(300):
        histogram.update_counts(pixels, mask)
    assert_close(histogram(pixels).flatten()[[0, 100, 500]], torch.tensor([1, 0.25, 0]), atol=0.01, rtol=0)


def test_histogram_exposes_all_buffers_for_in_place_synchronization():
    histogram = ForegroundColorHistogram()
    assert isinstance(histogram, HasSynchronizedBuffers)
    assert list(map(id, histogram.get_synchronized_buffers())) == list(map(id, histogram.buffers()))
