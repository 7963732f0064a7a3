"""Environments and their test modes. A simulator is imported only when one of its environments is created."""

from lightning_rl.envs.action_repeat import ActionRepeatEnv, Episode
from lightning_rl.envs.registry import EnvConfig, make_action_repeat_env, make_env

__all__ = ["ActionRepeatEnv", "EnvConfig", "Episode", "make_action_repeat_env", "make_env"]
