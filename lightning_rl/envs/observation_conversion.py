"""Conversion of an environment's observations, which training, evaluation, `act` and exported policies share.

`read_image` and `read_vectors` extract the inputs of an exported policy. `merge_images` accepts NumPy arrays and torch
tensors, so an exported graph contains the code that training runs.
"""

import functools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from lightning_rl.envs.base import Observation
from lightning_rl.envs.observation_layout import ObservationLayout, move_channels_first
from lightning_rl.envs.space_serialization import deserialize_space
from lightning_rl.spaces import ImageField, ObservationField, Spaces, VectorField

MAX_BOUNDED_RANGE = 1e6  # a wider range of pixel values is treated as unbounded
BOUNDS_TOLERANCE = 0.5  # the fraction of its range by which a pixel may exceed its bounds, as sensor noise does


class ObservationMismatch(ValueError):
    """An observation does not match its space. The message names the array and the difference."""


def convert_observation(
    raw_obs: Mapping[Any, Any], keys: Collection[str], layout: ObservationLayout, env_spaces: Spaces, is_first: bool
) -> Observation:
    """Compute observation keys for one step.

    Args:
        raw_obs: The environment's observation. It must contain the sources of `keys`.
        keys: Any of the keys of `env_spaces.shapes`.
        layout: The sources of each key.
        env_spaces: The spaces that were derived from `layout`.
        is_first: As in `read_image`.

    Returns:
        Arrays that share no memory with `raw_obs`.

    Raises:
        ObservationMismatch: If `raw_obs` does not match the observation space.
    """
    obs = {}
    for key in keys:
        if key == "pixels":
            images = [read_image(raw_obs, image, is_first) for image in layout.images]
            obs[key] = merge_images(np, images, env_spaces)[0]
        elif key == "mask":
            assert layout.mask is not None
            obs[key] = _read_array(raw_obs, layout.mask, np.uint8).reshape(env_spaces.image_shape)
        else:
            obs[key] = read_vectors(raw_obs, layout.sources[key])
    return obs


def read_vectors(raw_obs: Any, vectors: Sequence[VectorField]) -> np.ndarray:
    """Return the concatenation of the flattened `vectors` of `raw_obs`, as float32. Discrete values are one-hot."""
    arrays = [
        _read_array(raw_obs, vector, np.float32).reshape(-1)
        if vector.encoding is None
        else _encode_vector(raw_obs, vector)
        for vector in vectors
    ]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def read_image(raw_obs: Any, image: ImageField, is_first: bool = False) -> np.ndarray:
    """Return the `image` of `raw_obs` with its `frame_shape` and unscaled values, in the dtype of `get_input_dtype`.

    If `is_first`, `raw_obs` is an instance's first observation, and values in (0, 1] are rejected for a float space
    from 0 to 255. In a later observation, they are a dark frame.
    """
    array = _read_array(raw_obs, image, None)
    if array.shape != image.shape:
        raise ObservationMismatch(f"'{image.name}' has the shape {list(array.shape)} instead of {list(image.shape)}")
    if not (image.is_8_bit and array.dtype == np.uint8):
        _check_pixel_values(array, image, is_first)
    return move_channels_first(array.astype(get_input_dtype(image), copy=False), image.channels_last)


def get_input_dtype(image: ImageField) -> str:
    """Return the name of the dtype in which an exported policy receives `image`."""
    return "uint8" if image.dtype == "uint8" else "float32"


def merge_images(library: ModuleType, arrays: Sequence[Any], env_spaces: Spaces) -> Any:
    """Scale images to [0, 255], resize them to a common size, and concatenate their channels.

    Args:
        library: `numpy` or `torch`.
        arrays: For each of `env_spaces.images`, the results of `read_image` for N steps, in any shape [..., H, W].
        env_spaces: The environment's spaces.

    Returns:
        `pixels` of each step, [N, *env_spaces.shapes["pixels"]].
    """
    frames = []
    for array, image in zip(arrays, env_spaces.images, strict=True):
        array = array.reshape(-1, *image.frame_shape)
        if image.is_8_bit and len(arrays) == 1:
            return array
        dtype = getattr(library, env_spaces.get_dtype("pixels"))
        if not image.is_8_bit:
            array = _scale_pixels(library, cast_array(array, library.float32), image)
            array = array.round() if dtype == library.uint8 else array
        frames.append(_resize_nearest(library, cast_array(array, dtype), env_spaces.image_shape))
    return library.concatenate(frames, axis=1)


def cast_array(array: Any, dtype: Any) -> Any:
    """Return a NumPy array or a torch tensor in the `dtype` of the same library."""
    return array.astype(dtype, copy=False) if isinstance(array, np.ndarray) else array.to(dtype)


def _scale_pixels(library: ModuleType, frames: Any, image: ImageField) -> Any:
    """Map each channel of `frames` [N, C, H, W] to [0, 255]: linearly if it is bounded, else logarithmically."""
    channels = []
    for index, (low, high) in enumerate(zip(image.low, image.high, strict=True)):
        channel = frames[:, index : index + 1]
        if high - low > MAX_BOUNDED_RANGE:
            channel = channel.clip(-MAX_BOUNDED_RANGE, MAX_BOUNDED_RANGE)  # a depth sensor may return infinity
            # The unit is unknown. A logarithm keeps the same contrast between x and 2x for any x above 1.
            channel, limit = library.sign(channel) * library.log(1 + abs(channel)), math.log1p(MAX_BOUNDED_RANGE)
            low, high = 0.0 if low >= 0 else -limit, limit
        channels.append(((channel - low) * (255 / (high - low or 1))).clip(0.0, 255.0))
    return library.concatenate(channels, axis=1)


def _resize_nearest(library: ModuleType, frames: Any, shape: tuple[int, int]) -> Any:
    if tuple(frames.shape[2:]) == shape:
        return frames
    rows, columns = (library.arange(size) * frames.shape[2 + axis] // size for axis, size in enumerate(shape))
    return frames[:, :, rows][:, :, :, columns]


def _check_pixel_values(array: np.ndarray, image: ImageField, is_first: bool) -> None:
    """Reject values that scaling or the conversion to uint8 would destroy."""
    low, high, minimum, maximum = min(image.low), max(image.high), float(array.min()), float(array.max())
    margin = 0 if image.dtype == "uint8" else BOUNDS_TOLERANCE * (high - low)
    is_unit_range = array.dtype.kind == "f" and image.fits_uint8 and high == 255 and 0 < maximum <= 1
    is_within_bounds = low - margin <= minimum <= maximum <= high + margin  # false for NaN
    if not is_within_bounds or (is_unit_range and (is_first or image.dtype == "uint8")):
        raise ObservationMismatch(
            f"'{image.name}' has the dtype {array.dtype} and values from {minimum:.3g} to {maximum:.3g}, but its "
            f"space has the dtype {image.dtype} and bounds of {low:g} and {high:g}"
        )


def _get_value(raw_obs: Any, field: ObservationField) -> Any:
    try:
        return functools.reduce(operator.getitem, field.path, raw_obs)
    except (LookupError, TypeError):
        raise ObservationMismatch(f"'{field.name}' is missing") from None


def _read_array(raw_obs: Any, field: ObservationField, dtype: Any) -> np.ndarray:
    """Return a copy, because an environment may overwrite its array in the next step."""
    value = _get_value(raw_obs, field)
    try:
        array = np.array(value, dtype)
    except (TypeError, ValueError):
        array = None
    if array is None or value is None or array.dtype.kind not in "fiub":
        raise ObservationMismatch(f"'{field.name}' is {str(value)[:80]}, which is not a numeric array")
    if array.shape != field.shape and array.size != np.prod(field.shape):
        raise ObservationMismatch(f"'{field.name}' has the shape {list(array.shape)} instead of {list(field.shape)}")
    return array


def _encode_vector(raw_obs: Any, vector: VectorField) -> np.ndarray:
    assert vector.encoding is not None
    space, value = deserialize_space(vector.encoding), _get_value(raw_obs, vector)
    try:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):  # these reject integers in a float dtype
            integers = np.asarray(value).reshape(space.shape)
            value = integers.astype(np.int64) if (integers % 1 == 0).all() else value
        if value in space:
            return np.array(spaces.flatten(space, value), np.float32)
    except (TypeError, ValueError):
        pass
    raise ObservationMismatch(f"'{vector.name}' is {str(value)[:80]}, which is not in {space}")
