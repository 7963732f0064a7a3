"""Reading an image bank from a directory."""

import pytest
from PIL import Image

from lightning_rl.augmentations.image_bank import load_image_bank
from lightning_rl.errors import UsageError


def test_image_bank_reads_images_recursively_and_ignores_other_files(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    Image.new("L", (30, 50), 77).save(tmp_path / "a/b/GRAY.PNG")
    (tmp_path / "labels.txt").write_text("not an image")
    bank = load_image_bank((8, 8), tmp_path)
    assert bank.shape[1:] == (3, 8, 8)
    assert bank.unique().tolist() == [77]


def test_image_bank_rejects_empty_directory_and_corrupt_image(tmp_path):
    with pytest.raises(UsageError, match="contains no images"):
        load_image_bank((8, 8), tmp_path)
    (tmp_path / "corrupt.png").write_text("not an image")
    with pytest.raises(UsageError, match=r"corrupt\.png"):
        load_image_bank((8, 8), tmp_path)
