"""An environment's observation and action spaces and its step result, in types that need no simulator."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DEFAULT_FRAME_STACK = 3

# The class labels of a privileged `mask`. A boolean foreground mask uses the first two.
BACKGROUND, FOREGROUND, GROUND = 0, 1, 2

# The name of an observation that is not a Dict, and of the input of an exported policy that has only one.
OBSERVATION_NAME = "observation"

# The observation key of an external teacher's action, [A] in [-1, 1]. It is not among the keys of `Spaces.shapes`.
TEACHER_ACTION_KEY = "teacher_action"

# The observation keys of the current state as a randomly rotated camera sees it: its image [3, H, W], its mask [H, W],
# and its pan, tilt, roll and field of view in degrees [4]. They are not among the keys of `Spaces.shapes` either.
ROTATED_VIEW_KEYS = ("rotated_pixels", "rotated_mask", "rotated_camera")


class StepResult(NamedTuple):
    """The outcome of one agent step. `reward` is summed over the repeated frames."""

    reward: float
    terminated: bool
    truncated: bool

    @property
    def done(self) -> bool:
        """Whether the episode ended."""
        return self.terminated or self.truncated


@dataclass(frozen=True)
class ObservationField:
    """One array in an environment's own observation.

    Attributes:
        path: The Dict keys and Tuple indices that lead to the array.
        shape: Its shape in the environment.
        dtype: The name of its NumPy dtype in the environment.
    """

    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str

    @property
    def name(self) -> str:
        """The components of `path`, joined by dots."""
        return format_key_path(self.path)


@dataclass(frozen=True)
class VectorField(ObservationField):
    """An array that is flattened.

    Attributes:
        size: The number of elements after flattening.
        encoding: Unless the space is a `Box` or `MultiBinary`, its class name and the arguments of its constructor.
    """

    size: int
    encoding: tuple[str, dict[str, Any]] | None = None


@dataclass(frozen=True)
class ImageField(ObservationField):
    """An image: [H, W], or [C, H, W] or [H, W, C] with an optional leading axis of stacked frames.

    Attributes:
        channels_last: Whether the channels are the last axis.
        low: The lower bound of each channel of `frame_shape`.
        high: The corresponding upper bounds.
        is_rgba: Whether four channels are RGB with alpha or depth, instead of four stacked frames.
    """

    channels_last: bool
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_rgba: bool = False

    @property
    def channel_count(self) -> int:
        """The size of the channel axis, or 1 if there is none."""
        return 1 if len(self.shape) == 2 else self.shape[-1 if self.channels_last else -3]

    @functools.cached_property
    def frame_shape(self) -> tuple[int, int, int]:
        """The channels-first shape, in which stacked frames are concatenated along the channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return math.prod(self.shape) // (height * width), height, width

    @property
    def channel_groups(self) -> tuple[int, ...]:
        """The sizes of consecutive groups of channels: 3 for RGB, and 1 for grayscale, depth or alpha."""
        channel_count = self.channel_count
        if channel_count % 3 == 0:
            groups = (3,) * (channel_count // 3)
        else:
            groups = (3, 1) if channel_count == 4 and self.is_rgba else (1,) * channel_count
        return groups * (self.frame_shape[0] // channel_count)

    @property
    def is_stacked(self) -> bool:
        """Whether the image has more channels than one grayscale, RGB or RGBA frame."""
        return self.channel_groups not in ((1,), (3,), (3, 1))

    @functools.cached_property
    def is_8_bit(self) -> bool:
        """Whether the values are uint8 from 0 to 255, which need no scaling."""
        return self.dtype == "uint8" and {*self.low, *self.high} == {0, 255}

    @property
    def fits_uint8(self) -> bool:
        """Whether uint8 storage is lossless: the image is uint8, or RGB with the usual bounds of scaled 8-bit color."""
        has_color_range = {*self.low, *self.high} in ({0, 1}, {-1, 1}, {0, 255})
        return self.dtype in ("uint8", "bool") or (set(self.channel_groups) == {3} and has_color_range)


@dataclass(frozen=True)
class FrameFormat:
    """The channels of a stack of frames.

    Attributes:
        channel_groups: The `ImageField.channel_groups` of all images of one step.
        frame_stack: The number of consecutive steps.
        dtype: "uint8" or "float32". Values are in [0, 255] with either.
    """

    channel_groups: tuple[int, ...] = (3,)
    frame_stack: int = DEFAULT_FRAME_STACK
    dtype: str = "uint8"

    @property
    def channel_count(self) -> int:
        """The number of channels of the stack."""
        return self.frame_stack * sum(self.channel_groups)

    @property
    def is_single_rgb(self) -> bool:
        """Whether each step has exactly one image, which is 8-bit RGB."""
        return self.channel_groups == (3,) and self.dtype == "uint8"


@dataclass(frozen=True)
class Spaces:
    """The observation and action spaces as a method receives them.

    Methods output continuous actions in [-1, 1] and discrete actions as indices from 0.

    Attributes:
        shapes: The shape of each observation key for one step. The policy's inputs are `pixels` ([C, H, W], the
            channels of all of its images), `vector` ([N], all of its other inputs) or both. `state` ([S], the
            privileged vectors followed by `vector`) and `mask` ([H, W]) are privileged.
        action_size: The number of action dimensions, or of discrete actions.
        discrete: Whether actions are discrete.
        action_start: The environment's value for action 0 of a `Discrete` space.
        action_low: The environment's lower bound for each action dimension. Empty for a `Discrete` space.
        action_high: The corresponding upper bounds, which are inclusive.
        vector_low: The lower bound of each element of `vector`.
        vector_high: The corresponding upper bounds.
        frame_stack: The number of consecutive steps of `primary_key` that a policy reads. 0 selects 3 for `pixels` and
            1 for `vector`.
        rounds_actions: Whether continuous actions are rounded to integers.
        action_shape: The shape of the environment's actions; None for a flat one.
        action_dtype: The name of their dtype; None for float32 or, if they are discrete, int64.
        images: The sources of `pixels`. By default, one RGB image named `pixels`.
        vectors: The sources of `vector`. By default, one array that is the whole observation.
        privileged_names: The names of the sources of `state` and `mask` that a policy does not receive.
        unused_names: The names of the arrays that no method receives.
        has_default_sources: Whether `images` and `vectors` are the defaults, as in a checkpoint of release 0.1, and
            so do not describe the environment's own arrays.
        has_rotated_view: Whether a phase can observe `ROTATED_VIEW_KEYS`.
    """

    shapes: dict[str, tuple[int, ...]]
    action_size: int
    discrete: bool = False
    action_start: int = 0
    action_low: list[float] = field(default_factory=list)
    action_high: list[float] = field(default_factory=list)
    vector_low: list[float] = field(default_factory=list)
    vector_high: list[float] = field(default_factory=list)
    frame_stack: int = 0
    rounds_actions: bool = False
    # Spaces that differ only in the following fields have the same networks and the same replay buffer.
    action_shape: tuple[int, ...] | None = field(default=None, compare=False)
    action_dtype: str | None = field(default=None, compare=False)
    images: tuple[ImageField, ...] = field(default=(), compare=False)
    vectors: tuple[VectorField, ...] = field(default=(), compare=False)
    privileged_names: tuple[str, ...] = field(default=(), compare=False)
    unused_names: tuple[str, ...] = field(default=(), compare=False)
    has_default_sources: bool = field(default=False, compare=False)
    has_rotated_view: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        """Complete the defaults, and restore the fields that `dataclasses.asdict` converted to dictionaries."""
        images = tuple(ImageField(**image) if isinstance(image, dict) else image for image in self.images)
        vectors = tuple(VectorField(**vector) if isinstance(vector, dict) else vector for vector in self.vectors)
        vars(self).update(has_default_sources=self.has_default_sources or not (images or vectors))
        if "pixels" in self.shapes and not images:
            images = (ImageField(("pixels",), (*self.image_shape, 3), "uint8", True, (0,) * 3, (255,) * 3),)
        if "vector" in self.shapes and not vectors:
            vectors = (VectorField((OBSERVATION_NAME,), self.shapes["vector"], "float32", self.shapes["vector"][0]),)
        frame_stack = self.frame_stack or (DEFAULT_FRAME_STACK if images else 1)
        vars(self).update(images=images, vectors=vectors, frame_stack=frame_stack)  # the class is frozen

    @property
    def primary_key(self) -> str:
        """The observation key that is stacked: `pixels` if there is an image, else `vector`."""
        return "pixels" if "pixels" in self.shapes else "vector"

    @property
    def policy_observation_keys(self) -> tuple[str, ...]:
        """The observation keys that a deployed policy receives. All others are privileged."""
        return tuple(key for key in ("pixels", "vector") if key in self.shapes)

    @property
    def policy_fields(self) -> tuple[ImageField | VectorField, ...]:
        """The environment's arrays that a policy reads: `images`, then `vectors`."""
        return *self.images, *self.vectors

    @property
    def image_shape(self) -> tuple[int, int]:
        """The height and width of `pixels`."""
        _, height, width = self.shapes["pixels"]
        return height, width

    @functools.cached_property
    def frame_format(self) -> FrameFormat:
        """The channels of stacked `pixels`."""
        return make_frame_format(self.images, self.frame_stack)

    @property
    def has_integer_actions(self) -> bool:
        """Whether the environment's actions are arrays of integers."""
        return self.action_dtype is not None and not self.action_dtype.startswith("float")

    def get_shape(self, key: str) -> tuple[int, ...]:
        """Return the shape of the observation key `key` for one step."""
        if key in ROTATED_VIEW_KEYS:
            return ((3, *self.image_shape), self.image_shape, (4,))[ROTATED_VIEW_KEYS.index(key)]
        return (self.action_size,) if key == TEACHER_ACTION_KEY else self.shapes[key]

    def get_dtype(self, key: str) -> str:
        """Return the name of the dtype of the observation key `key`."""
        if key in ("mask", "rotated_pixels", "rotated_mask"):
            return "uint8"
        return self.frame_format.dtype if key == "pixels" else "float32"

    def format_description(self) -> str:
        """Return a phrase for error messages that names the observation keys and the action type."""
        action_type = "discrete" if self.discrete else "continuous"
        return f"has the observation keys {', '.join(self.shapes)} and {action_type} actions"


def format_key_path(path: tuple[Any, ...]) -> str:
    """Return the name of the array at `path` in an observation, such as `robot.joints`."""
    return ".".join(map(str, path))


def make_frame_format(images: tuple[ImageField, ...], frame_stack: int) -> FrameFormat:
    """Return the format of `frame_stack` consecutive steps of `images`."""
    channel_groups = tuple(size for image in images for size in image.channel_groups)
    return FrameFormat(channel_groups, frame_stack, "uint8" if all(image.fits_uint8 for image in images) else "float32")
