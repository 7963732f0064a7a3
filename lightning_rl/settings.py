"""How a setting is declared, and the settings that every method has."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

T = TypeVar("T")

EncoderName = Literal["small", "conv4", "conv11", "resnet18", "resnet18_layer1", "resnet18_layer2"]


class Scope(enum.Flag):
    """Where a setting may take another value than the one that a run started with."""

    FIXED = 0
    RESUME = enum.auto()  # `resume` accepts a new value
    RESUME_TAGGED = enum.auto()  # a change on resume is recorded in an MLflow tag, which separates the run in reports
    EVALUATION = enum.auto()  # `eval` accepts a new value
    SWEEP = enum.auto()  # a sweep applies a new value to an existing run instead of training another
    POOLED = enum.auto()  # reports pool runs that differ in this setting


class ConditionContext(Protocol):
    """The run that a `Condition` tests.

    Attributes:
        run: Its `RunSettings`.
        method: Its method's settings.
        env_family: `dmc`, `drawer`, `metaworld` or `gym`.
    """

    run: Any
    method: Any
    env_family: str

    @property
    def spaces(self) -> Any:
        """The environment's `Spaces`."""


@dataclass(frozen=True)
class Condition:
    """The runs in which a setting has an effect.

    Attributes:
        description: A noun phrase that completes "it requires".
        is_met: Returns whether the setting has an effect on a run.
    """

    description: str
    is_met: Callable[[ConditionContext], object]


HAS_IMAGES = Condition("image observations", lambda context: context.spaces.primary_key == "pixels")
HAS_VECTOR = Condition("vector observations", lambda context: context.spaces.primary_key == "vector")
_HAS_VECTOR_INPUT = Condition(
    "a vector among the policy's inputs", lambda context: "vector" in context.spaces.policy_observation_keys
)


def define_setting(
    default: T, description: str, *, scope: Scope = Scope.FIXED, requires: Condition | None = None, **limits: float
) -> T:
    """Declare a field of a settings dataclass.

    Args:
        default: The value used when neither a config nor the user sets one.
        description: The text that `lightning-rl list` and the manual show.
        scope: The commands that may change the value after a run has started.
        requires: When the setting has an effect. Setting it for any other run is an error. None: always.
        **limits: Bounds on the value: `gt`, `ge`, `lt` or `le`.
    """
    metadata: dict[str, Any] = {"description": description, "scope": scope, "requires": requires, **limits}
    if isinstance(default, dict):  # a dataclass rejects a mutable default
        return dataclasses.field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return dataclasses.field(default=default, metadata=metadata)


def restrict_setting(schema: Any, name: str, requires: Condition) -> Any:
    """Redeclare the field `name` of the base class `schema`, which in a subclass has an effect only if `requires`."""
    (field,) = (field for field in dataclasses.fields(schema) if field.name == name)
    return dataclasses.field(default=field.default, metadata={**field.metadata, "requires": requires})


def get_setting_names(schema: Any, scope: Scope = Scope.FIXED) -> list[str]:
    """Return the names of the fields of the dataclass `schema` whose scope includes `scope`; by default, all."""
    return [field.name for field in dataclasses.fields(schema) if scope in field.metadata.get("scope", Scope.FIXED)]


@dataclass(frozen=True)
class MethodSettings:
    """The hyperparameters that every method has. A method extends them in a subclass."""

    encoder: EncoderName = define_setting("small", "The image encoder.", requires=HAS_IMAGES)
    standardize_observations: bool = define_setting(
        False, "Standardize the policy's vector inputs by their running mean and variance.", requires=_HAS_VECTOR_INPUT
    )
    hidden_dim: int = define_setting(256, "Units in each of the two hidden layers.", ge=1, le=16_384)
    learning_rate: float = define_setting(1e-3, "Adam's learning rate.", gt=0, le=1)
    batch_size: int = define_setting(256, "Transitions in one update, over all ranks.", ge=2, le=65_536)
    update_every: int = define_setting(2, "Agent steps, over all environments and ranks, between updates.", ge=1)
    gradient_steps: int = define_setting(1, "Updates for every `update_every` agent steps.", ge=1)
    discount: float = define_setting(0.99, "Discount factor (gamma) for each agent step.", ge=0, le=1)
    n_step: int = define_setting(1, "Rewards summed before bootstrapping.", ge=1, le=1000)
    tau: float = define_setting(0.01, "Polyak coefficient of the target network; 1 is a hard update.", gt=0, le=1)

    @classmethod
    def derive_defaults(cls, defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that replace the built-in `defaults`, given the user's unvalidated `overrides`."""
        return {}
