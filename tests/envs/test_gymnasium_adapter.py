"""Validation of user-defined Gymnasium environments."""

import pytest
from toy_envs import DictBanditEnv

from lightning_rl.envs import EnvConfig, make_action_repeat_env
from lightning_rl.errors import UsageError


def test_constructor_with_required_arguments_is_rejected(monkeypatch):
    monkeypatch.setattr(DictBanditEnv, "__init__", lambda self, size: None)
    with pytest.raises(UsageError, match=r"Cannot create env=toy_envs:DictBandit-v0.*size"):
        make_action_repeat_env(EnvConfig("toy_envs:DictBandit-v0"))
