"""The interface between a method and one environment: action repeat, action scaling and episode state."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightning_rl.envs.action_conversion import ActionDecoder, describe_action_space, format_action
from lightning_rl.envs.base import LazyRenderEnv, Observation
from lightning_rl.envs.observation_conversion import ObservationMismatch, convert_observation
from lightning_rl.envs.observation_layout import ConversionConfig, ObservationLayout, infer_layout
from lightning_rl.errors import TrainingError
from lightning_rl.spaces import ROTATED_VIEW_KEYS, Spaces, StepResult, VectorField

SUCCESS_KEYS = ("success", "success_loose")


@dataclass
class Episode:
    """The record of an episode, which may be in progress.

    Attributes:
        seed: The seed that the environment was reset with.
        total_reward: The undiscounted sum of rewards.
        actions: The method's action at each agent step.
        success_flags: The maximum over all frames of each of the `SUCCESS_KEYS` that `info` contained. Without a
            `success` key, `success` is the latest `is_success`, which describes the final state by convention.
        true_return: `info["episode"]["r"]`, the return before any reward wrapper; None if it was not reported.
        first_success_step: The number of agent steps after which `success` was first set; None if it has not been.
    """

    seed: int
    total_reward: float = 0.0
    actions: list[Any] = field(default_factory=list)
    success_flags: dict[str, float] = field(default_factory=dict)
    true_return: float | None = None
    first_success_step: int | None = None

    def record_info(self, info: Mapping[str, Any]) -> None:
        """Update the success attributes and `true_return` from the `info` of one frame. A value of None is ignored.

        Raises:
            TrainingError: If a value is not a scalar.
        """
        for key in SUCCESS_KEYS:
            if (value := info.get(key)) is not None:
                self.success_flags[key] = max(self.success_flags.get(key, 0.0), _convert_scalar(value, key))
        if (value := info.get("is_success")) is not None and info.get("success") is None:
            self.success_flags["success"] = _convert_scalar(value, "is_success")
        if self.first_success_step is None and self.success_flags.get("success"):
            self.first_success_step = len(self.actions)
        if isinstance(statistics := info.get("episode"), Mapping) and statistics.get("r") is not None:
            self.true_return = _convert_scalar(statistics["r"], "episode")


def _convert_scalar(value: Any, info_key: str) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError) as error:
        raise TrainingError(f"info['{info_key}'] must be one number, a boolean or None, got {value!r:.80}.") from error


class ActionRepeatEnv:
    """Steps a simulator with a method's actions, and records the current episode.

    Args:
        name: The environment's name, for error messages.
        simulator: The environment to step.
        action_repeat: Frames in one agent step.
        max_episode_frames: The frame count at which episodes are truncated; None for the simulator's limit only.
        conversion: The settings that override how observations and actions are converted.

    Raises:
        UsageError: If the observation space or the action space is not supported.
    """

    def __init__(
        self,
        name: str,
        simulator: LazyRenderEnv,
        action_repeat: int,
        max_episode_frames: int | None = None,
        conversion: ConversionConfig | None = None,
    ) -> None:
        self.name = name
        self.simulator = simulator
        self.action_repeat = action_repeat
        self.max_episode_frames = max_episode_frames
        conversion = conversion or ConversionConfig()
        self._layout = infer_layout(simulator.observation_space, conversion, name)
        action_fields = describe_action_space(simulator.action_space, conversion.integer_actions, name)
        self.spaces = _make_spaces(self._layout, action_fields, simulator.has_rotated_view)
        self.episode = Episode(seed=0)
        self._action_decoder = ActionDecoder(self.spaces)
        self._is_checked = simulator.has_trusted_observations

    @property
    def episode_frame_count(self) -> int:
        """The current episode's agent steps, multiplied by `action_repeat`."""
        return len(self.episode.actions) * self.action_repeat

    @property
    def state_fields(self) -> Sequence[VectorField]:
        """The arrays whose concatenation is `state`."""
        return self._layout.sources["state"]

    def reset(self, seed: int, episode_index: int = 0) -> None:
        """Start an episode with `seed`. `episode_index` selects a test mode's video or camera angles."""
        self.episode = Episode(seed)
        self.simulator.start_episode(seed, episode_index)
        if not self._is_checked:  # otherwise a key that only a later phase reads would fail late in the run
            self.observe(self.spaces.shapes)
            self._is_checked = True

    def step(self, action: np.ndarray) -> StepResult:
        """Apply `action` for `action_repeat` frames, or until the episode ends.

        Args:
            action: Continuous values in [-1, 1] of shape [A], or a discrete action's zero-based index.

        Raises:
            TrainingError: If the reward is not finite.
        """
        self.episode.actions.append(action)
        env_action = self._convert_action(action)
        step_reward = 0.0
        for _ in range(self.action_repeat):
            # Each frame gets a new array, because an environment may modify its action in place.
            reward, terminated, truncated, info = self.simulator.advance_frame(copy.copy(env_action))
            step_reward += reward
            if info:
                self.episode.record_info(info)
            if terminated or truncated:
                break
        if not math.isfinite(step_reward):
            raise TrainingError(f"{self.name} returned a reward of {step_reward} {self._format_position()}.")
        self.episode.total_reward += step_reward
        if self.max_episode_frames and self.episode_frame_count >= self.max_episode_frames:
            truncated = True
        return StepResult(step_reward, terminated, truncated)

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the current observation's `keys`, with the shapes and dtypes in `spaces`.

        Raises:
            TrainingError: If the observation does not match its space, or if `state` or `vector` is not finite.
        """
        if ROTATED_VIEW_KEYS[0] in keys:
            other_keys = [key for key in keys if key not in ROTATED_VIEW_KEYS]
            return self.observe(other_keys) | self.simulator.observe_rotated_view()
        raw_keys = {field.path[0] for key in keys for field in self._layout.sources[key]}
        try:
            raw_obs = self.simulator.observe(raw_keys)
            obs = convert_observation(raw_obs, keys, self._layout, self.spaces, is_first=not self._is_checked)
        except ObservationMismatch as mismatch:
            raise TrainingError(
                f"{self.name} returned an observation that is not in its observation space "
                f"{self._format_position()}: {mismatch}."
            ) from None
        for key, value in obs.items():
            if value.ndim == 1 and not math.isfinite(value.sum()):
                raise TrainingError(
                    f"{self.name} returned NaN or infinity in observation key '{key}' {self._format_position()}."
                )
        return obs

    def close(self) -> None:
        """Release the simulator's resources."""
        self.simulator.close()

    def _convert_action(self, action: np.ndarray) -> Any:
        """Map a method's action to an element of the simulator's action space."""
        if self.spaces.action_shape is None:
            return self._action_decoder.decode(int(action))
        return format_action(self._action_decoder.decode(np.asarray(action)), self.spaces)

    def _format_position(self) -> str:
        return f"at step {len(self.episode.actions)} of the episode with seed {self.episode.seed}"


def _make_spaces(layout: ObservationLayout, action_fields: dict[str, Any], has_rotated_view: bool) -> Spaces:
    privileged_fields = [*layout.privileged_vectors, *filter(None, [layout.mask])]
    return Spaces(
        layout.compute_shapes(),
        vector_low=layout.vector_low,
        vector_high=layout.vector_high,
        frame_stack=layout.frame_stack,
        images=layout.images,
        vectors=layout.vectors,
        privileged_names=tuple(field.name for field in privileged_fields),
        unused_names=layout.unused_names,
        has_rotated_view=has_rotated_view,
        **action_fields,
    )
