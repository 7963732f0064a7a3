"""Configs and utilities that several test modules share."""

import copy
import functools
import gc
from collections import defaultdict
from unittest.mock import Mock

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities import registry as lightning_registry
from lightning.pytorch.loggers import Logger
from torchvision.models import resnet18

import lightning_rl
from lightning_rl.augmentations import image_bank
from lightning_rl.config import list_algos
from lightning_rl.nn import resnet

ALGOS = list_algos()
DISCRETE_ALGOS = ["ddqn", "ddqn_per", "dqn", "svm_rfe"]
ISSA_WITHOUT_RESNET = {"encoder": "small", "num_cached_views": 0, "augment": "shift"}


@functools.cache
def make_random_resnet18():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return resnet18()


def reduce_per_run_overhead():
    """Speed up a process that makes many short runs. Call it after the imports."""
    image_bank.BANK_SIZE = 32  # generating the full bank takes seconds for each image size
    resnet.resnet18 = lambda: copy.deepcopy(make_random_resnet18())  # the initial weights are slow to draw, and unused
    lightning_registry.entry_points = functools.cache(lightning_registry.entry_points)  # each Trainer scans packages
    gc.freeze()  # otherwise each phase switch traverses the objects of all imported libraries


@functools.cache
def cache_mujoco_models():
    """Compile each dm_control model once, because that takes most of the time to create an environment."""
    import mujoco

    compile_xml = mujoco.MjModel.from_xml_string
    compile_cached = functools.lru_cache(16)(lambda xml, assets: compile_xml(xml, dict(assets)))
    mujoco.MjModel.from_xml_string = staticmethod(
        lambda xml, assets=None: copy.copy(compile_cached(xml, tuple((assets or {}).items())))
    )


def make_debug_config(algo, **overrides):
    """Return the settings of a run that takes about a second."""
    settings = {"env": "CartPole-v1" if algo in DISCRETE_ALGOS else "toy_envs:PixelBandit-v0"}
    if algo in ("issa", "dil"):
        settings["num_cached_views"] = 1
    settings |= {"frames": 240, "warmup_frames": 32, "action_repeat": 1, "threads": 1}
    return {"algo": algo, "preset": "debug", "save_video": False, "log_model": False, **settings, **overrides}


def make_short_config(algo, **overrides):
    """Return the settings of a run with only a few updates in each phase."""
    return make_debug_config(algo, **{"frames": 144 if algo in ("issa", "issa_plus") else 96, **overrides})


def fit_components(components, *callbacks, ckpt_path=None, **trainer_options):
    disabled = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(
        callbacks=[*components.callbacks, *callbacks], max_epochs=1, accelerator="cpu", **disabled | trainer_options
    )
    trainer.fit(components.method, components.stream, ckpt_path=ckpt_path)
    return trainer


def script_validation_returns(monkeypatch, components, returns):
    """Make successive validations score `returns`. The result lists the frame count of each one."""
    evaluated_frames = []

    def evaluate(policy, seeds):
        evaluated_frames.append(components.stream.frames)
        return Mock(compute_means=lambda: {"return": float(returns[len(evaluated_frames) - 1])})

    monkeypatch.setattr(components.evaluators["train"], "evaluate", evaluate)
    return evaluated_frames


class StopAtFrame(Callback):
    def __init__(self, frames):
        self.frames = frames

    def on_train_batch_end(self, trainer, *arguments):
        trainer.should_stop |= trainer.train_dataloader.frames >= self.frames


class RecordingLogger(Logger):
    """Keeps the hyperparameters, and the (step, value) pairs of each metric."""

    name, version = "recording", 0

    def __init__(self):
        self.points, self.hyperparameters = defaultdict(list), None

    def log_metrics(self, metrics, step=None):
        for name, value in metrics.items():
            self.points[name].append((step, value))

    def log_hyperparams(self, params):
        self.hyperparameters = dict(params)

    def get_steps(self, name):
        return [step for step, _ in self.points[name]]


def make_initialized_method(algo, **overrides):
    """Return a method that has made one update, and a batch for its next update."""
    components = lightning_rl.build(**make_debug_config(algo, precision="float32", **overrides))
    while not components.method.updates:
        components.method.training_step(components.stream.collect_iteration())
    return components.method, components.stream.collector.replay_buffer.sample(8)


def clone_weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def find_changed_weights(module, previous_weights):
    return {name for name, tensor in module.state_dict().items() if not torch.equal(tensor, previous_weights[name])}
