"""Gymnasium spaces of fixed size as plain values, which a checkpoint can store without pickled objects."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SerializedSpace = tuple[str, dict[str, Any]]  # the class name and the arguments of its constructor


def serialize_space(space: gymnasium.Space) -> SerializedSpace:
    """Return the plain form of `space`.

    Raises:
        TypeError: `space`, or a space within it, has no fixed size.
    """
    match space:
        case spaces.Discrete():
            return "Discrete", {"n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return "MultiDiscrete", {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return "MultiBinary", {"n": list(map(int, space.shape))}
        case spaces.Text():
            return "Text", {"max_length": space.max_length, "min_length": 0, "charset": "".join(space.character_list)}
        case spaces.Box():
            return "Box", {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": str(space.dtype)}
        case spaces.Dict():
            return "Dict", {"keys": list(space), "spaces": list(map(serialize_space, space.values()))}
        case spaces.OneOf() | spaces.Tuple():
            class_name = "OneOf" if isinstance(space, spaces.OneOf) else "Tuple"
            return class_name, {"spaces": list(map(serialize_space, space.spaces))}
    raise TypeError(f"{type(space).__name__} has no fixed size.")


def deserialize_space(serialized: SerializedSpace) -> gymnasium.Space:
    """Return the space whose plain form is `serialized`."""
    class_name, arguments = serialized
    if class_name == "Box":
        low, high = (np.array(arguments[name], arguments["dtype"]) for name in ("low", "high"))
        return spaces.Box(low, high, dtype=arguments["dtype"])
    if "spaces" not in arguments:
        return getattr(spaces, class_name)(**arguments)
    subspaces = list(map(deserialize_space, arguments["spaces"]))
    if class_name == "Dict":
        return spaces.Dict(list(zip(arguments["keys"], subspaces, strict=True)))
    return getattr(spaces, class_name)(subspaces)
