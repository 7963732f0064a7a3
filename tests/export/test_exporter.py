"""Exported policies output the same actions as the trained ones."""

import json
import re
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pytest
import torch

import lightning_rl
from lightning_rl.export import save_mlflow_model
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.export.exporter import export_policy
from lightning_rl.export.verification import collect_test_observations
from lightning_rl.nn.foreground import ForegroundColorHistogram

EXPORT_PAGE_PATH = Path(__file__).parents[2] / "docs/export.md"
STANDALONE_SCRIPT = """
import sys
import numpy as np
sys.modules["lightning_rl"] = sys.modules["lightning"] = None
for example in sys.argv[1:]:
    for size in (1, 7):
        observations = np.load("observations.npy")[:size]
        exec(example)
        np.testing.assert_allclose(actions, np.load("actions.npy")[:size], atol=1e-4)
        del actions
"""


def train_policy(algo, env):
    lightning_rl.train(algo=algo, env=env, preset="debug", save_video=False, log_model=False, progress=False)
    return lightning_rl.load("latest")


def test_every_format_matches_trained_policy_without_this_package(cli, workdir, monkeypatch):
    trained = train_policy("pad", "toy_envs:PixelBandit-v0")  # PAD crops its input; the action range is [10, 14]
    for name in ("policy.pt2", "policy.onnx"):
        assert cli("export", "latest", "--out", f"deploy/{name}")[0] == 0
    save_mlflow_model(trained.deployed, workdir / "deploy/model")
    with monkeypatch.context() as patch:  # MLflow's default device is then CUDA, which rejects a model of the CPU
        patch.setenv("MLFLOW_DEFAULT_PREDICTION_DEVICE", "cuda")
        assert mlflow.pyfunc.load_model("deploy/model").predict(np.zeros((1, 9, 40, 40), np.uint8)).shape == (1, 1)
    file_names = {path.name for path in (workdir / "deploy").iterdir()}
    assert file_names == {"policy.pt2", "policy.onnx", "policy.json", "model"}
    metadata = json.loads((workdir / "deploy/policy.json").read_text())
    assert metadata.pop("largest_error") < 1e-3
    assert metadata == {
        "run": trained.checkpoint.summary.run,
        "algo": "pad",
        "env": "toy_envs:PixelBandit-v0",
        "frames": trained.config.run.frames,
        "action_repeat": 2,
        "frame_stack": 3,
        "image_size": 40,
        "observation": {"shape": [9, 40, 40], "dtype": "uint8"},
        "action": {"low": [10.0], "high": [14.0]},
        "format": "lightning-rl",
        "version": 1,
    }

    observations = collect_test_observations(trained)
    with torch.no_grad():
        actions = 12 + 2 * trained.policy(observations).numpy()
    assert observations.shape == (100, 9, 40, 40) and np.ptp(actions[:7]) > 1e-2
    np.save("observations.npy", observations)
    np.save("actions.npy", actions)
    examples = re.findall(r"```python\n(.*?)```", EXPORT_PAGE_PATH.read_text(), re.DOTALL)
    assert len(examples) == 3
    subprocess.run([sys.executable, "-c", STANDALONE_SCRIPT, *examples], check=True)


@pytest.mark.slow
def test_onnx_model_includes_foreground_color_histogram(workdir):
    trained = train_policy("issa_plus", "toy_envs:PixelBandit-v0")
    (histogram,) = [module for module in trained.policy.modules() if isinstance(module, ForegroundColorHistogram)]
    assert histogram.pixel_counts[1].any()
    histogram.pixel_counts.uniform_()
    export_policy(trained, workdir / "policy.onnx")
    pixels = torch.randint(256, (3, 9, 40, 40), dtype=torch.uint8)
    session = onnxruntime.InferenceSession(workdir / "policy.onnx")
    (actions,) = session.run(None, {"observation": pixels.numpy()})
    np.testing.assert_allclose(actions, trained.act(pixels), atol=1e-4)


def test_discrete_actions_include_action_space_offset(workdir):
    trained = train_policy("dqn", "toy_envs:DictBandit-v0")
    assert export_policy(trained, workdir / "policy.pt2") == 0
    observations = collect_test_observations(trained)
    actions = torch.export.load(workdir / "policy.pt2").module()(observations)
    assert torch.equal(actions, trained.policy(observations) - 1)


def test_failed_verification_and_invalid_path_write_no_file(cli, workdir, monkeypatch):
    train_policy("sac", "Pendulum-v1")
    copy_for_export = DeployedPolicy.copy_for_export

    def copy_with_action_offset(deployed):
        policy = copy_for_export(deployed)
        policy.action_decoder._low += 1e-3
        return policy

    monkeypatch.setattr(DeployedPolicy, "copy_for_export", copy_with_action_offset)
    exit_status, _, stderr = cli("export", "latest", "--out", "deploy/policy.pt2")
    assert exit_status == 1 and "differ" in stderr
    assert not list((workdir / "deploy").iterdir())

    (workdir / "file").touch()
    for output_path, message in {"policy.txt": ".pt2 or .onnx", "file/policy.pt2": "Cannot write"}.items():
        exit_status, _, stderr = cli("export", "latest", "--out", output_path)
        assert exit_status == 2 and message in stderr
