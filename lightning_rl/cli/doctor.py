"""Check the renderer, the device, bf16 support and the ImageNet weights, and print the fix for each failure."""

import argparse
import time

from lightning_rl.errors import UsageError
from lightning_rl.runtime.opengl import OPENGL_INSTALL_COMMAND, load_opengl
from lightning_rl.runtime.resources import get_cpu_count, has_fast_bf16

TIMED_FRAME_COUNT = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Leave `parser` unchanged: this command has no arguments."""


def run_command(arguments: argparse.Namespace) -> int:
    """Print one line for each check. Return the exit status 1 if any check failed, else 0."""
    checks = {"renderer": _check_renderer, "device": _check_device, "bf16": _check_bf16, "weights": _check_weights}
    exit_status = 0
    for name, run_check in checks.items():
        try:
            print(f"ok    {name:9}{run_check()}")
        except UsageError as error:
            print(f"FAIL  {name:9}{error}")
            exit_status = 1
    return exit_status


def _check_renderer() -> str:
    renderer_name = load_opengl()

    from lightning_rl.envs import EnvConfig, make_action_repeat_env

    env = make_action_repeat_env(EnvConfig("cartpole_swingup"))
    env.reset(0)
    if env.observe(["pixels"])["pixels"].std() == 0:
        raise UsageError(f"{renderer_name} renders blank frames. Install Mesa: {OPENGL_INSTALL_COMMAND}")
    start_time = time.perf_counter()
    for _ in range(TIMED_FRAME_COUNT):
        env.observe(["pixels"])
    return f"{renderer_name}, {(time.perf_counter() - start_time) / TIMED_FRAME_COUNT * 1000:.1f} ms per frame"


def _check_device() -> str:
    import torch

    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}; accelerator=cpu disables CUDA"
    return f"{get_cpu_count()} CPU cores, sufficient for the defaults. To use a GPU, install its driver (`nvidia-smi`)."


def _check_bf16() -> str:
    if has_fast_bf16():
        return "native on this CPU, and used for pixel methods"
    return "not faster on this CPU (requires AMX, or AVX-512 BF16 on AMD), so runs use float32"


def _check_weights() -> str:
    from lightning_rl.nn.resnet import WEIGHTS_REPOSITORY, ResNetBackbone

    ResNetBackbone(1, 1).load_pretrained_weights()
    return f"ImageNet ResNet-18 ({WEIGHTS_REPOSITORY}) is in the Hugging Face cache"
