"""The base class of the environments that simulate a Meta-World task, whose robot is a Sawyer arm."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from lightning_rl.envs.base import FrameResult, LazyRenderEnv
from lightning_rl.envs.rendering import Renderer

TABLE_CENTER = np.array([0.0, 0.6, 0.0])
TABLE_MATERIAL = "table_wood"
BACKGROUND_MATERIALS = ("wall_metal", "basic_floor")

# The elements of Meta-World's observation. Elements 18 to 35 are the previous frame's first 18.
HAND, GRIPPER, OBJECT, GOAL = slice(0, 3), slice(3, 4), slice(4, 7), slice(36, 39)
PREVIOUS_HAND, PREVIOUS_OBJECT = slice(18, 21), slice(22, 25)


@functools.cache
def _make_task_class(task_id: str) -> Any:
    """Return a subclass of Meta-World's class for `task_id`, with the same dynamics, observations and rewards."""
    base_class: Any = ALL_V3_ENVIRONMENTS[task_id]

    class Task(base_class):
        moves_hand_on_reset = True

        def __init__(self, load_model: Callable[[str], mujoco.MjModel]) -> None:
            self._load_model = load_model
            super().__init__()

        def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
            model = self._load_model(self.fullpath)
            return model, mujoco.MjData(model)

        def _reset_hand(self) -> None:
            if self.moves_hand_on_reset:
                super()._reset_hand()
            else:
                super()._reset_hand(steps=0)

        def touching_object(self, object_geom_id: int) -> bool:
            """Return whether both pads press on the geom. Meta-World's loops over contacts take 40% of a step."""
            contacts = self.data.contact
            geom_pairs, addresses = contacts.geom.tolist(), contacts.efc_address.tolist()
            for pad_name in ("leftpad_geom", "rightpad_geom"):
                pad_id = self.model.geom(pad_name).id
                forces = (
                    self.data.efc_force[address]
                    for pair, address in zip(geom_pairs, addresses, strict=True)
                    if pad_id in pair and object_geom_id in pair
                )
                if sum(forces) <= 0:
                    return False
            return True

    return Task


class SawyerEnv(LazyRenderEnv):
    """A Meta-World task with an observable goal and a new layout in each episode, which the episode's seed determines.

    A subclass sets `typical_episode_frames`, at which episodes are truncated, `renderer` and `observation_space`.

    Args:
        task: Meta-World's name of the task, with underscores and no version, such as "pick_place".
        load_model: Maps the path of the task's XML file to a model that no other instance uses.

    Attributes:
        env: Meta-World's environment.
        metaworld_observation: Its current observation, float64 [39].
    """

    has_trusted_observations = True
    renderer: Renderer

    def __init__(self, task: str, load_model: Callable[[str], mujoco.MjModel]) -> None:
        task_id = f"{task.replace('_', '-')}-v3"
        self.env = env = _make_task_class(task_id)(load_model)
        # Meta-World ignores the seed of `reset` and reuses one layout. These flags make it sample from its own RNG.
        env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
        env._partially_observable = False
        del env.sawyer_observation_space  # cached while the goal was unobservable
        policy_class: Any = ENV_POLICY_MAP[task_id]
        self._scripted_policy = policy_class()
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)

    def start_episode(self, seed: int, episode_index: int) -> None:
        """Reset the arm, and sample the positions of the objects and of the goal from `seed`."""
        self.env.seed(seed)
        self._reset_simulation()
        # Meta-World moves objects after its last `mj_forward`, which leaves their previous poses in `data`.
        mujoco.mj_forward(self.env.model, self.env.data)
        self.env._get_obs()  # an observation includes its predecessor, which this call overwrites
        self.metaworld_observation = self.env._get_obs()

    def advance_frame(self, action: Any) -> FrameResult:
        """Apply `action` for one frame. `info` has Meta-World's `success`, which can become false again."""
        self.metaworld_observation, reward, _, _, info = self.env.step(action)
        truncated = self.env.curr_path_length >= self.typical_episode_frames
        return float(reward), False, truncated, {"success": bool(info["success"])}

    def get_scripted_action(self) -> np.ndarray:
        """Return the action of Meta-World's scripted policy for the current state, as an element of `action_space`."""
        # The policies warn about each action outside [-1, 1], and two of them modify their argument.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self._scripted_policy.get_action(self.metaworld_observation.copy()).clip(-1, 1)

    def close(self) -> None:
        """Free the renderer."""
        self.renderer.close()

    def _reset_simulation(self) -> None:
        self.env.reset()
