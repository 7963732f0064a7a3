"""The connection to the tracking store."""

import pytest

from lightning_rl import UsageError
from lightning_rl.tracking.mlflow_client import (
    connect_client,
    create_run,
    get_redacted_tracking_uri,
    has_run,
    relocate_artifact_uris,
)


def test_redacted_uri_omits_user_information_and_query(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://user:sec/ret@localhost/runs?password=x")
    assert get_redacted_tracking_uri() == "postgresql://localhost/runs"


def test_relocation_updates_only_artifact_uris_in_default_location(workdir):
    client, custom_uri = connect_client(), (workdir / "custom").as_uri()
    run_id = create_run(client, "default_location", "run")
    custom_run_id = client.create_run(client.create_experiment("custom_location", custom_uri)).info.run_id
    new_uri = (workdir / "moved/mlruns/artifacts").as_uri()
    relocate_artifact_uris(workdir / "mlruns/mlflow.db", new_uri)
    assert client.get_experiment_by_name("default_location").artifact_location == new_uri
    assert client.get_run(run_id).info.artifact_uri == f"{new_uri}/{run_id}/artifacts"
    assert client.get_run(custom_run_id).info.artifact_uri == f"{custom_uri}/{custom_run_id}/artifacts"


def test_deleted_run_is_missing_and_deleted_experiment_is_rejected(workdir):
    client = connect_client()
    run_id = create_run(client, "experiment", "run")
    assert has_run(client, run_id) and not has_run(client, "0" * 32)
    client.delete_experiment(client.get_run(run_id).info.experiment_id)
    assert not has_run(client, run_id)
    with pytest.raises(UsageError, match="'experiment' was deleted"):
        create_run(client, "experiment", "run")
