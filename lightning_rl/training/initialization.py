"""Initialize a new run's method with the weights of a stored run."""

import logging
from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from lightning_rl.errors import UsageError
from lightning_rl.export.restoration import restore_final_method
from lightning_rl.export.trained_policy import TrainedPolicy
from lightning_rl.methods.base import Method
from lightning_rl.tracking.result_tags import INITIAL_WEIGHTS_TAG

logger = logging.getLogger(__name__)

MAX_LISTED_LAYERS = 6


def load_initial_weights(method: Method, source: TrainedPolicy) -> dict[str, str]:
    """Copy into `method` each layer of `source` that has the same name and shapes, and warn about the other layers.

    Args:
        method: A newly initialized method. Its optimizers are not changed.
        source: The run that the `init_checkpoint` setting names. Its policy's layers are those of its final policy.

    Returns:
        A tag that identifies the weights.

    Raises:
        UsageError: No layer of the policy of `method` matches.
    """
    source_weights = restore_final_method(source.config, source.checkpoint).state_dict()
    copied_weights: dict[str, Tensor] = {}
    unmatched_layers = []
    for layer_name, weights in _group_by_layer(method.state_dict(keep_vars=True)).items():
        if all(key in source_weights and source_weights[key].shape == value.shape for key, value in weights.items()):
            copied_weights |= weights
        else:
            unmatched_layers.append(layer_name)
    run, summary = source.config.run, source.checkpoint.summary
    if not set(method.get_policy().parameters()) & set(copied_weights.values()):
        raise UsageError(
            f"init_checkpoint={source.checkpoint_path} ({run.algo} on {run.env}) has no layer with the name and shapes "
            "of one in this run's policy. Use the same algo, encoder and hidden_dim."
        )
    method.load_state_dict({key: source_weights[key] for key in copied_weights}, strict=False)
    if unmatched_layers:
        names = ", ".join(unmatched_layers[:MAX_LISTED_LAYERS]) + ", ..." * (len(unmatched_layers) > MAX_LISTED_LAYERS)
        logger.warning(
            "init_checkpoint has no match for %d layers, which keep their random initialization: %s",
            len(unmatched_layers),
            names,
        )
    description = f"{run.algo} on {run.env} after {summary.frames} frames, sha256 {summary.weights_sha256[:12]}"
    return {INITIAL_WEIGHTS_TAG: description}


def _group_by_layer(state_dict: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """A bias can match when its weight does not, so the tensors of one module are copied together or not at all."""
    layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in state_dict.items():
        layers[key.rpartition(".")[0] or key][key] = tensor
    return layers
