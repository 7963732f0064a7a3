"""The images that augmentations blend into observations: generated procedurally, or read from a directory."""

import functools
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor
from torchvision.transforms import v2

from lightning_rl.errors import UsageError

BANK_SIZE = 2048
MAX_IMAGE_FILES = 16_384  # 350 MB at 84 px
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}


@functools.lru_cache(maxsize=2)
def load_image_bank(
    shape: tuple[int, int], directory: Path | None = None, device: torch.device | str = "cpu"
) -> Tensor:
    """Return a cached bank of images.

    The bank does not depend on the run's seed, so a resumed run uses the same images as an uninterrupted run.

    Args:
        shape: The height and width of each image.
        directory: A directory that is searched recursively for images, or None to generate `BANK_SIZE` images.
        device: The device of the result.

    Returns:
        uint8 [N, 3, *shape].

    Raises:
        UsageError: If `directory` contains no images, or an image that cannot be decoded.
    """
    if directory is not None:
        return _read_image_directory(directory.expanduser(), shape).to(device)
    rng = np.random.default_rng(0)
    images = np.stack([_generate_dead_leaves_image(rng, *shape) for _ in range(BANK_SIZE)])
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().to(device)


def _generate_dead_leaves_image(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Sample the dead leaves model: occluding shapes with power-law sizes, which have natural image statistics."""
    shape_count = rng.integers(8, 90)
    saturation = rng.uniform(0.02, 0.3)
    tint = rng.normal(0, 0.08, 3)
    brightness = rng.normal(rng.uniform(0.25, 0.75), rng.uniform(0.1, 0.3), (shape_count + 1, 1))
    unit_colors = (brightness + tint + rng.normal(0, saturation, (shape_count + 1, 3))).clip(0, 1)
    colors = (255 * unit_colors).astype(int).tolist()
    radii = np.sort(max(height, width) * 0.04 * rng.uniform(0.04, 1, shape_count) ** -0.9)[::-1, None]
    extents = radii * np.exp(rng.normal(0, 0.8, (shape_count, 2)))
    centers = rng.uniform(0, (width, height), (shape_count, 2))
    boxes = np.hstack([centers - extents, centers + extents]).tolist()
    vertices = centers[:, None] + radii[:, None] * rng.normal(size=(shape_count, 4, 2))
    polygons = vertices.reshape(shape_count, 8).tolist()
    shape_types = rng.integers(4, size=shape_count)
    image = Image.new("RGB", (width, height), tuple(colors.pop()))
    canvas = ImageDraw.Draw(image)
    for shape_type, box, polygon, color in zip(shape_types, boxes, polygons, colors, strict=True):
        if shape_type == 0:
            canvas.ellipse(box, tuple(color))
        elif shape_type == 1:
            canvas.rectangle(box, tuple(color))
        elif shape_type == 2:
            canvas.polygon(polygon, tuple(color))
        else:
            canvas.line(polygon[:4], tuple(color), width=int(rng.integers(1, 4)))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1)))
    illumination = Image.fromarray(rng.normal(1, 0.15, (4, 4)).astype(np.float32)).resize((width, height))
    return (np.asarray(image) * np.asarray(illumination)[..., None]).clip(0, 255).astype(np.uint8)


def _read_image_directory(directory: Path, shape: tuple[int, int]) -> Tensor:
    """Read images with random crops and horizontal flips, as SODA and SVEA preprocess Places365."""
    paths = sorted(
        path for path in directory.rglob("*") if path.suffix.lower() in _IMAGE_SUFFIXES and path.name[0] != "."
    )
    if not paths:
        raise UsageError(f"overlay_images={directory} contains no images ({', '.join(sorted(_IMAGE_SUFFIXES))}).")
    transform = v2.Compose([v2.RandomResizedCrop(shape), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    file_indices = np.random.default_rng(0).permutation(len(paths))[:MAX_IMAGE_FILES]
    crops_per_file = max(1, BANK_SIZE // len(file_indices))
    crops = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for index in file_indices:
            try:
                with Image.open(paths[index]) as file:
                    image = file.convert("RGB")
            except (OSError, Image.DecompressionBombError) as error:
                raise UsageError(f"Cannot read the overlay image {paths[index]}: {error}") from error
            image.thumbnail((4 * shape[1], 4 * shape[0]))
            crops += [transform(image) for _ in range(crops_per_file)]
    return torch.stack(crops)
