"""Runs the examples in docs/extending.md, and checks the errors that the author of a new method can cause."""

import csv
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from helpers import ALGOS, make_initialized_method

import lightning_rl
from lightning_rl.config import load_builtin_config, resolution, resolve_config
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.methods.dqn import DQN, DQNSettings
from lightning_rl.nn.policy import Policy

PAGE_TEXT = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
EXAMPLE_ENV_BY_FAMILY = {
    "dmc": "walker_walk",
    "drawer": "drawer_open",
    "metaworld": "metaworld_reach",
    "gym": "Pendulum-v1",
}


def find_code_blocks(heading, language):
    section = PAGE_TEXT.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


@pytest.fixture
def run_example(cli, workdir):
    """A function that saves a section's module, runs its command and returns the trained policy."""

    def run_section(heading):
        (code,), (command,) = find_code_blocks(heading, "python"), find_code_blocks(heading, "sh")
        (workdir / code.splitlines()[0].removeprefix("# ")).write_text(code)
        exit_status, _, stderr = cli(*shlex.split(command)[1:])
        assert exit_status == 0, stderr
        return lightning_rl.load("latest")

    yield run_section
    sys.modules.pop("boltzmann", None)


def test_custom_method_example_learns_and_validates_its_settings(run_example):
    assert run_example("Your own method").config.method.temperature == 0.2
    settings = {"algo": "boltzmann:BoltzmannQ", "env": "toy_envs:DictBandit-v0", "progress": False}
    settings |= {"save_video": False, "log_model": False}
    result = lightning_rl.train(
        **settings, frames=800, batch_size=32, hidden_dim=32, learning_rate=0.01, validations=0, episodes=30
    )
    assert result.scores["train"]["return"] == 1
    with pytest.raises(lightning_rl.UsageError, match="temperature"):
        lightning_rl.train(**settings, temperature=0)


def test_custom_trainer_example_logs_by_frames_and_stores_no_run(workdir, capsys):
    namespace = {}
    exec(*find_code_blocks("In your own Trainer", "python"), namespace)
    frames = namespace["components"].config.run.frames
    assert f"{frames} frames, return" in capsys.readouterr().out
    (metrics_path,) = workdir.glob("logs/**/metrics.csv")
    rows = csv.DictReader(metrics_path.read_text().splitlines())
    assert [int(row["step"]) for row in rows if row["eval/return"]][-1] == frames
    assert not (workdir / "mlruns/runs").exists()


def test_deployed_policy_uses_overridden_compute_action():
    class InvertedPolicy(Policy):
        def compute_action(self, encoded, state=None):
            return 1 - super().compute_action(encoded)

    method, batch = make_initialized_method("dqn")
    policy, obs = method.get_policy(), batch.obs["vector"]
    deployed = DeployedPolicy(InvertedPolicy("vector", policy.encoder, policy.actor), method.spaces)
    assert torch.equal(deployed(obs), 1 - policy(obs))


def test_per_sample_metric_is_logged_as_its_mean():
    class PerSampleMetricDQN(DQN):
        def update(self, batch):
            return {"loss": torch.tensor(1.0), "error": torch.tensor([1.0, 2.0])}

    dqn, batch = make_initialized_method("dqn")
    method = PerSampleMetricDQN(dqn.spaces, dqn.settings)
    assert method.training_step([batch])["history"] == {"loss": [1.0], "error": [1.5]}


class ConflictingSettingDQN(DQN):
    @dataclass(frozen=True)
    class Settings(DQNSettings):
        episodes: int = 3


def test_method_setting_that_shadows_run_setting_is_rejected():
    with pytest.raises(lightning_rl.UsageError, match="declares episodes"):
        resolve_config({"algo": f"{__name__}:ConflictingSettingDQN"})


def test_misspelled_setting_in_builtin_config_is_rejected(monkeypatch):
    invalid_config = load_builtin_config("method/dqn").copy()
    invalid_config.settings.learning_rte = 0.1
    monkeypatch.setattr(
        resolution,
        "load_builtin_config",
        lambda name: invalid_config if name == "method/dqn" else load_builtin_config(name),
    )
    monkeypatch.setattr(resolution, "_merge_defaults", resolution._merge_defaults.__wrapped__)  # without its cache
    with pytest.raises(lightning_rl.UsageError, match=r"dqn\.yaml.*Did you mean 'learning_rate'"):
        resolve_config({"algo": "dqn"})


@pytest.mark.parametrize("algo", ALGOS)
def test_every_section_of_builtin_config_has_valid_envs_and_settings(algo):
    method_config = load_builtin_config(f"method/{algo}")
    for preset, section in {"default": method_config, **method_config.get("presets", {})}.items():
        for env_or_family in {method_config.env, *section.get("envs", {})}:
            env = EXAMPLE_ENV_BY_FAMILY.get(env_or_family, env_or_family)
            assert resolve_config({"algo": algo, "preset": preset, "env": env}).run.env == env
