"""Captured functions, compared with their eager execution."""

import shutil

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from lightning_rl.optim import graph_capture, make_adam, step_optimizers
from lightning_rl.optim.graph_capture import CapturedFunction


@pytest.fixture(autouse=True)
def capture_on_second_call(monkeypatch):
    monkeypatch.setattr(graph_capture, "CALLS_BEFORE_CAPTURE", 1)


def test_replay_preserves_side_effects_with_unused_results():
    def run_calls(wrap_function):
        torch.manual_seed(0)
        batch_norm, total = torch.nn.BatchNorm1d(2), torch.zeros(2)

        def apply_side_effects(x):
            batch_norm(x)
            torch.rand(3)
            torch._foreach_add_([total], [x[0]])
            return {"sample": torch.rand(())}

        function = wrap_function(apply_side_effects)
        return [function(torch.randn(4, 2))["sample"] for _ in range(4)], batch_norm.running_mean, total

    assert_close(run_calls(CapturedFunction), run_calls(lambda function: function), rtol=0, atol=0)


def test_capture_rejects_conversion_of_tensor_to_python_scalar():
    function = CapturedFunction(lambda x: {"y": x * x.item()})
    function(torch.ones(()))
    with pytest.raises(RuntimeError, match="_local_scalar_dense"):
        function(torch.ones(()))


def test_compiled_adam_step_keeps_learning_rate_on_device(monkeypatch):
    """A copy of the learning rate to the host would fail a CUDA graph capture."""
    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.Adam([weight], torch.tensor(0.1), fused=True)
    update = CapturedFunction(lambda x: step_optimizers(weight @ x, optimizer) or {}, compiled=True)
    for _ in range(2):
        update(torch.ones(2))
    operators = {node.target for node in make_fx(update)(torch.ones(2)).graph.nodes}
    assert torch.ops.aten._fused_adam_.tensor_lr in operators


@pytest.mark.skipif(shutil.which("g++") is None, reason="Inductor needs a C++ compiler")
@pytest.mark.slow
def test_inductor_compiled_adam_step_matches_eager_on_cpu(tmp_path, monkeypatch):
    from torch._inductor import config as inductor_config

    def run_updates(wrap_function):
        torch.manual_seed(0)
        weight = torch.nn.Parameter(torch.randn(3))
        optimizer = make_adam(weight, lr=0.1)

        def update_weight(x):
            loss = (weight * x - 1).square().sum()
            step_optimizers(loss, optimizer)
            return {"loss": loss.detach()}

        function = wrap_function(update_weight)
        return [function(torch.randn(3))["loss"] for _ in range(5)], weight.detach()

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    # Scalar kernels without a precompiled header: probing SIMD support and precompiling dominate the compile time.
    with inductor_config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}):
        actual = run_updates(lambda function: CapturedFunction(function, compiled=True))
    assert list(tmp_path.rglob("*.so")), "Inductor built no kernel"
    assert_close(actual, run_updates(lambda function: function))
