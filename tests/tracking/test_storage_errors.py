"""A full or read-only disk. The errors are injected, because file permissions do not restrict root."""

import errno
import os
import sqlite3
from pathlib import Path
from unittest.mock import Mock

import pytest
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from report_helpers import log_run

from lightning_rl.reports.loading import read_results


def make_failing_mock(error_number):
    return Mock(side_effect=OSError(error_number, os.strerror(error_number)))


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize(("owner", "method_name"), [(FileLock, "acquire"), (Path, "mkdir")])
def test_disk_error_is_named(owner, method_name, error_number, cli, monkeypatch):
    monkeypatch.setattr(owner, method_name, make_failing_mock(error_number))
    exit_status, _, stderr = cli("train", "algo=dqn", "preset=debug")
    assert exit_status != 0 and os.strerror(error_number) in stderr and "MLFLOW_TRACKING_URI" not in stderr


def test_full_database_is_named(cli, monkeypatch):
    error = MlflowException("statement failed")
    error.__cause__ = sqlite3.OperationalError("database or disk is full")
    monkeypatch.setattr(MlflowClient, "create_run", Mock(side_effect=error))
    assert "database or disk is full" in cli("train", "algo=dqn", "preset=debug")[2]


def test_report_reads_store_without_writing(workdir, monkeypatch):
    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in workdir.rglob("*")}

    log_run(1, 5)
    expected_files = read_files()
    monkeypatch.setattr(FileLock, "acquire", make_failing_mock(errno.EROFS))
    assert read_results("study").runs[0].scores[0].values["return"] == 5
    assert read_files() == expected_files
