import signal

import pytest
from helpers import make_random_resnet18
from safetensors.torch import save_file

from lightning_rl.callbacks.metrics_logger import MetricsLogger


@pytest.fixture(scope="session")
def resnet_weights_path(tmp_path_factory):
    """A safetensors file with seeded random ResNet-18 weights."""
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(make_random_resnet18().state_dict(), path)
    return path


@pytest.fixture
def mock_imagenet_weights(resnet_weights_path, monkeypatch):
    """Substitutes the random weights for the ImageNet ones, so the test uses neither a cache nor the network."""
    monkeypatch.setattr("lightning_rl.nn.resnet.fetch_imagenet_weights", lambda: resnet_weights_path)


@pytest.fixture
def schedule_sigterm(monkeypatch):
    """Sends SIGTERM to this process in the iterations that reach the given frame counts."""
    pending_frames, on_iteration_end = [], MetricsLogger.on_iteration_end

    def send_signal(self, trainer, history):
        on_iteration_end(self, trainer, history)
        if pending_frames and self.schedule.frames >= pending_frames[0]:
            pending_frames.pop(0)
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(MetricsLogger, "on_iteration_end", send_signal)
    return lambda *frames: pending_frames.extend(frames)
