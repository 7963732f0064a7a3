"""The forms of the setting `teacher`: `learned`, `scripted`, `module:function`, or the name of a stored run."""

import re

LEARNED, SCRIPTED = "learned", "scripted"

_CALLABLE_NAME = re.compile(r"[\w.-]+:[\w.@]+")  # the name of a local callable ends in `@digest`


def is_callable_name(teacher: object) -> bool:
    """Return whether the value `teacher` names a user's controller."""
    return isinstance(teacher, str) and _CALLABLE_NAME.fullmatch(teacher) is not None


def is_controller_name(teacher: object) -> bool:
    """Return whether the environments compute the actions of `teacher`: it is scripted, or a user's controller."""
    return teacher == SCRIPTED or is_callable_name(teacher)


def is_run_name(teacher: object) -> bool:
    """Return whether the value `teacher` names a stored run or a checkpoint."""
    return isinstance(teacher, str) and teacher != LEARNED and not is_controller_name(teacher)
