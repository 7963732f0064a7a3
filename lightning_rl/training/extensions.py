"""The callbacks and loggers that a user adds to a stored run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from lightning_rl.config import Config
from lightning_rl.errors import UsageError
from lightning_rl.tracking.mlflow_logger import flatten_scores

_TRACE_SAFE_CALLBACKS = (EarlyStopping, ModelCheckpoint, Timer)  # they install no hooks and replace no modules


@dataclass(frozen=True)
class TrainerExtensions:
    """The objects that are passed to a run's Trainer in addition to its own. A run stores only the callbacks' states.

    Attributes:
        callbacks: Called after the run's validation, metrics and phase switch, and before its checkpoint is written.
        loggers: Receive the same settings and metrics as MLflow.
    """

    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()

    def adapt_config(self, config: Config) -> Config:
        """Return `config` with `execution=auto` resolved to eager if a trace could bypass a callback's hooks."""
        if config.run.execution == "auto" and any(type(item) not in _TRACE_SAFE_CALLBACKS for item in self.callbacks):
            return config.replace_run(execution="eager")
        return config


NO_EXTENSIONS = TrainerExtensions()


def make_extensions(
    callbacks: Callback | Iterable[Callback] | None, logger: Logger | Iterable[Logger] | None
) -> TrainerExtensions:
    """Validate the `callbacks` and `logger` arguments of the Python API, each one object, several or None."""
    return TrainerExtensions(
        _list_instances("callbacks", callbacks, Callback), _list_instances("logger", logger, Logger)
    )


def check_logger_packages(names: Sequence[str]) -> None:
    """Raise `UsageError` if a logger in the `loggers` setting `names` requires a package that is not installed."""
    if "tensorboard" in names and not any(map(find_spec, ("tensorboard", "tensorboardX"))):
        raise UsageError("loggers=[tensorboard] requires TensorBoard: pip install 'lightning-rl[tensorboard]'.")


def make_loggers(names: Sequence[str], run_path: Path) -> list[Logger]:
    """Create the loggers of the `loggers` setting `names`. Each writes to the directory of its name in `run_path`."""
    factories = {
        # A fixed version continues the curves of a resumed run. With one, `CSVLogger` would delete its earlier file.
        "tensorboard": lambda: TensorBoardLogger(run_path, "tensorboard", version="", default_hp_metric=False),
        "csv": lambda: CSVLogger(run_path, "csv"),
    }
    return [factories[name]() for name in dict.fromkeys(names)]


def set_checkpoint_directory(callbacks: Sequence[Callback], run_path: Path) -> None:
    """Make each `ModelCheckpoint` among `callbacks` that has no `dirpath` write to `checkpoints/` in `run_path`."""
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str(run_path / "checkpoints")


def log_scores(loggers: Sequence[Logger], scores: Mapping[str, Mapping[str, Any]], frames: int) -> None:
    """Log the numbers in the test `scores` to `loggers` at the step `frames`, and flush the loggers."""
    metrics = {key: value for key, value in flatten_scores(scores).items() if isinstance(value, int | float)}
    for logger in loggers:
        logger.log_metrics(metrics, frames)
        logger.finalize("success")


def _list_instances(argument_name: str, value: Any, expected_type: type) -> list[Any]:
    if value is None:
        return []
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for item in items:
        if not isinstance(item, expected_type):
            raise UsageError(f"{argument_name}= takes instances of Lightning's {expected_type.__name__}, got {item!r}.")
    return items
