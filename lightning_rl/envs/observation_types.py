"""The setting `observation`: the state of a pixel environment as its observation, or images of a vector environment."""

import dataclasses
import sys
from collections.abc import Collection
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from lightning_rl.envs.base import LazyRenderEnv, LazyRenderWrapper, Observation, make_privileged_space
from lightning_rl.envs.gymnasium_adapter import GymnasiumAdapter
from lightning_rl.envs.observation_conversion import read_vectors
from lightning_rl.envs.observation_layout import ConversionConfig, infer_layout, list_vector_names
from lightning_rl.errors import UsageError
from lightning_rl.runtime.opengl import load_opengl


class StateObservation(LazyRenderWrapper):
    """Observes one flat `vector` of all keys of `simulator` except its images and their `mask`.

    Args:
        simulator: The environment.
        name: The environment's name, for the error message.
        image_layout: The setting of that name.

    Raises:
        UsageError: If `simulator` has only images.
    """

    def __init__(self, simulator: LazyRenderEnv, name: str, image_layout: str = "auto") -> None:
        super().__init__(simulator)
        vector_names = list_vector_names(simulator.observation_space, image_layout)
        if not vector_names:
            raise UsageError(f"observation=state requires a state or another vector, but env={name} has only images.")
        self._vector_names = vector_names
        layout = infer_layout(simulator.observation_space, self.select_vectors(ConversionConfig()), name)
        self._vectors = layout.vectors
        low, high = np.array([layout.vector_low, layout.vector_high], np.float32)
        self.observation_space = spaces.Dict(vector=spaces.Box(low, high))

    def select_vectors(self, conversion: ConversionConfig) -> ConversionConfig:
        """Return `conversion` with the settings that compute `vector` from the observations of `simulator`.

        Raises:
            UsageError: If `conversion` selects keys itself.
        """
        if conversion.policy_keys is not None or conversion.privileged_keys:
            raise UsageError(
                f"observation=state sets policy_keys=[{','.join(self._vector_names)}]. Leave either observation, or "
                "policy_keys and privileged_keys, unset."
            )
        return dataclasses.replace(
            conversion, policy_keys=self._vector_names, privileged_keys=(), image_layout="flatten"
        )

    def observe(self, keys: Collection[str]) -> Observation:
        """Return `vector`, without rendering."""
        raw_obs = self.simulator.observe({vector.path[0] for vector in self._vectors})
        return {"vector": read_vectors(raw_obs, self._vectors)}


class ImageSource(Protocol):
    """Renders the current state of one environment."""

    def render_observation(self, keys: Collection[str]) -> Observation:
        """Render `pixels` (uint8 [H, W, 3]) and `mask` (uint8 [H, W]), each only if it is in `keys`."""

    def close(self) -> None:
        """Release the rendering resources."""


class PixelObservation(LazyRenderWrapper):
    """Observes `pixels`, which are rendered on request, and the observation of `simulator` as the privileged `state`.

    A MuJoCo environment also gets a privileged `mask`.

    Args:
        simulator: The adapter of `env`.
        env: A Gymnasium environment without images.
        name: The environment's name, for error messages.
        image_size: The height and width of the images, in pixels.
        camera: The name or index of a MuJoCo camera; None for the environment's own.
        stock_renderer: Whether to keep a MuJoCo model's rendering quality settings.

    Raises:
        UsageError: If `env` cannot render.
    """

    def __init__(
        self,
        simulator: LazyRenderEnv,
        env: gymnasium.Env,
        name: str,
        image_size: int,
        camera: str | None,
        stock_renderer: bool,
    ) -> None:
        super().__init__(simulator)
        self._state = StateObservation(simulator, name, "flatten")
        state_dim = spaces.flatdim(self._state.observation_space)
        subspaces = dict(make_privileged_space(image_size, state_dim).spaces)
        self._images: ImageSource
        if is_mujoco_env(env):
            load_opengl()
            from lightning_rl.envs.mujoco_images import MujocoImages

            self._images = MujocoImages(env.unwrapped, camera, image_size, stock_renderer)
        else:
            self._images = _ResizedImages(env, name, image_size)
            del subspaces["mask"]
        self.observation_space = spaces.Dict(subspaces, sort_keys=False)

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the current observation's `keys`."""
        obs = self._images.render_observation(keys)
        if "state" in keys:
            obs["state"] = self._state.observe(["vector"])["vector"]
        return obs

    def render(self) -> Any:
        """Return the current `pixels`."""
        return self.observe(["pixels"])["pixels"]

    def close(self) -> None:
        """Close the renderer and the environment."""
        self._images.close()
        super().close()


class RenderedObservation(gymnasium.ObservationWrapper):
    """Observes all keys of a `PixelObservation` at every frame, so that a user's wrappers can change the images.

    Args:
        adapter: The adapter of the environment to wrap.
        pixel_observation: The renderer of `adapter`.
    """

    def __init__(self, adapter: GymnasiumAdapter, pixel_observation: PixelObservation) -> None:
        super().__init__(adapter.env)
        self._adapter, self._pixel_observation = adapter, pixel_observation
        self.observation_space = pixel_observation.observation_space

    def observation(self, observation: Any) -> Observation:
        """Return the current images, and `observation` as the `state`."""
        self._adapter.raw_obs = observation
        return self._pixel_observation.observe(self._pixel_observation.observation_space.spaces)

    def close(self) -> None:
        """Close the renderer and the environment."""
        self._pixel_observation.close()


def is_mujoco_env(env: gymnasium.Env) -> bool:
    """Return whether `env` has a MuJoCo model that it renders with Gymnasium's `MujocoRenderer`."""
    mujoco, base_env = sys.modules.get("mujoco"), env.unwrapped
    has_model = mujoco is not None and isinstance(getattr(base_env, "model", None), mujoco.MjModel)
    return has_model and hasattr(base_env, "mujoco_renderer")


class _ResizedImages:
    """The results of an environment's own `render`, resized to a square."""

    def __init__(self, env: gymnasium.Env, name: str, image_size: int) -> None:
        if env.render_mode != "rgb_array":
            raise UsageError(
                f"observation=pixels requires render_mode='rgb_array', but env={name} has "
                f"render_mode={env.render_mode!r}. List it in metadata['render_modes'] and accept it as an argument."
            )
        self._env, self._name, self._image_size = env, name, image_size

    def render_observation(self, keys: Collection[str]) -> Observation:
        if "pixels" not in keys:
            return {}
        image = np.asarray(self._env.render())
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise UsageError(
                f"observation=pixels requires uint8 [H, W, 3] from render, but env={self._name} returned "
                f"{image.dtype} {list(image.shape)}."
            )
        # Area averaging keeps lines that are thinner than an output pixel.
        return {"pixels": np.array(Image.fromarray(image).resize((self._image_size,) * 2, Image.Resampling.BOX))}

    def close(self) -> None:
        pass
