import numpy as np
import pytest

from lightning_rl.evaluation.video import write_video


@pytest.fixture(scope="session")
def video_root(tmp_path_factory):
    """Clip k has three gray frames, of brightness 60k, 60k + 20 and 60k + 40."""
    root = tmp_path_factory.mktemp("videos")
    for mode in ("video_easy", "video_hard"):
        (root / mode).mkdir()
        for clip_index, name in enumerate(["video0", "video2", "video10"]):
            frames = (np.full((20, 20, 3), 60 * clip_index + 20 * index, np.uint8) for index in range(3))
            write_video(root / mode / f"{name}.mp4", frames)
    return root
