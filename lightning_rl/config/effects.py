"""Detection of settings that a user gave and that have no effect on the run."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Collection, Mapping, Sequence

from lightning_rl.config.resolution import Config
from lightning_rl.envs.registry import get_env_family, make_action_repeat_env
from lightning_rl.errors import UsageError
from lightning_rl.spaces import Spaces

logger = logging.getLogger(__name__)


class _Context:
    """The `ConditionContext` of a config. Without `spaces`, an environment is created if a condition reads them."""

    def __init__(self, config: Config, spaces: Spaces | None) -> None:
        self.run, self.method, self._spaces = config.run, config.method, spaces
        self.env_family = get_env_family(config.run.env)

    @functools.cached_property
    def spaces(self) -> Spaces:
        if self._spaces is not None:
            return self._spaces
        with contextlib.closing(make_action_repeat_env(self.run.make_env_config())) as env:
            return env.spaces


def find_ineffective_settings(config: Config, names: Collection[str], spaces: Spaces | None = None) -> dict[str, str]:
    """Find the settings whose `requires` condition is false.

    Args:
        config: The run's config.
        names: The settings to check. One whose value is None is unset, and is skipped.
        spaces: The environment's spaces, if the caller has them.

    Returns:
        A message for each such setting, by name.
    """
    context, messages = _Context(config, spaces), {}
    for settings in (config.run, config.method):
        for field in dataclasses.fields(settings):
            condition, value = field.metadata.get("requires"), getattr(settings, field.name)
            if field.name in names and value is not None and condition and not condition.is_met(context):
                messages[field.name] = f"{field.name}={value} has no effect: it requires {condition.description}."
    return messages


def check_setting_effects(config: Config, spaces: Spaces) -> None:
    """Raise `UsageError` if one of `config.explicit_names` has no effect, and warn for `config.inherited_names`."""
    _raise_for_messages(
        find_ineffective_settings(config, config.explicit_names, spaces), f"{config.run.algo} on {config.run.env}"
    )
    for message in find_ineffective_settings(config, config.inherited_names, spaces).values():
        logger.warning(message)


def check_study_setting_effects(configs: Sequence[Config]) -> None:
    """Raise `UsageError` if an explicit setting has an effect in none of `configs`, which are the runs of a study."""
    effective_names: set[str] = set()
    messages: dict[str, str] = {}
    for config in {repr(config.replace_run(seed=0)): config for config in configs}.values():
        names = config.explicit_names - effective_names
        ineffective = find_ineffective_settings(config, names)
        effective_names |= names - ineffective.keys()
        messages |= ineffective
    _raise_for_messages({name: text for name, text in messages.items() if name not in effective_names}, "every run")


def _raise_for_messages(messages: Mapping[str, str], subject: str) -> None:
    if messages:
        raise UsageError(f"For {subject}, {' '.join(messages.values())}")
