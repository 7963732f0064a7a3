"""Evaluate a run's final policy, and log its result and artifacts."""

import contextlib
import dataclasses
import logging
import shutil
from collections.abc import Iterator

import pandas as pd

from lightning_rl.evaluation.evaluator import RETURN_DETAIL_NAMES, Scores, evaluate_modes
from lightning_rl.evaluation.seeds import SeedPurpose, make_episode_seeds
from lightning_rl.evaluation.video import write_video
from lightning_rl.export.deployed_policy import DeployedPolicy
from lightning_rl.export.mlflow_model import save_mlflow_model
from lightning_rl.nn.policy import Policy
from lightning_rl.storage.records import RunSummary, TrainingResult
from lightning_rl.storage.results import add_result, read_latest_result
from lightning_rl.storage.serialization import write_atomically
from lightning_rl.tracking.mlflow_logger import BufferedMLflowLogger
from lightning_rl.tracking.result_tags import make_result_tags
from lightning_rl.training.builder import TrainingComponents
from lightning_rl.training.tracked_run import TrackedRun

logger = logging.getLogger(__name__)

# The header of episodes.csv: one column for each field of `EpisodeRecord`, in order.
EPISODE_COLUMNS = ("frames", "actor", "total_reward", "decisions", "success")


def finalize_run(components: TrainingComponents, summary: RunSummary, tracked_run: TrackedRun) -> TrainingResult:
    """Evaluate the final policy on test episodes, add the result to the run, and log it and the artifacts to MLflow.

    Args:
        components: The components of rank 0, after training has finished.
        summary: The summary in the final checkpoint.
        tracked_run: The run's directory and logger.

    Returns:
        The content of result.json.
    """
    validation, directory, mlflow_logger = components.validation, tracked_run.directory, tracked_run.logger
    policy = validation.get_final_policy()
    measures = validation.final_metrics | {"best_validation_return": validation.best_return}
    scores = _read_previous_scores(tracked_run, summary) | _evaluate_final_policy(components, policy)
    result = TrainingResult(**dataclasses.asdict(summary), scores=scores, measures=measures)
    stored = add_result(directory, result, tracked_run.record)

    mlflow_logger.log_tags(make_result_tags(stored))
    mlflow_logger.log_metrics({f"measure/{name}": value for name, value in measures.items()}, result.frames)
    mlflow_logger.log_metrics({"run/train_seconds": result.train_seconds}, result.frames)
    mlflow_logger.log_scores(result.scores, result.frames)
    mlflow_logger.log_artifact(directory.result_path)
    mlflow_logger.log_artifact(directory.results_path)
    _log_artifacts(components, policy, tracked_run)
    return result


def _read_previous_scores(tracked_run: TrackedRun, summary: RunSummary) -> Scores:
    """Return the latest scores that the same weights and test settings gave, which the new result repeats."""
    if (latest := read_latest_result(tracked_run.directory)) is None:
        return {}
    if (latest.result.frames, latest.result.weights_sha256) != (summary.frames, summary.weights_sha256):
        return {}
    return latest.select_valid_scores(tracked_run.record.config)


def _evaluate_final_policy(components: TrainingComponents, policy: Policy) -> Scores:
    run = components.config.run
    evaluators = {mode: components.evaluators[mode] for mode in run.modes}
    scores = last_policy_scores = evaluate_modes(policy, evaluators, run.seed, run.episodes, run.uint32_seeds)
    if run.policy_selection == "best":
        if components.validation.best_frames != components.stream.frames:
            last_policy_scores = evaluate_modes(
                components.method.get_policy(), evaluators, run.seed, run.episodes, run.uint32_seeds
            )
        for mode, score in scores.items():
            score |= {f"{name}_last": last_policy_scores[mode][name] for name in ("return", *RETURN_DETAIL_NAMES)}
    return scores


def _log_artifacts(components: TrainingComponents, policy: Policy, tracked_run: TrackedRun) -> None:
    run, directory, mlflow_logger = components.config.run, tracked_run.directory, tracked_run.logger
    episodes_path = directory.path / "episodes.csv"
    episodes = pd.DataFrame(components.stream.collector.episodes, columns=EPISODE_COLUMNS)
    write_atomically(episodes_path, lambda file: episodes.to_csv(file, index=False))
    mlflow_logger.log_artifact(episodes_path)
    mlflow_logger.log_artifact(directory.checkpoint_path, "policy")
    for mode in dict.fromkeys(["train", *run.modes] if run.save_video else []):
        with _suppress_artifact_error("video", mlflow_logger):
            (seed,) = make_episode_seeds(run.seed, SeedPurpose.TEST, 1, run.uint32_seeds)
            video_path = directory.path / f"{mode}.mp4"
            if write_video(video_path, components.evaluators[mode].record_frames(policy, seed)):
                mlflow_logger.log_artifact(video_path, "videos")
    if run.log_model:
        with _suppress_artifact_error("MLflow model", mlflow_logger):
            model_directory = directory.path / "model"
            shutil.rmtree(model_directory, ignore_errors=True)
            save_mlflow_model(DeployedPolicy(policy, components.method.spaces), model_directory)
            mlflow_logger.log_artifact(model_directory)


@contextlib.contextmanager
def _suppress_artifact_error(artifact_name: str, mlflow_logger: BufferedMLflowLogger) -> Iterator[None]:
    """Log an exception as a warning and a tag: a rendering or tracing error in a user's code must not fail the run."""
    try:
        yield
    except Exception as error:
        logger.warning("The run has no %s: %s: %s", artifact_name, type(error).__name__, error)
        mlflow_logger.log_tags({f"missing/{artifact_name}": type(error).__name__})
