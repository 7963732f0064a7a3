"""Classifies the arrays of an observation space: as images or vectors, and as policy inputs or privileged."""

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lightning_rl.envs.space_serialization import serialize_space
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.spaces import (
    DEFAULT_FRAME_STACK,
    ImageField,
    ObservationField,
    VectorField,
    format_key_path,
    make_frame_format,
)

DEFAULT_PRIVILEGED_KEYS = ("state", "mask")
MAX_CHANNELS = 16  # also the maximum number of frames that an environment may have stacked
MIN_IMAGE_SIDE = 8
MIN_MATRIX_IMAGE_SIDE = 16  # a smaller 2-D array is more likely a table or a board than an image

KeyPath = tuple[Any, ...]


@dataclass(frozen=True)
class ConversionConfig:
    """The run settings of the same names, which determine how observations and actions are converted."""

    frame_stack: int | None = None
    policy_keys: tuple[str, ...] | None = None
    privileged_keys: tuple[str, ...] | None = None
    image_layout: str = "auto"
    four_channel_images: str = "auto"
    integer_actions: str = "round"


@dataclass(frozen=True)
class ObservationLayout:
    """The arrays from which each observation key is computed.

    Attributes:
        images: The sources of `pixels`.
        vectors: The sources of `vector`.
        privileged_vectors: The sources of `state`, to which `vectors` are appended.
        mask: The source of `mask`, or None.
        unused_names: The names of all other arrays.
        frame_stack: The number of consecutive steps that a policy reads.
        vector_low: The lower bound of each element of `vector`.
        vector_high: The corresponding upper bounds.
    """

    images: tuple[ImageField, ...]
    vectors: tuple[VectorField, ...]
    privileged_vectors: tuple[VectorField, ...]
    mask: ObservationField | None
    unused_names: tuple[str, ...]
    frame_stack: int
    vector_low: list[float]
    vector_high: list[float]

    @functools.cached_property
    def sources(self) -> dict[str, Sequence[Any]]:
        """The sources of each observation key that has any."""
        state_sources = self.privileged_vectors + self.vectors if self.privileged_vectors else ()
        mask_sources = [self.mask] if self.mask else []
        sources = {"mask": mask_sources, "pixels": self.images, "vector": self.vectors, "state": state_sources}
        return {key: fields for key, fields in sources.items() if fields}

    def compute_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each observation key. `pixels` has the largest height and width of its sources."""
        shapes: dict[str, tuple[int, ...]] = {}
        if self.images:
            channel_counts, heights, widths = zip(*(image.frame_shape for image in self.images), strict=True)
            shapes["pixels"] = sum(channel_counts), max(heights), max(widths)
        if self.mask:
            shapes["mask"] = shapes["pixels"][1:]
        if self.vectors:
            shapes["vector"] = (len(self.vector_low),)
        if self.privileged_vectors:
            shapes["state"] = (sum(vector.size for vector in self.privileged_vectors + self.vectors),)
        return shapes


def infer_layout(space: spaces.Dict, config: ConversionConfig, env_name: str) -> ObservationLayout:
    """Classify every array of an observation space.

    Args:
        space: The environment's observation space.
        config: The user's overrides.
        env_name: The environment's name, for error messages.

    Raises:
        UsageError: If `config` names an unknown key, or if an array that is used is ambiguous or has no fixed size.
    """
    leaves = dict(_iterate_leaves(space))
    image_paths = {path for path, leaf in leaves.items() if _is_image(leaf, config.image_layout)}
    policy_paths, privileged_paths = _split_paths(leaves, image_paths, config, env_name)
    images = tuple(
        make_image_field(path, leaves[path], config, env_name) for path in policy_paths if path in image_paths
    )
    vector_paths = [path for path in policy_paths if path not in image_paths]
    state_paths = [path for path in privileged_paths if _is_state_source(path, leaves[path], config.image_layout)]
    vectors, privileged_vectors = (
        tuple(_make_vector_field(path, leaves[path], env_name) for path in paths)
        for paths in (vector_paths, state_paths)
    )
    mask = _make_mask_field(leaves[("mask",)], images, env_name) if ("mask",) in privileged_paths else None
    used_paths = {*policy_paths, *state_paths, *([mask.path] if mask else [])}
    flat_spaces: list[Any] = [spaces.flatten_space(leaves[path]) for path in vector_paths]
    return ObservationLayout(
        images,
        vectors,
        privileged_vectors,
        mask,
        unused_names=tuple(format_key_path(path) for path in leaves if path not in used_paths),
        frame_stack=config.frame_stack or (1 if all(image.is_stacked for image in images) else DEFAULT_FRAME_STACK),
        vector_low=[value for flat_space in flat_spaces for value in flat_space.low.tolist()],
        vector_high=[value for flat_space in flat_spaces for value in flat_space.high.tolist()],
    )


def has_images(space: spaces.Dict, image_layout: str) -> bool:
    """Return whether any array of `space` is an image under the setting `image_layout`."""
    return any(_is_image(leaf, image_layout) for _, leaf in _iterate_leaves(space))


def list_vector_names(space: spaces.Dict, image_layout: str) -> tuple[str, ...]:
    """Return the names of the arrays of `space` other than its images under `image_layout` and their `mask`."""
    if not has_images(space, image_layout):
        return tuple(format_key_path(path) for path, _ in _iterate_leaves(space))
    leaves = _iterate_leaves(space)
    return tuple(format_key_path(path) for path, leaf in leaves if _is_state_source(path, leaf, image_layout))


def _is_state_source(path: KeyPath, space: gymnasium.Space, image_layout: str) -> bool:
    """A teacher reads vectors only. A matrix in `state` is a table, whatever its size."""
    return path[0] == "state" or not (_is_image(space, image_layout) or path == ("mask",))


def _iterate_leaves(space: gymnasium.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the spaces nested in Dicts and Tuples, in the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _iterate_leaves(subspace, (*path, key))
    else:
        yield path, space


def _split_paths(
    paths: Collection[KeyPath], image_paths: Collection[KeyPath], config: ConversionConfig, env_name: str
) -> tuple[list[KeyPath], list[KeyPath]]:
    """Return the paths of the policy's inputs and the privileged paths."""
    policy_paths = _select_paths(paths, config.policy_keys or (), "policy_keys")
    privileged_paths = _select_paths(paths, config.privileged_keys or (), "privileged_keys")
    if shared_paths := [path for path in policy_paths if path in privileged_paths]:
        raise UsageError(f"'{format_key_path(shared_paths[0])}' is in both policy_keys and privileged_keys.")
    if config.policy_keys is None:
        has_camera = any(path[0] not in DEFAULT_PRIVILEGED_KEYS for path in image_paths)
        if config.privileged_keys is None and has_camera:
            privileged_paths = [path for path in paths if path[0] in DEFAULT_PRIVILEGED_KEYS]
        policy_paths = [path for path in paths if path not in privileged_paths]
        if has_camera and any(path[0] == "mask" for path in policy_paths):
            raise UsageError(
                f"privileged_keys=[{','.join(config.privileged_keys or ())}] would make `mask` of {env_name} an input "
                "of the policy. Add mask to privileged_keys, or list it in policy_keys if deployment provides it."
            )
    elif config.privileged_keys is None:
        privileged_paths = [path for path in paths if path not in policy_paths]
    if not policy_paths:
        names = ", ".join(map(format_key_path, paths)) or "none"
        raise UsageError(
            f"The policy has no input. Check policy_keys and privileged_keys against the keys of {env_name}: {names}."
        )
    return policy_paths, privileged_paths


def _select_paths(paths: Collection[KeyPath], names: Collection[str], setting_name: str) -> list[KeyPath]:
    """Return the paths that `names` selects. The name of a nested Dict selects all of its arrays."""
    prefixes = {path: {format_key_path(path[: index + 1]) for index in range(len(path))} for path in paths}
    known_names = set().union(*prefixes.values())
    for name in names:
        if name not in known_names:
            raise make_unknown_name_error(f"observation key in {setting_name}", name, known_names)
    return [path for path in paths if prefixes[path].intersection(names)]


def _is_image(space: gymnasium.Space, image_layout: str) -> bool:
    if image_layout == "flatten" or not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return False
    if len(space.shape) == 2:
        return min(space.shape) >= MIN_MATRIX_IMAGE_SIDE
    return sorted(space.shape)[-2] >= MIN_IMAGE_SIDE or _is_rgb_bytes(space)


def _is_rgb_bytes(space: spaces.Box) -> bool:
    return len(space.shape) == 3 and space.dtype == np.uint8 and 3 in (space.shape[0], space.shape[2])


def make_image_field(path: KeyPath, space: spaces.Box, config: ConversionConfig, env_name: str) -> ImageField:
    """Return the layout and the bounds of the image at `path`, which has `space`, under the settings in `config`.

    Raises:
        UsageError: If the shape is ambiguous or not that of an image. The message names `env_name`.
    """
    shape = tuple(map(int, space.shape))
    description = f"Observation '{format_key_path(path)}' of {env_name} has the shape {list(shape)}"
    if len(shape) > 4 or (len(shape) == 4 and shape[0] > MAX_CHANNELS):
        raise UsageError(
            f"{description}, but an image has at most one axis of up to {MAX_CHANNELS} stacked frames, which is the "
            "first. Reshape it in a wrapper, or set image_layout=flatten."
        )
    channels_last = len(shape) > 2 and _has_channels_last(shape[-3:], config.image_layout, description)
    low, high = (move_channels_first(bound, channels_last).astype(float) for bound in (space.low, space.high))
    low, high = low.min((1, 2)), high.max((1, 2))
    if _is_rgb_bytes(space):
        low[:], high[:] = 0, 255
    is_rgba = channels_last if config.four_channel_images == "auto" else config.four_channel_images == "rgba"
    return ImageField(path, shape, str(space.dtype), channels_last, tuple(low.tolist()), tuple(high.tolist()), is_rgba)


def move_channels_first(image: np.ndarray, channels_last: bool) -> np.ndarray:
    """Return `image`, which has one of the layouts of `ImageField`, as [C, H, W]."""
    if channels_last:
        image = image.swapaxes(-1, -2).swapaxes(-2, -3)
    return image.reshape(-1, *image.shape[-2:])


def _has_channels_last(shape: tuple[int, ...], image_layout: str, description: str) -> bool:
    """With `auto`, the channel axis is the outer axis that is short, and shorter than both others."""
    min_size = min(shape)
    is_inferable = min_size <= MAX_CHANNELS and shape.count(min_size) == 1 and shape[1] != min_size
    if image_layout == "auto":
        if is_inferable:
            return shape[2] == min_size
        raise UsageError(
            f"{description}, whose channel axis is ambiguous. Set image_layout=channels_first or "
            "image_layout=channels_last, or image_layout=flatten if it is not an image."
        )
    channels_last = image_layout == "channels_last"
    if is_inferable and (channel_count := shape[2 if channels_last else 0]) > MAX_CHANNELS:
        raise UsageError(
            f"{description}, so image_layout={image_layout} would give it {channel_count} channels instead of "
            f"{min_size}. Leave image_layout unset, or transpose the image in a wrapper."
        )
    return channels_last


def _make_vector_field(path: KeyPath, space: gymnasium.Space, env_name: str) -> VectorField:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return VectorField(path, tuple(map(int, space.shape)), str(space.dtype), int(math.prod(space.shape)))
    try:
        encoding = serialize_space(space)
    except TypeError as error:
        raise UsageError(
            f"Observation '{format_key_path(path)}' of {env_name} has the space {type(space).__name__}, which cannot "
            "be converted to an array of fixed size. Remove the key with gymnasium.wrappers.FilterObservation, or "
            "convert it with gymnasium.wrappers.TransformObservation."
        ) from error
    shape = tuple(map(int, space.shape or ()))
    return VectorField(path, shape, str(space.dtype), int(spaces.flatdim(space)), encoding)


def _make_mask_field(space: gymnasium.Space, images: tuple[ImageField, ...], env_name: str) -> ObservationField | None:
    """A mask labels the pixels of one RGB image, so it has no use with any other policy input."""
    if not make_frame_format(images, 1).is_single_rgb:
        return None
    shape, image_shape = tuple(map(int, space.shape or ())), images[0].frame_shape[1:]
    if tuple(size for size in shape if size > 1) != image_shape:
        raise UsageError(
            f"`mask` of {env_name} must have the height and width of `{images[0].name}`, {image_shape}, got {shape}."
        )
    return ObservationField(("mask",), shape, str(space.dtype))
