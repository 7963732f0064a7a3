"""A phase of training, described as data: which policy acts, which update runs and which keys are observed."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from lightning_rl.data.batch import Batch, Observations

if TYPE_CHECKING:
    from lightning_rl.data.replay.buffer import ReplayBuffer

Metrics = dict[str, Tensor]
DEFAULT_STACKED_KEYS = ("pixels", "mask")
UNTRACED = object()  # the trace key of an update that must run eagerly


class EpisodePosition(NamedTuple):
    """Identifies an observation by its episode's seed and the number of agent steps before it."""

    episode_seed: int
    step_index: int


ObservationPreprocessor = Callable[[Mapping[str, Tensor], Sequence[EpisodePosition]], Mapping[str, Tensor]]


def keep_observation(obs: Mapping[str, Tensor], positions: Sequence[EpisodePosition]) -> Mapping[str, Tensor]:
    """Return `obs` unchanged. This is the default `Phase.preprocess_observation`."""
    return obs


def get_constant_lr_scale(phase_progress: float) -> float:
    """Return 1. This is the default `Phase.lr_schedule`."""
    return 1.0


def get_constant_trace_key() -> None:
    """Return the same key every time: the `Phase.get_trace_key` of an update that has no branch."""


@dataclass(frozen=True)
class Phase:
    """One stage of a run.

    Attributes:
        name: The label in progress output and error messages.
        observation_keys: The keys that the environments must provide. Other keys are not rendered.
        act: Maps one observation for each environment to actions, including exploration.
        update: Makes one gradient step on a batch and returns the metrics to log.
        batch_size: Transitions in each update, over all ranks.
        update_every: Agent steps between updates, over all ranks.
        gradient_steps: Updates for every `update_every` agent steps.
        frame_fraction: The fraction of the frame budget that this phase takes.
        can_end_early: Whether the phase ends when its teacher has converged. The next one gets its remaining frames.
        actor: The label of the training episodes. If it is "teacher", the teacher policy is validated too.
        preprocess_observation: Maps a batch of observations and their positions to what the replay buffer stores.
        stacked_keys: The stored keys that are read as a stack of the last `Spaces.frame_stack` steps.
        lr_schedule: Maps the phase's progress in [0, 1] to a factor on all learning rates.
        get_episode_frame_limit: Maps an environment's index over all ranks to the frame count at which its episodes
            are truncated, or to None for no limit. Episodes that this truncates are not logged as training returns.
        frames_after_success: If set, an episode is also truncated this many frames after its first success.
        removed_modules: The attributes of the method that are set to None when the phase ends.
        get_trace_key: Returns a value that identifies the control flow of the next update. An update is traced only
            if this is set, once for each distinct key other than `UNTRACED`.
        prepare_batch: Maps a sampled batch to the one that `update` receives. It is never traced, so it can query the
            replay buffer. A traced update receives every key of its result, or without it the `observation_keys`.
        sample_block: Maps the replay buffer, this rank's batch size and the number of due updates to the batches of the
            next updates, at least one. If None, each batch is sampled just before its update.
    """

    name: str
    observation_keys: tuple[str, ...]
    act: Callable[[Observations], Tensor]
    update: Callable[[Batch], Metrics]
    batch_size: int
    update_every: int
    gradient_steps: int = 1
    frame_fraction: float = 1.0
    actor: str = "student"
    preprocess_observation: ObservationPreprocessor = keep_observation
    stacked_keys: tuple[str, ...] = DEFAULT_STACKED_KEYS
    lr_schedule: Callable[[float], float] = get_constant_lr_scale
    get_episode_frame_limit: Callable[[int], int | None] | None = None
    removed_modules: tuple[str, ...] = ()
    get_trace_key: Callable[[], Hashable] | None = None
    prepare_batch: Callable[[Batch], Batch] | None = None
    can_end_early: bool = False
    frames_after_success: int | None = None
    sample_block: Callable[["ReplayBuffer", int, int], Sequence[Batch]] | None = None
