"""Load a run's policy for inference and evaluation."""

import contextlib
import copy
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_rl.config import (
    Config,
    RunSettings,
    check_setting_effects,
    make_unknown_setting_error,
    resolve_stored_config,
)
from lightning_rl.config.env_settings import get_setting_name
from lightning_rl.envs.placement import choose_worker_count, make_host_pool, select_variant_pool
from lightning_rl.envs.pool import HostPool
from lightning_rl.envs.registry import get_env_family
from lightning_rl.errors import UsageError
from lightning_rl.evaluation.evaluator import Evaluator, Scores, evaluate_modes
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds
from lightning_rl.evaluation.video import write_video
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.export.inference import InferenceSession
from lightning_rl.export.restoration import restore_final_method
from lightning_rl.nn.policy import Policy
from lightning_rl.runtime.paths import expand_user_path
from lightning_rl.runtime.process import get_core_budget, use_torch_threads
from lightning_rl.runtime.resources import get_cpu_count, has_fast_bf16, has_native_bf16
from lightning_rl.settings import Scope, get_setting_names
from lightning_rl.storage.checkpoint import read_checkpoint
from lightning_rl.storage.migration.settings import RENAMED_ARGUMENTS
from lightning_rl.storage.results import locate_policy

logger = logging.getLogger(__name__)

_DMC_EPISODE_FRAMES, _ASSUMED_EPISODE_FRAMES = 1000, 500  # the second is for every other environment


class TrainedPolicy:
    """The final policy of a run, or the policy in the checkpoint of an unfinished run.

    Args:
        run: A run's id or a unique prefix of it, the path of its directory or checkpoint, or "latest".
            The suffix `@FRAMES` selects the policy of an earlier result of an extended run.

    Attributes:
        checkpoint: The run's checkpoint.
        checkpoint_path: Its file.
        config: The run's config.
        policy: The policy in evaluation mode. It outputs actions in [-1, 1], or indices from 0.
        deployed: `policy` followed by the conversion to the environment's action space.
    """

    def __init__(self, run: str | Path) -> None:
        self.checkpoint_path, current_settings = locate_policy(run)
        self.checkpoint = read_checkpoint(self.checkpoint_path)
        if "algo" not in self.checkpoint.config:
            raise UsageError(
                f"{self.checkpoint_path} names no algo and no env, because its method was not created by `build`. "
                "Open it with the method's `load_from_checkpoint`."
            )
        # A resume that only evaluates changes these settings without writing the checkpoint.
        names = get_setting_names(RunSettings, Scope.RESUME | Scope.EVALUATION)
        evaluation_settings = {name: value for name, value in current_settings.items() if name in names}
        self.config = resolve_stored_config(self.checkpoint.config | evaluation_settings)
        method = restore_final_method(self.config, self.checkpoint)
        self.policy = copy.deepcopy(method.get_policy()).eval()
        self._spaces = method.spaces
        self.deployed = DeployedPolicy(self.policy, method.spaces).eval()
        self._session = InferenceSession(self.deployed)

    def act(self, observation: Any, *, episode_start: bool | None = None) -> Any:
        """Compute the deterministic action for one observation or for a batch.

        Args:
            observation: One observation as the environment returns it, with or without its privileged keys. A policy
                that reads several frames stacks it with those of the previous calls. Or the input of the exported
                policy, with or without its batch dimension, which leaves no state.
            episode_start: Pass True for the first observation of an episode, to discard the previous frames.

        Returns:
            A NumPy value in the environment's action space, with a leading batch dimension if the input has one.
        """
        return self._session.compute_action(observation, episode_start)

    def evaluate(self, overrides: Mapping[str, Any], video_directory: Path | None = None) -> Scores:
        """Evaluate the policy on test episodes.

        Args:
            overrides: New values for settings whose scope includes `Scope.EVALUATION`.
            video_directory: If given, one video for each mode is written to this directory.

        Returns:
            The scores of each mode.
        """
        config, policy = self._resolve_evaluation_config(overrides), self.policy
        if config.method != self.config.method:
            policy = restore_final_method(config, self.checkpoint).get_policy().eval()
        run = config.run
        bf16 = _should_use_bf16(run.precision, is_override="precision" in map(get_setting_name, overrides))
        with contextlib.closing(_make_evaluation_pool(run)) as pool:
            evaluators = {}
            for mode in run.modes:
                mode_pool = select_variant_pool(run.make_env_config(mode), pool, run.num_workers)
                env_config = run.make_env_config(mode).mark_changes(self.config.run.make_env_config())
                evaluators[mode] = Evaluator(env_config, bf16, mode_pool)
                evaluators[mode].check_spaces(self.deployed.spaces)
            if video_directory is not None:
                video_directory = expand_user_path(video_directory)
                (seed,) = make_episode_seeds(run.seed, SeedPurpose.TEST, 1, run.uint32_seeds)
                self._record_videos(policy, evaluators, video_directory, seed)
            with use_torch_threads(min(run.threads or 1, get_cpu_count())):
                return evaluate_modes(policy, evaluators, run.seed, run.episodes, run.uint32_seeds)

    def _resolve_evaluation_config(self, overrides: Mapping[str, Any]) -> Config:
        allowed_names = self.config.get_setting_names(Scope.EVALUATION)
        for name in map(get_setting_name, overrides):
            if name in RENAMED_ARGUMENTS:
                raise UsageError(f"{name}= was renamed to {RENAMED_ARGUMENTS[name]}=.")
            if name not in allowed_names:
                raise make_unknown_setting_error("setting for eval", name, allowed_names, self.config.run.algo)
        config = resolve_stored_config(self.config.to_dict(), overrides)
        check_setting_effects(config.replace_explicit_names(map(get_setting_name, overrides)), self._spaces)
        return config

    def _record_videos(
        self, policy: Policy, evaluators: Mapping[str, Evaluator], video_directory: Path, seed: int
    ) -> None:
        try:
            video_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot create the video directory {video_directory}: {error.strerror}.") from error
        for mode, evaluator in evaluators.items():
            if not write_video(video_directory / f"{mode}.mp4", evaluator.record_frames(policy, seed)):
                raise UsageError(f"Cannot record a video of {self.config.run.env}: it has no rgb_array render mode.")


def _should_use_bf16(precision: str, is_override: bool) -> bool:
    if precision == "bf16" and not is_override and not has_native_bf16():
        logger.warning(
            "The run has precision=bf16, which this CPU can only emulate slowly, so evaluation uses float32. "
            "Pass precision=bf16 to emulate it."
        )
        return False
    return has_fast_bf16() if precision == "auto" else precision == "bf16"


def _make_evaluation_pool(run: RunSettings) -> HostPool:
    default_frames = _DMC_EPISODE_FRAMES if get_env_family(run.env) == "dmc" else _ASSUMED_EPISODE_FRAMES
    frames = len(run.modes) * run.episodes * (run.episode_frames or default_frames)
    worker_count = choose_worker_count(min(get_core_budget(), get_cpu_count()), reserved_core_count=0)
    return make_host_pool(run.make_env_config(), run.make_placement_request(frames, 1, worker_count))
