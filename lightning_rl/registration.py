"""The names of the built-in tasks, and their registration with Gymnasium. It imports only the standard library."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

NAMESPACE = "lightning_rl"
DRAWER_TASKS = ("drawer_open", "drawer_close")
# dm_control's `suite.ALL_TASKS`, which cannot be imported without selecting an OpenGL backend.
_TASKS_BY_DOMAIN = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
DMC_TASKS = {f"{domain}_{task}": (domain, task) for domain, tasks in _TASKS_BY_DOMAIN.items() for task in tasks.split()}
_METAWORLD_TASK_NAMES = (
    "assembly basketball bin_picking box_close button_press button_press_topdown button_press_topdown_wall "
    "button_press_wall coffee_button coffee_pull coffee_push dial_turn disassemble door_close door_lock door_open "
    "door_unlock drawer_close drawer_open faucet_close faucet_open hammer hand_insert handle_press handle_press_side "
    "handle_pull handle_pull_side lever_pull peg_insert_side peg_unplug_side pick_out_of_hole pick_place "
    "pick_place_wall plate_slide plate_slide_back plate_slide_back_side plate_slide_side push push_back push_wall "
    "reach reach_wall shelf_place soccer stick_pull stick_push sweep sweep_into window_close window_open"
)
METAWORLD_TASKS = {f"metaworld_{task}": task for task in _METAWORLD_TASK_NAMES.split()}
TASKS_BY_ID = {f"{NAMESPACE}/{task}-v0": task for task in (*DMC_TASKS, *DRAWER_TASKS, *METAWORLD_TASKS)}


def register_envs() -> None:
    """Register every built-in task with Gymnasium: now if it is imported, and otherwise as soon as it is."""
    if "gymnasium" in sys.modules:
        _register_tasks(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _GymnasiumImportHook())


def _register_tasks(gymnasium: Any) -> None:
    for env_id, task in TASKS_BY_ID.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, "lightning_rl.envs.registered_env:make_registered_env", kwargs={"task": task})


class _GymnasiumImportHook:
    """Registers the tasks after Gymnasium's import, and then removes itself. Gymnasium 1.x loads no plugins."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        finders = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _RegisteringLoader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _RegisteringLoader:
    """Delegates to Gymnasium's own loader, which it restores before the module executes."""

    def __init__(self, loader: Any, hook: _GymnasiumImportHook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        sys.meta_path.remove(self._hook)
        _register_tasks(module)
