"""Whole runs of every method on a second device: the test double, or a GPU with real rendering."""

import gc
import signal

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from helpers import ALGOS, DISCRETE_ALGOS, ISSA_WITHOUT_RESNET, make_debug_config
from run_helpers import get_mlflow_run, resume_silently, train_debug_run
from second_device import DEVICE, is_on_device, use_second_device

import lightning_rl
from lightning_rl.callbacks.metrics_logger import MetricsLogger
from lightning_rl.errors import SignalInterrupt
from lightning_rl.export.exporter import export_policy
from lightning_rl.storage.run_directory import find_run_directory

pytestmark = pytest.mark.usefixtures("workdir", "mock_imagenet_weights")
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="the double replaces a missing GPU")

VARIANTS = [
    *[(algo, {}) for algo in ALGOS],
    pytest.param("issa", {"teacher_learner": "adam"}, marks=pytest.mark.slow),
    pytest.param("pad", {"reset_adaptation_optimizer": False}, marks=pytest.mark.slow),
]
SHORT_RUN = {"frames": 96, "warmup_frames": 8, "update_every": 16, "validations": 0, "episodes": 1, "batch_size": 2}
FAST_SETTINGS = {"dil": ISSA_WITHOUT_RESNET, "issa": {"encoder": "resnet18_layer1"}, "svea": {"augment": "conv"}}


def train_with_interruption(algo, settings, stop_frames, monkeypatch):
    """Stop a run at `stop_frames` with SIGTERM, and resume it."""
    on_iteration_end = MetricsLogger.on_iteration_end

    def send_signal(self, trainer, history):
        on_iteration_end(self, trainer, history)
        assert self.method.device == self.dataset.collector.replay_buffer.device == DEVICE
        if self.schedule.frames >= stop_frames:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        patch.setattr(MetricsLogger, "on_iteration_end", send_signal)
        train_debug_run(algo, **settings)
    return resume_silently()


@without_cuda
def test_double_rejects_what_a_gpu_rejects():
    with use_second_device():
        layer, on_cpu = torch.nn.Linear(2, 2).to(DEVICE), torch.ones(2)
        output = layer(on_cpu.to(DEVICE))[torch.tensor([0, 1])] * torch.tensor(2.0)
        output.sum().backward()
        assert output.device == layer.weight.grad.device == DEVICE
        assert not is_on_device(on_cpu) and not is_on_device(output.cpu())
        for operation in (layer, output.add, lambda x: x[output.argsort()], lambda x: torch.stack([x[0], output[0]])):
            with pytest.raises(RuntimeError, match="same device"):
                operation(on_cpu)
        with pytest.raises(TypeError, match="numpy"):
            output.detach().numpy()


@without_cuda
@pytest.mark.parametrize(("algo", "overrides"), VARIANTS)
@pytest.mark.slow_for("dqn", "ddqn", "ddqn_per", "sac", "drq", "dil", "svea", "soda")
def test_run_resumes_scores_and_exports_on_second_device(algo, overrides, monkeypatch):
    exported_actions = []

    def run_exported_copy(deployed, directory):  # tracing is slow, and sees only this copy
        policy = deployed.copy_for_export()
        exported_actions.append(policy(policy.make_model_input(policy.make_example_inputs())))

    monkeypatch.setattr("lightning_rl.training.finalization.save_mlflow_model", run_exported_copy)
    settings = SHORT_RUN | overrides | {"accelerator": "cuda", "log_model": True, "policy_selection": "best"}
    with use_second_device():
        result = train_with_interruption(algo, settings | FAST_SETTINGS.get(algo, {}), 40, monkeypatch)
    assert result.frames == 96 and result.updates >= 3
    trained = lightning_rl.load(result.run)
    (actions,) = exported_actions
    assert np.array_equal(trained.act(trained.deployed.make_example_inputs()["observation"].numpy()), actions)


@without_cuda
def test_resume_on_second_device_is_bit_exact(monkeypatch):
    settings = SHORT_RUN | {"env": "Pendulum-v1", "accelerator": "cuda", "standardize_observations": True}
    with use_second_device():
        expected = lightning_rl.train(**make_debug_config("sac", **settings))  # with the time estimate
        assert train_with_interruption("sac", settings, 40, monkeypatch).weights_sha256 == expected.weights_sha256


@without_cuda
def test_adaptation_on_second_device_depends_only_on_episode_seed():
    with use_second_device():
        components = lightning_rl.build(**make_debug_config("pad", accelerator="cuda", auxiliary_lr=0.1))
        policy, evaluator = components.method.to(DEVICE).get_policy(), components.evaluators["train"]
        returns = []
        for global_seed in (1, 2):
            torch.manual_seed(global_seed)
            returns.append(evaluator.evaluate(policy, [7], adapt=True).episodes[0].total_reward)
    assert returns[0] == returns[1]


@requires_cuda
@pytest.mark.parametrize(("algo", "overrides"), VARIANTS)
def test_rendered_run_resumes_scores_and_exports_on_cuda(algo, overrides, workdir, monkeypatch):
    monkeypatch.setattr("lightning_rl.training.builder.MIN_UPDATES_FOR_TRACING", 0)  # the execution of a long run
    settings = overrides | {"frames": 480, "accelerator": "cuda", "save_video": True, "log_model": True}
    if algo not in DISCRETE_ALGOS:
        settings |= {"env": "cartpole_swingup", "modes": "train,color_hard,video_synthetic"}
    result = train_with_interruption(algo, settings, 200, monkeypatch)
    assert result.frames == 480 and result.updates >= 50
    assert not [tag for tag in get_mlflow_run(result.run).data.tags if tag.startswith("missing/")]
    directory, trained = find_run_directory(result.run).path, lightning_rl.load(result.run)
    assert {path.stem for path in directory.glob("*.mp4")} == result.scores.keys()
    assert export_policy(trained, workdir / "policy.pt2") < 1e-4
    observations = trained.deployed.make_example_inputs()["observation"].numpy()
    actions = mlflow.pyfunc.load_model(str(directory / "model")).predict(observations)
    np.testing.assert_allclose(actions, trained.act(observations), atol=1e-4)
    assert lightning_rl.resume(result.run, frames=640).frames == 640


@requires_cuda
def test_replay_buffer_that_torch_has_cached_on_cuda_counts_as_free():
    gc.collect()
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info()[0]
    torch.empty(free_bytes - 2**29, dtype=torch.uint8, device=DEVICE)
    settings = make_debug_config("drq", accelerator="cuda", frames=10**6, buffer_size=2**30 // (3 * 40 * 40))
    assert torch.cuda.mem_get_info()[0] < 2**30
    lightning_rl.build(**settings).close()
    assert torch.cuda.mem_get_info()[0] > 2**30
