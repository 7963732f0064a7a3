"""Environments that also observe the action of a teacher: their scripted policy, or a user's controller.

A controller runs in its environment's process, once for each observation. Its state and its random numbers depend only
on the episode so far, so replaying an episode restores them.
"""

import copy
import traceback
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from lightning_rl.envs.action_repeat import ActionRepeatEnv, Episode
from lightning_rl.envs.base import LazyRenderEnv, Observation
from lightning_rl.envs.callables import load_callable
from lightning_rl.envs.global_state import GlobalRandomState, suspend_agent_state
from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.spaces import TEACHER_ACTION_KEY
from lightning_rl.teacher_names import SCRIPTED

Controller = Callable[[np.ndarray], Any]  # from the state [S] to an element of the environment's action space

_SEED_MASK = 0x5EED  # with the episode's own seed, a controller would draw the same numbers as its environment


class ControllerError(TrainingError):
    """A controller raised an exception or returned an invalid action."""


class LabeledEnv(ActionRepeatEnv):
    """Adds the observation key `teacher_action`: the teacher's action for the current state, [A] in [-1, 1].

    Args:
        teacher: `scripted`, or the name of a callable. It is loaded when the key is first observed.
        *arguments: Those of `ActionRepeatEnv`.
    """

    def __init__(self, teacher: str, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.teacher = teacher
        self._controller: Controller | None = None
        self._random_state, self._outer_random_state = GlobalRandomState(), GlobalRandomState()
        self._labeled_episode: Episode | None = None
        self._labeled_step_index = 0
        self._label = np.empty(0, np.float32)

    def observe(self, keys: Collection[str]) -> Observation:
        """Return the current observation's `keys`.

        Raises:
            ControllerError: If the teacher fails.
            UsageError: If the teacher cannot be loaded.
        """
        obs = super().observe([key for key in keys if key != TEACHER_ACTION_KEY])
        if TEACHER_ACTION_KEY not in keys:
            return obs
        step_index = len(self.episode.actions)
        if self._labeled_episode is not self.episode or self._labeled_step_index != step_index:
            state = obs["state"].copy() if "state" in obs else super().observe(["state"])["state"]
            self._label = self._scale_action(self._call_controller(state))
            self._labeled_episode, self._labeled_step_index = self.episode, step_index
        return obs | {TEACHER_ACTION_KEY: self._label}

    def _call_controller(self, state: np.ndarray) -> Any:
        with suspend_agent_state(self._outer_random_state):
            try:
                if self._controller is None or self._labeled_episode is not self.episode:
                    self._random_state.seed(self.episode.seed ^ _SEED_MASK)
                    self._controller = self._make_controller()
                else:
                    self._random_state.restore()
                action = self._controller(state)
            except UsageError:
                raise
            except Exception as error:  # a user's controller can raise any exception
                frame = traceback.extract_tb(error.__traceback__)[-1]
                raise self._make_error(
                    f"raised {type(error).__name__}: {error} ({frame.filename}:{frame.lineno}) for a state of "
                    f"{len(state)} elements"
                ) from error
            self._random_state.save()
        return action

    def _make_controller(self) -> Controller:
        """Return the controller of a new episode."""
        if self.teacher == SCRIPTED:
            get_scripted_action = _find_scripted_policy(self.simulator, self.name)
            return lambda state: get_scripted_action()
        controller: Any = load_callable(self.teacher, "teacher")
        if isinstance(controller, type):
            controller = controller()
        elif hasattr(controller, "reset"):
            controller = copy.deepcopy(controller)  # the environments of one process must not share its state
        if hasattr(controller, "reset"):
            controller.reset()
        return controller

    def _scale_action(self, action: Any) -> np.ndarray:
        """Map an action in the environment's units to [-1, 1], the inverse of `ActionDecoder.decode`."""
        try:
            values = np.asarray(action.numpy(force=True) if hasattr(action, "detach") else action)
        except (TypeError, ValueError):
            values = np.asarray(None)
        if values.dtype.kind not in "fiub":
            raise self._make_error(f"returned {action!r:.80}, which is not a numeric array,")
        expected_shape = self.spaces.action_shape or ()
        if values.shape != expected_shape and not (values.ndim == 0 and self.spaces.action_size == 1):
            raise self._make_error(f"returned the shape {list(values.shape)} instead of {list(expected_shape)}")
        if not np.isfinite(values).all():
            raise self._make_error("returned NaN or infinity")
        low, high = np.array(self.spaces.action_low), np.array(self.spaces.action_high)
        scaled = 2 * (values.ravel() - low) / np.where(high > low, high - low, 1) - 1
        return scaled.clip(-1, 1).astype(np.float32)

    def _make_error(self, description: str) -> ControllerError:
        return ControllerError(f"teacher={self.teacher} {description} {self._format_position()} of {self.name}.")


def _find_scripted_policy(simulator: LazyRenderEnv, env_name: str) -> Callable[[], Any]:
    """Return `get_scripted_action` of `simulator`, or of the outermost environment in it that has this method."""
    env: Any = simulator
    while env is not None and not hasattr(env, "get_scripted_action"):
        env = getattr(env, "simulator", getattr(env, "env", None))
    if env is None:
        raise UsageError(
            f"teacher=scripted requires an environment with the method `get_scripted_action`, which env={env_name} "
            "lacks. Set teacher=learned, or pass your own controller as teacher=module:function."
        )
    if (action_space := getattr(env, "action_space", simulator.action_space)) != simulator.action_space:
        raise UsageError(
            f"teacher=scripted acts in {action_space}, but a wrapper of env={env_name} changes the action space to "
            f"{simulator.action_space}. Define `get_scripted_action` in that wrapper."
        )
    return env.get_scripted_action
