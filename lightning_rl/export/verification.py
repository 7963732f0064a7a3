"""Compare an exported policy with the trained one on observations from its environment."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_rl.config import resolve_stored_config
from lightning_rl.config.env_settings import get_setting_name
from lightning_rl.envs import ActionRepeatEnv, make_action_repeat_env
from lightning_rl.envs.compatibility import check_policy_spaces
from lightning_rl.errors import TrainingError, make_unknown_name_error
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds
from lightning_rl.export.deployed_policy import DeployedPolicy, ModelInput
from lightning_rl.export.policy_inputs import InputHistory, read_step_inputs
from lightning_rl.export.trained_policy import TrainedPolicy

ENV_SETTING_NAMES = ("env", "env_kwargs", "wrappers")
OBSERVATION_COUNT = 100
MAX_OBSERVATIONS_PER_EPISODE = 50
BATCH_SIZES = (1, 7, OBSERVATION_COUNT)
ACTION_TOLERANCE = 1e-4  # for actions in [-1, 1]; scaled by the largest absolute action bound above 1


def collect_test_observations(trained_policy: TrainedPolicy, overrides: Mapping[str, Any] | None = None) -> ModelInput:
    """Run `trained_policy` on test episodes, and return `OBSERVATION_COUNT` inputs of its exported policy.

    Raises:
        UsageError: If `overrides` has a setting that is not in `ENV_SETTING_NAMES`, or changes the policy's spaces.
    """
    run, deployed = trained_policy.config.run, trained_policy.deployed
    if overrides:
        for name in map(get_setting_name, overrides):
            if name not in ENV_SETTING_NAMES:
                raise make_unknown_name_error("setting for export", name, ENV_SETTING_NAMES)
        run = resolve_stored_config(trained_policy.config.to_dict(), overrides).run
    with contextlib.closing(make_action_repeat_env(run.make_env_config())) as env:
        if overrides or not deployed.spaces.has_default_sources:
            check_policy_spaces(deployed.spaces, env.spaces, f"env={run.env}")
        episodes = (
            itertools.islice(_run_episode(deployed, env, seed), MAX_OBSERVATIONS_PER_EPISODE)
            for seed in make_episode_seeds(run.seed, SeedPurpose.TEST, OBSERVATION_COUNT, run.uint32_seeds)
        )
        steps = list(itertools.islice(itertools.chain.from_iterable(episodes), OBSERVATION_COUNT))
    return deployed.make_model_input({name: torch.cat([step[name] for step in steps]) for name in steps[0]})


def _run_episode(deployed: DeployedPolicy, env: ActionRepeatEnv, seed: int) -> Iterator[dict[str, Tensor]]:
    """Yield the inputs of each agent step, as batches of one."""
    history, is_done = InputHistory(env.spaces), False
    raw_keys = {field.path[0] for field in env.spaces.policy_fields}
    env.reset(seed)
    while not is_done:
        inputs = history.append_step(read_step_inputs(env.simulator.observe(raw_keys), env.spaces), episode_start=False)
        tensors = {name: torch.from_numpy(array)[None] for name, array in inputs.items()}
        yield tensors
        action = deployed.compute_policy_action(deployed.make_model_input(tensors))
        is_done = env.step(action.detach().numpy()[0]).done


def _split_batch(obs: ModelInput, size: int) -> Sequence[ModelInput]:
    if isinstance(obs, Tensor):
        return obs.split(size)
    batches = zip(*(tensor.split(size) for tensor in obs.values()), strict=True)
    return [dict(zip(obs, tensors, strict=True)) for tensors in batches]


@torch.no_grad()
def verify_actions(
    deployed: DeployedPolicy, exported: Callable[[ModelInput], Tensor], observations: ModelInput
) -> float:
    """Check that two policies output the same actions at each of `BATCH_SIZES`.

    Args:
        deployed: The reference policy.
        exported: The policy loaded from the exported file.
        observations: A batch of inputs.

    Returns:
        The maximum absolute action error.

    Raises:
        TrainingError: The error exceeds the tolerance or is NaN.
    """
    expected = deployed(observations).double()
    outputs = [torch.cat([exported(batch) for batch in _split_batch(observations, size)]) for size in BATCH_SIZES]
    errors = [output.double() - expected for output in outputs]
    max_error = float(torch.stack(errors).abs().max())
    bounds = [*deployed.spaces.action_low, *deployed.spaces.action_high]
    tolerance = ACTION_TOLERANCE * max([1.0, *map(abs, bounds)])
    if not max_error <= tolerance:  # the negated comparison also rejects NaN
        raise TrainingError(
            f"The exported actions differ from the trained ones by {max_error:.2g}, which exceeds the tolerance "
            f"{tolerance:.2g}. No file was written."
        )
    return max_error
