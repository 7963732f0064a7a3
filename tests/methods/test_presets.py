"""The presets in the methods' built-in configs."""

import pytest
import torch
from helpers import ALGOS

import lightning_rl
from lightning_rl.config import load_builtin_config, resolve_config


@pytest.mark.parametrize(
    ("algo", "preset"),
    [(algo, preset) for algo in ALGOS for preset in load_builtin_config(f"method/{algo}").get("presets", {})],
)
def test_preset_resolves_and_round_trips(algo, preset):
    config = resolve_config({"algo": algo, "preset": preset})
    assert resolve_config(config.to_dict()) == config


@pytest.mark.parametrize(
    ("env", "n_step"), [("walker_walk", 1), ("cartpole_swingup", 3), ("finger_spin", 3), ("drawer_open", 3)]
)
def test_issa_paper_preset_inherits_no_task_setting_of_default(env, n_step):
    config, base_config = (
        resolve_config({"algo": "issa", "preset": "paper", "env": name}) for name in (env, "cheetah_run")
    )
    assert (config.run.action_repeat, config.method.n_step, config.method.discount) == (3, n_step, 0.99)
    assert config.find_differences(base_config) <= {"env", "n_step", "modes", "validation_episodes"}


@pytest.mark.parametrize(("env", "action_repeat"), [("walker_walk", 4), ("finger_spin", 2), ("cartpole_swingup", 8)])
def test_paper_preset_follows_dmcontrol_gb_protocol(env, action_repeat):
    run = resolve_config({"algo": "svea", "preset": "paper", "env": env}).run
    assert (run.action_repeat, run.frames) == (action_repeat, 500_000 * action_repeat)


def test_paper_preset_of_svea_uses_random_convolution_unless_overlay_images_are_given(tmp_path):
    assert resolve_config({"algo": "svea", "preset": "paper"}).method.augment == "conv"
    assert resolve_config({"algo": "svea", "preset": "paper", "overlay_images": tmp_path}).method.augment == "overlay"


def build_small_paper_run(algo, **overrides):
    sizes = {"encoder": "small", "hidden_dim": 8, "batch_size": 4, "warmup_frames": 8, "warmup_gradient_steps": 4}
    return lightning_rl.build(algo=algo, preset="paper", env="toy_envs:PixelBandit-v0", frames=99, **sizes | overrides)


def test_paper_preset_moves_the_target_projection_as_fast_as_the_encoder():
    agent = build_small_paper_run("sac", accelerator="cpu").method.agent
    for online, target in ((agent.critic, agent.critic_target), (agent.encoder, agent.encoder_target)):
        for parameter, target_parameter in zip(online.parameters(), target.parameters(), strict=True):
            parameter.data.fill_(1), target_parameter.data.zero_()
    agent.update_actor_and_targets(torch.zeros(2, agent.encoder.output_dim), 0)
    modules = agent.encoder_target, agent.critic_target.projection, agent.critic_target.heads
    assert [next(module.parameters()).max().item() for module in modules] == pytest.approx([0.05, 0.05, 0.01])


@pytest.mark.parametrize(
    ("algo", "overrides", "metric", "expected"),
    [
        ("sac", {"actor_update_interval": 2}, "actor_loss", [4, 1, 0, 1]),
        ("svea", {}, "actor_loss", [4, 1, 0, 1]),
        ("pad", {}, "inverse_dynamics_loss", [4, 1, 0, 1]),
        ("pad", {"full_warmup_updates": False}, "actor_loss", [2, 1, 0, 1]),
    ],
)
def test_paper_preset_updates_every_network_in_each_warmup_update(algo, overrides, metric, expected):
    components, counts = build_small_paper_run(algo, action_repeat=1, **overrides), []
    while len(counts) < len(expected):
        if history := components.method.training_step(components.stream.collect_iteration())["history"]:
            counts.append(len(history[metric]))
    assert counts == expected
