"""The table textures of the test modes of DrawerWorld and Meta-World."""

from importlib import resources

import numpy as np
from PIL import Image

# Two of DrawerWorld's textures have no known source, so they are generated with the originals' RGB statistics.
PROCEDURAL_TEXTURES = {  # mean, standard deviation, cell size in pixels
    "blanket": ((122, 17, 45), (38, 15, 20), 10),
    "fabric": ((166, 166, 163), (25, 25, 25), 4),
}


def load_table_texture(mode: str) -> np.ndarray:
    """Return the texture of the test mode `mode` as uint8 [H, W, 3]: generated, or a file of Meta-World's assets."""
    if mode == "black":
        return np.zeros((8, 8, 3), np.uint8)
    if mode in PROCEDURAL_TEXTURES:
        return _generate_fabric_texture(*PROCEDURAL_TEXTURES[mode])
    with (resources.files("metaworld") / f"assets/textures/{mode}.png").open("rb") as file:
        return np.asarray(Image.open(file).convert("RGB"))


def _generate_fabric_texture(mean: tuple[int, ...], std: tuple[int, ...], cell_size: int) -> np.ndarray:
    """Generate a checkerboard of vertically and horizontally shaded cells, with the RGB `mean` and `std`."""
    rows, columns = np.indices((200, 200))
    is_vertical = (rows // cell_size + columns // cell_size) % 2 == 0
    intensity = np.sin(np.pi * (np.where(is_vertical, columns, rows) % cell_size + 0.5) / cell_size)
    intensity += np.random.default_rng(0).normal(0, 0.15, intensity.shape)
    intensity = (intensity - intensity.mean()) / intensity.std()
    return (mean + intensity[..., None] * std).clip(0, 255).astype(np.uint8)
