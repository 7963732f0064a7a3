"""The page of the MLflow UI that lists an experiment's runs with their scores."""

import json
import re

from mlflow import MlflowClient
from mlflow.entities import Experiment

from lightning_rl.errors import make_unknown_name_error

_VIEW_NAME = "scores"
_SCORE_METRIC = re.compile(r"score/[^/]+/(return|success)")
_SEARCHED_RUN_COUNT = 100
_NAME_COLUMN_PIXELS, _SCORE_COLUMN_PIXELS = 400, 190  # the UI's default widths truncate the names


def prepare_runs_page(client: MlflowClient, experiment_name: str | None) -> str:
    """Store a view with a column for each score in the experiment's tags, from which the UI reads shared views.

    Args:
        client: The client of the tracking store.
        experiment_name: The experiment. None: that of the newest run.

    Returns:
        The page's URL relative to the server. It is the home page if the store has no runs.

    Raises:
        UsageError: No experiment is named `experiment_name`.
    """
    experiments = _select_experiments(client, experiment_name)
    newest_runs = client.search_runs([experiment.experiment_id for experiment in experiments], max_results=1)
    if not newest_runs:
        return "/"
    experiment_id = newest_runs[0].info.experiment_id
    runs = client.search_runs([experiment_id], max_results=_SEARCHED_RUN_COUNT)
    metrics = {key for run in runs for key in run.data.metrics if _SCORE_METRIC.fullmatch(key)} | {"score/train/return"}
    score_columns = [f"metrics.`{key}`" for key in sorted(metrics)]
    widths = {"attributes.`Run Name`": _NAME_COLUMN_PIXELS} | dict.fromkeys(score_columns, _SCORE_COLUMN_PIXELS)
    view = {"selectedColumns": score_columns, "columnOrder": list(widths), "columnWidths": widths}
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_VIEW_NAME}", json.dumps(view))
    # Without `workflowType`, the UI opens on its empty page for traces.
    return f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={_VIEW_NAME}"


def _select_experiments(client: MlflowClient, name: str | None) -> list[Experiment]:
    if name is None:
        return client.search_experiments()
    if (experiment := client.get_experiment_by_name(name)) is None:
        raise make_unknown_name_error("experiment", name, [known.name for known in client.search_experiments()])
    return [experiment]
