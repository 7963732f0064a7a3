"""The built-in tasks as ordinary Gymnasium environments, for other libraries."""

from pathlib import Path
from typing import Literal

from lightning_rl.envs.gymnasium_interface import GymnasiumInterface
from lightning_rl.envs.registry import EnvConfig, get_env_family, make_simulator
from lightning_rl.errors import UsageError, check_positive_integer
from lightning_rl.spaces import DEFAULT_FRAME_STACK

# The action repeats of DMControl-GB, DrawerWorld and DrM on Meta-World, by task or by family.
_BENCHMARK_ACTION_REPEATS = {"cartpole_swingup": 8, "finger_spin": 2, "dmc": 4, "drawer": 2, "metaworld": 2}


def get_benchmark_action_repeat(name: str) -> int:
    """Return the action repeat with which the environment `name` is published, or 1 if it is not built in."""
    return _BENCHMARK_ACTION_REPEATS.get(name) or _BENCHMARK_ACTION_REPEATS.get(get_env_family(name), 1)


def make_registered_env(
    task: str,
    mode: str = "train",
    *,
    observation: Literal["pixels", "state"] = "pixels",
    privileged: bool = False,
    action_repeat: int | None = None,
    frame_stack: int = DEFAULT_FRAME_STACK,
    image_size: int = 84,
    camera: str | int | None = None,
    proprioception: bool = False,
    videos: str | Path | None = None,
    stock_renderer: bool = False,
    render_mode: str | None = None,
) -> GymnasiumInterface:
    """Create the environment `lightning_rl/TASK-v0`. `gymnasium.make` passes its keyword arguments to this function.

    Args:
        task: A built-in task, such as "walker_walk".
        mode: The visual mode.
        observation: "pixels" for uint8 [3 * frame_stack, H, W] with the oldest frame first, or "state" for a vector.
        privileged: Whether observations are dictionaries of `pixels`, `state` and `mask`.
        action_repeat: Frames in one step; None for the benchmark's value.
        frame_stack: The number of consecutive images in an observation.
        image_size: The height and width of the images, in pixels.
        camera: The name or index of a camera of the model; None for the benchmark's.
        proprioception: Whether a Meta-World task observes a dictionary of `pixels` and `proprioception`.
        videos: The directory that contains `video_easy/` and `video_hard/`; None for that of `make assets`.
        stock_renderer: Whether to keep the simulator's own, slower rendering quality settings.
        render_mode: None or "rgb_array".

    Raises:
        UsageError: If an argument is invalid.
    """
    if action_repeat is None:
        action_repeat = get_benchmark_action_repeat(task)
    for name, value in {"action_repeat": action_repeat, "frame_stack": frame_stack, "image_size": image_size}.items():
        check_positive_integer(name, value)
    if observation not in ("pixels", "state"):
        raise UsageError(f"observation must be 'pixels' or 'state', got {observation!r}.")
    if render_mode not in (None, "rgb_array"):
        raise UsageError(f"render_mode must be None or 'rgb_array', got {render_mode!r}.")
    if proprioception and (get_env_family(task) != "metaworld" or observation != "pixels"):
        raise UsageError(
            f"proprioception=True requires a Meta-World task and observation='pixels', got {task} and {observation!r}."
        )
    config = EnvConfig(
        task,
        mode,
        image_size=image_size,
        videos=None if videos is None else Path(videos),
        stock_renderer=stock_renderer,
        observation=observation,
        camera=None if camera is None else str(camera),
        proprioception=proprioception,
    )
    return GymnasiumInterface(make_simulator(config), action_repeat, frame_stack, privileged, render_mode)
