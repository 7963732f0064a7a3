"""Environment names, their test modes, and the factory functions that create environments."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import gymnasium

from lightning_rl.envs.action_repeat import ActionRepeatEnv
from lightning_rl.envs.base import LazyRenderEnv, LazyRenderWrapper
from lightning_rl.envs.callables import find_callable, is_local_name, restore_local_callables, serialize_local_callables
from lightning_rl.envs.compatibility import ApiChecker, reject_old_gym_id, reject_running_statistics
from lightning_rl.envs.controllers import LabeledEnv
from lightning_rl.envs.dmcgb2_protocol import DMCGB2_MODES, check_published_camera, check_published_geometry
from lightning_rl.envs.gymnasium_adapter import GymnasiumAdapter
from lightning_rl.envs.gymnasium_factory import apply_wrappers, make_gymnasium_env
from lightning_rl.envs.gymnasium_interface import GymnasiumInterface
from lightning_rl.envs.observation_layout import ConversionConfig, has_images
from lightning_rl.envs.observation_types import PixelObservation, RenderedObservation, StateObservation, is_mujoco_env
from lightning_rl.envs.time_limit import iterate_wrappers, limit_episodes
from lightning_rl.errors import UsageError, make_unknown_name_error
from lightning_rl.registration import DMC_TASKS, DRAWER_TASKS, METAWORLD_TASKS, TASKS_BY_ID
from lightning_rl.runtime.opengl import load_opengl

EnvT = TypeVar("EnvT", bound=gymnasium.Env)

MODES = {
    "dmc": ("train", "color_easy", "color_hard", "video_easy", "video_hard", "video_synthetic", *DMCGB2_MODES),
    "drawer": ("train", "black", "blanket", "fabric", "metal", "marble", "wood"),
    # No Meta-World scene uses the texture of a test mode.
    "metaworld": ("train", "black", "blanket", "fabric", "granite", "marble", "wood"),
    "gym": ("train",),
}


@dataclass(frozen=True)
class EnvConfig:
    """The settings that determine an environment's dynamics and observations.

    Attributes:
        name: A canonical environment name; see `get_canonical_name`.
        mode: One of the `MODES` of the environment's family.
        action_repeat: Frames in one agent step.
        image_size: The height and width of rendered images, in pixels.
        videos: The directory that contains `video_easy/` and `video_hard/`; None for that of `make assets`.
        stock_renderer: Whether to keep the simulator's own, slower rendering quality settings.
        episode_frames: The frame count at which episodes are truncated; None for the environment's own limit.
        observation: "state" to remove the images, "pixels" to render them for a vector environment, or "auto".
        camera: The name or index of a MuJoCo camera; None for the environment's default.
        proprioception: Whether a Meta-World task's policy observes the hand's position and the gripper's opening.
        env_kwargs: Keyword arguments for `gymnasium.make`, or for the function that `name` refers to.
        wrappers: The names of callables that wrap the environment, innermost first.
        changes: How the environment differs from the one that the policy was trained in; see `mark_changes`.
        rejects_running_statistics: Whether a wrapper with running statistics is an error. A stored run may have one.
        conversion: How observations and actions are converted.
        teacher: `scripted` or the name of a controller, whose action can then be observed; see `LabeledEnv`.
    """

    name: str
    mode: str = "train"
    action_repeat: int = 1
    image_size: int = 84
    videos: Path | None = None
    stock_renderer: bool = False
    episode_frames: int | None = None
    observation: str = "auto"
    camera: str | None = None
    proprioception: bool = False
    env_kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    wrappers: tuple[str, ...] = ()
    changes: str = ""
    rejects_running_statistics: bool = False
    conversion: ConversionConfig = ConversionConfig()
    teacher: str | None = None

    def mark_changes(self, original: "EnvConfig") -> "EnvConfig":
        """Return a copy whose `changes` lists, as `setting=value`, how this environment differs from `original`."""
        before, after = original._flatten_variable_settings(), self._flatten_variable_settings()
        names = [name for name in after | before if before.get(name) != after.get(name)]
        changes = " ".join(f"{name}={after.get(name, 'unset')}" for name in names)
        return dataclasses.replace(self, changes=changes, rejects_running_statistics=bool(changes))

    def annotate_score(self, score: Mapping[str, Any]) -> dict[str, Any]:
        """Return `score` with `changes` added to its `source`, by which reports separate scores."""
        source = "; ".join(filter(None, [self.changes, score.get("source")]))
        return {**score, "source": source} if source else dict(score)

    def __reduce__(self) -> tuple[Any, ...]:
        names = filter(None, [self.name, *self.wrappers, self.teacher])
        return _restore_env_config, (dict(vars(self)), serialize_local_callables(names))

    def _flatten_variable_settings(self) -> dict[str, str]:
        kwargs = {f"env_kwargs.{key}": json.dumps(value) for key, value in sorted(self.env_kwargs.items())}
        return {"env": self.name, **kwargs, "wrappers": f"[{','.join(self.wrappers)}]", "camera": str(self.camera)}


def _restore_env_config(values: dict[str, Any], pickled_callables: dict[str, bytes]) -> EnvConfig:
    restore_local_callables(pickled_callables)
    return EnvConfig(**values)


def get_env_family(name: str) -> str:
    """Return `dmc`, `drawer`, `metaworld` or `gym` for the environment `name`, without importing a simulator."""
    if name in DRAWER_TASKS:
        return "drawer"
    if name in METAWORLD_TASKS:
        return "metaworld"
    return "dmc" if name in DMC_TASKS and name not in gymnasium.registry else "gym"


def get_canonical_name(input_name: str) -> str:
    """Return the environment name that matches `input_name`, ignoring case.

    Args:
        input_name: A name; `module:Id` to import the module that registers an id; or `module:function`. The Gymnasium
            id of a built-in task gives that task's name.

    Raises:
        UsageError: If the module cannot be imported or no environment matches.
    """
    module, _, name = input_name.rpartition(":")
    # A run's policy can be loaded without the program that defined its environment.
    if is_local_name(input_name) or find_callable(input_name, "env") is not None:
        return input_name
    if name in TASKS_BY_ID:
        return TASKS_BY_ID[name]
    known_names = [env_id for env_id in gymnasium.registry if env_id not in TASKS_BY_ID]
    known_names += [] if module else TASKS_BY_ID.values()
    by_lower_case = {candidate.lower(): candidate for candidate in known_names}
    if name.lower() not in by_lower_case:
        reject_old_gym_id(name)
        raise make_unknown_name_error("env", name, known_names)
    canonical_name = name if name in known_names else by_lower_case[name.lower()]
    return f"{module}:{canonical_name}" if module else canonical_name


def check_mode(name: str, mode: str, variant_names: Iterable[str] = ()) -> None:
    """Raise `UsageError` unless the environment `name` supports `mode`, or `mode` is in `variant_names`."""
    supported_modes = [*MODES[get_env_family(name)], *variant_names]
    if mode in supported_modes:
        check_published_geometry(name, mode)
        return
    if any(mode in modes for modes in MODES.values()):
        raise UsageError(f"env={name} does not support mode '{mode}'. Its modes are: {', '.join(supported_modes)}.")
    raise make_unknown_name_error("mode", mode, supported_modes)


def make_env(config: EnvConfig, render: bool = False) -> gymnasium.Env:
    """Create a Gymnasium environment with its wrappers and time limit, and no action repeat or frame stacking.

    Args:
        config: The environment's settings. Its `observation` is applied by `make_simulator`, except that wrappers
            receive the images of `observation=pixels`.
        render: Whether to request `render_mode="rgb_array"` from a Gymnasium environment that supports it.

    Raises:
        UsageError: If the environment cannot be created with these settings.
    """
    check_mode(config.name, config.mode)
    if get_env_family(config.name) != "gym":
        return _make_builtin_env(config)
    with _close_on_error(make_gymnasium_env(config.name, config.env_kwargs, render)) as env:
        if config.wrappers and _requires_rendering(adapter := GymnasiumAdapter(ApiChecker(env, config.name)), config):
            env = RenderedObservation(adapter, _make_pixel_observation(adapter, config))
    with _close_on_error(env):
        return _wrap_env(env, config)


def make_simulator(config: EnvConfig, render: bool = False) -> LazyRenderEnv:
    """Create an environment with the observations that `config.observation` selects. See `make_env`."""
    with _close_on_error(make_env(config, render or config.observation == "pixels")) as env:
        return _select_observations(env, config)


def _select_observations(env: gymnasium.Env, config: EnvConfig) -> LazyRenderEnv:
    if isinstance(env, LazyRenderEnv):
        simulator = StateObservation(env, config.name) if config.observation == "state" else env
        return _WrappedBuiltinEnv(simulator, config) if config.wrappers else simulator

    simulator = GymnasiumAdapter(env)
    if any(isinstance(wrapper, RenderedObservation) for wrapper in iterate_wrappers(env)):
        return LazyRenderWrapper(simulator)  # `evaluate_policy` would pass all keys of a plain adapter to the policy
    if _requires_rendering(simulator, config):
        return _make_pixel_observation(simulator, config)
    if config.observation == "pixels":
        raise UsageError(
            f"observation=pixels has no effect on env={config.name}, which has images of its own. Leave it unset, and "
            "change their size in a wrapper."
        )
    _reject_camera(config)
    image_layout = config.conversion.image_layout
    if config.observation == "state" and has_images(simulator.observation_space, image_layout):
        return StateObservation(simulator, config.name, image_layout)
    return simulator


def _requires_rendering(adapter: GymnasiumAdapter, config: EnvConfig) -> bool:
    return config.observation == "pixels" and not has_images(adapter.observation_space, config.conversion.image_layout)


def _make_pixel_observation(adapter: GymnasiumAdapter, config: EnvConfig) -> PixelObservation:
    if not is_mujoco_env(adapter.env):
        _reject_camera(config)
        if config.stock_renderer:
            raise UsageError(f"stock_renderer=True has no effect on env={config.name}, which is not a MuJoCo model.")
    return PixelObservation(adapter, adapter.env, config.name, config.image_size, config.camera, config.stock_renderer)


def _reject_camera(config: EnvConfig) -> None:
    if config.camera is not None:
        raise UsageError(
            f"camera={config.camera} has no effect on env={config.name}. It requires a built-in task, or a Gymnasium "
            "MuJoCo environment without images of its own and observation=pixels."
        )


def make_action_repeat_env(config: EnvConfig, render: bool = False) -> ActionRepeatEnv:
    """Create the environment that training and evaluation step. `config` and `render` are as in `make_env`."""
    with _close_on_error(make_simulator(config, render)) as simulator:
        conversion = config.conversion
        if isinstance(simulator, StateObservation):  # the spaces name the environment's keys, which `act` reads
            conversion = simulator.select_vectors(conversion)
            simulator = simulator.simulator
        arguments = config.name, simulator, config.action_repeat, config.episode_frames, conversion
        return ActionRepeatEnv(*arguments) if config.teacher is None else LabeledEnv(config.teacher, *arguments)


@contextlib.contextmanager
def _close_on_error(env: EnvT) -> Iterator[EnvT]:
    try:
        yield env
    except BaseException:
        env.close()
        raise


def _make_builtin_env(config: EnvConfig) -> LazyRenderEnv:
    if config.env_kwargs:
        raise UsageError(f"env={config.name} is built in and has no arguments, got env_kwargs={config.env_kwargs}.")
    load_opengl()
    image_settings = config.image_size, config.stock_renderer, config.camera
    if config.name in DRAWER_TASKS:
        from lightning_rl.envs.drawer_world import DrawerWorldEnv

        return DrawerWorldEnv(config.name, config.mode, *image_settings)
    if config.name in METAWORLD_TASKS:
        from lightning_rl.envs.meta_world import MetaWorldEnv

        return MetaWorldEnv(METAWORLD_TASKS[config.name], config.mode, *image_settings, config.proprioception)
    from lightning_rl.envs.dmc import DMControlEnv
    from lightning_rl.envs.dmcgb2_modes import make_dmcgb2_mode
    from lightning_rl.envs.visual_modes import make_visual_mode

    domain, task = DMC_TASKS[config.name]
    if config.mode in DMCGB2_MODES:
        check_published_camera(domain, config.mode, config.camera)
        visual_mode = make_dmcgb2_mode(config.mode, domain, config.videos)
    else:
        visual_mode = make_visual_mode(config.mode, config.image_size, config.videos)
    return DMControlEnv(domain, task, visual_mode, *image_settings)


def _wrap_env(env: gymnasium.Env, config: EnvConfig) -> gymnasium.Env:
    env = apply_wrappers(env, config.name, config.wrappers)
    if config.rejects_running_statistics:
        reject_running_statistics(env, config.name)
    return limit_episodes(env, config.name, config.episode_frames)


class _WrappedBuiltinEnv(LazyRenderWrapper):
    """A built-in task inside a user's wrappers. They receive every frame's observation, so every frame is rendered."""

    def __init__(self, simulator: LazyRenderEnv, config: EnvConfig) -> None:
        self._interface = GymnasiumInterface(simulator, 1, None, privileged=True, render_mode="rgb_array")
        super().__init__(GymnasiumAdapter(_wrap_env(self._interface, config)))
        self.typical_episode_frames = simulator.typical_episode_frames

    def start_episode(self, seed: int, episode_index: int) -> None:
        self._interface.next_episode_index = episode_index
        super().start_episode(seed, episode_index)

    def get_provenance(self, episode_count: int) -> dict[str, Any]:
        return self._interface.simulator.get_provenance(episode_count)
