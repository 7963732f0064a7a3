"""MP4 encoding."""

import itertools

import av
import numpy as np

from lightning_rl.evaluation import video


def test_video_is_truncated_and_upscaled_to_even_dimensions(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_VIDEO_FRAMES", 4)
    assert video.write_video(tmp_path / "episode.mp4", itertools.repeat(np.zeros((33, 101, 3), np.uint8)))
    with av.open(tmp_path / "episode.mp4") as container:
        assert [(frame.height, frame.width) for frame in container.decode(video=0)] == [(98, 302)] * 4


def test_empty_input_writes_no_file(tmp_path):
    assert not video.write_video(tmp_path / "episode.mp4", [])
    assert not list(tmp_path.iterdir())
