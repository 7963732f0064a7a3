"""The frozen ResNet-18 backbone, and the loading of its weights."""

import logging

import huggingface_hub
import pytest
import torch
from random_pixels import make_random_pixels
from safetensors.torch import load_file
from torch.testing import assert_close
from torchvision.models import resnet18

from lightning_rl.errors import UsageError
from lightning_rl.nn.hooks import HasAssets
from lightning_rl.nn.resnet import ResNetBackbone, fetch_imagenet_weights


def test_fused_backbone_in_training_mode_equals_torchvision_in_evaluation_mode():
    reference, backbone, pixels = resnet18().eval(), ResNetBackbone(4, 1).train(), make_random_pixels(2, 3, 84, 84)
    reference.load_state_dict(load_file(fetch_imagenet_weights()))
    reference.fc = torch.nn.Identity()
    backbone.load_assets(None)
    assert_close(backbone(pixels).flatten(1), reference((pixels - backbone.mean) / backbone.std), atol=1e-3, rtol=1e-3)


def test_backbone_rejects_forward_pass_with_random_weights():
    with pytest.raises(RuntimeError, match="random weights"):
        ResNetBackbone(1, 1)(make_random_pixels(1, 3, 16, 16))


def test_load_assets_reads_weights_file_only_if_backbone_has_no_weights(tmp_path):
    backbone, missing_path = ResNetBackbone(1, 1), tmp_path / "missing.safetensors"
    assert isinstance(backbone, HasAssets)
    with pytest.raises(UsageError, match=r"missing\.safetensors"):
        backbone.load_assets(missing_path)
    backbone.load_state_dict(backbone.state_dict())
    assert backbone.load_assets(missing_path) == {}


def test_download_logs_warning_and_failure_names_the_setting(monkeypatch, caplog):
    def raise_connection_error(*args):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    with pytest.raises(UsageError, match=r"ConnectionError.*pretrained_weights_path=FILE"):
        fetch_imagenet_weights()
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert "Fetching the ImageNet weights" in record.getMessage()
