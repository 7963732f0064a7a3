"""Properties that every built-in method has."""

import pytest
import torch
from helpers import (
    ALGOS,
    ISSA_WITHOUT_RESNET,
    clone_weights,
    find_changed_weights,
    fit_components,
    make_initialized_method,
    make_short_config,
)

import lightning_rl
from lightning_rl.evaluation.evaluator import evaluate_modes


def build_components(algo, **overrides):
    return lightning_rl.build(**make_short_config(algo, **ISSA_WITHOUT_RESNET if algo == "dil" else {}, **overrides))


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.slow_for("dqn", "ddqn", "ddqn_per", "drq", "dil", "svea")
def test_weights_depend_on_seed_but_not_on_validation_or_evaluation(algo):
    components = build_components(algo, seed=3, validations=0)
    method, initial_weights = components.method, clone_weights(components.method.get_policy())
    fit_components(components)
    weights, rng_state = clone_weights(method), torch.get_rng_state()
    scores = evaluate_modes(method.get_policy(), components.evaluators, run_seed=0, episode_count=2)
    assert not find_changed_weights(method, weights)
    assert torch.equal(rng_state, torch.get_rng_state())
    assert all(module.training for module in method.modules())
    assert ("return_unadapted" in scores["train"]) == (algo == "pad")

    validated = build_components(algo, seed=3, validations=5)
    fit_components(validated)
    assert not find_changed_weights(validated.method, weights)
    assert find_changed_weights(build_components(algo, seed=4).method.get_policy(), initial_weights)


@pytest.mark.parametrize("algo", ["sac", "drq", "drqv2", "soda", "svea", "pad"])
def test_update_with_resnet_encoder_leaves_backbone_frozen(algo):
    method, batch = make_initialized_method(algo, encoder="resnet18_layer2")
    encoder = method.get_policy().encoder
    weights = clone_weights(encoder)
    method.update(batch)
    assert {name.split(".")[0] for name in find_changed_weights(encoder, weights)} == {"shared_layers", "head"}


@pytest.mark.parametrize(("algo", "extra_arguments"), [("sac", {}), ("drqv2", {"stddev": 0.1})])
def test_reward_scale_multiplies_reward_in_td_target(algo, extra_arguments):
    method, batch = make_initialized_method(algo, env="toy_envs:StateOnlyBandit-v0", discount=0, reward_scale=0.25)
    td_target = method.agent.compute_td_target(batch, batch.next_obs["vector"], **extra_arguments)
    assert torch.equal(td_target, batch.reward / 4)
