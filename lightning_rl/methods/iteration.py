"""The processing of an iteration's batches before their updates, and of the metrics that the updates return."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.data.batch import Batch
from lightning_rl.errors import TrainingError, UsageError
from lightning_rl.nn.normalizers import ObservationStandardizer


def update_standardizers(method: nn.Module, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches`, each after its vectors have updated the statistics of the online and target encoders."""
    standardizers = [module for module in method.modules() if isinstance(module, ObservationStandardizer)]
    for batch in batches:
        if "vector" in batch.obs:  # a teacher's phase does not observe it
            for standardizer in standardizers:
                standardizer.update_statistics(batch.obs["vector"])
        yield batch


def convert_metric(name: str, value: Any, device: torch.device) -> Tensor:
    """Return the mean of the metric `value` as a detached scalar. A number becomes a tensor on `device`.

    Raises:
        UsageError: `value` is neither a tensor nor a number. The message includes `name`.
    """
    try:
        tensor = (
            value.detach() if isinstance(value, Tensor) else torch.as_tensor(value, dtype=torch.float32, device=device)
        )
    except (TypeError, ValueError) as error:
        raise UsageError(f"`update` returned {name}={value!r}. A metric must be a tensor or a number.") from error
    return tensor.float().mean() if tensor.ndim else tensor


def require_finite(history: dict[str, list[Tensor]]) -> None:
    """Raise `TrainingError`, with the name of the metric, if any value in `history` is NaN or infinite."""

    def are_finite(values: Iterable[Tensor]) -> bool:
        return bool(torch.stack(list(values)).isfinite().all())

    if not are_finite(value for values in history.values() for value in values):
        name = next(name for name, values in history.items() if not are_finite(values))
        raise TrainingError(f"{name} became NaN or infinite. Try a lower learning_rate.")
