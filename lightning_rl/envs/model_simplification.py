"""Cheaper meshes and textures for small images of a compiled MuJoCo model. The simulation is not affected."""

import mujoco
import numpy as np
from PIL import Image

from lightning_rl.envs.rendering import get_texture_array


def shrink_textures(model: mujoco.MjModel, max_side: int) -> None:
    """Resize each square texture of `model` whose side exceeds `max_side` to that side, in place."""
    for texture_id in np.flatnonzero((model.tex_width == model.tex_height) & (model.tex_width > max_side)):
        texture = get_texture_array(model, texture_id).copy()
        model.tex_width[texture_id] = model.tex_height[texture_id] = max_side
        replace_texture(model, texture_id, texture)


def replace_texture(model: mujoco.MjModel, texture_id: int, image: np.ndarray) -> None:
    """Overwrite the texture `texture_id` of `model` with `image`, uint8 [H, W, C], resized to the texture's size."""
    texture = get_texture_array(model, texture_id)
    texture[:] = np.asarray(Image.fromarray(image).resize(texture.shape[1::-1], Image.Resampling.BOX))


def decimate_meshes(model: mujoco.MjModel, cell_sizes: np.ndarray) -> None:
    """Reduce the faces of all meshes of `model` by vertex clustering, in place.

    Collisions use a mesh's vertices and convex hull, which are kept. Ray casting reads faces, so it must not be used.

    Args:
        model: A compiled model, for which no rendering context exists yet.
        cell_sizes: For each mesh, the side of the grid cells whose vertices are merged, in meters.
    """
    for mesh_id, cell_size in enumerate(cell_sizes):
        first_vertex, first_face = model.mesh_vertadr[mesh_id], model.mesh_faceadr[mesh_id]
        vertices = model.mesh_vert[first_vertex : first_vertex + model.mesh_vertnum[mesh_id]]
        faces = model.mesh_face[first_face : first_face + model.mesh_facenum[mesh_id]]
        faces[:] = _find_cell_representatives(vertices, cell_size)[faces]
        _, face_indices = np.unique(_rotate_to_lowest_vertex(faces), axis=0, return_index=True)
        has_area = (faces != np.roll(faces, 1, axis=1)).all(1)
        kept_indices = np.sort(face_indices[has_area[face_indices]])
        for array in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            array[first_face : first_face + len(kept_indices)] = array[first_face + kept_indices]
        model.mesh_facenum[mesh_id] = len(kept_indices)


def _find_cell_representatives(vertices: np.ndarray, cell_size: float) -> np.ndarray:
    """Return, for each of `vertices` [V, 3], the index of the vertex that is nearest to the mean of its grid cell."""
    low, extent = vertices.min(0), np.ptp(vertices, axis=0)
    # At least three cells on each axis keep a small or thin part from collapsing.
    cell_counts = np.ceil(extent / cell_size).clip(min=3).astype(int)
    cells = ((vertices - low) / extent.clip(min=1e-9) * cell_counts).astype(int).clip(max=cell_counts - 1)
    _, cell_indices, vertex_counts = np.unique(
        np.ravel_multi_index(cells.T, cell_counts), return_inverse=True, return_counts=True
    )
    sums = np.stack([np.bincount(cell_indices, coordinate) for coordinate in vertices.T], axis=1)
    distances = np.linalg.norm(vertices - (sums / vertex_counts[:, None])[cell_indices], axis=1)
    order = np.lexsort((distances, cell_indices))
    return order[np.cumsum(vertex_counts) - vertex_counts][cell_indices]


def _rotate_to_lowest_vertex(faces: np.ndarray) -> np.ndarray:
    """Return `faces` [F, 3] in a form in which two are equal if they have the same vertices and orientation."""
    return np.take_along_axis(faces, (faces.argmin(1)[:, None] + np.arange(3)) % 3, axis=1)
