"""Start the MLflow UI."""

import argparse
import os
import socket
import sys

from lightning_rl.errors import UsageError

HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ui` to `parser`."""
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="the experiment to open; default: that of the newest run"
    )
    parser.add_argument("--port", type=int, default=5000, help=f"the port on {HOST} (default: 5000)")


def run_command(arguments: argparse.Namespace) -> None:
    """Replace this process with an MLflow server on `arguments.port`, or only print the link to a remote server."""
    try:
        socket.create_server((HOST, arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on port {arguments.port} ({error}). Choose another with --port.") from error

    from lightning_rl.tracking import mlflow_client
    from lightning_rl.tracking.runs_page import prepare_runs_page

    with mlflow_client.redact_mlflow_errors():
        page = prepare_runs_page(mlflow_client.connect_client(), arguments.name)
    if (tracking_uri := mlflow_client.get_tracking_uri()).startswith("http"):
        print(
            f"Runs are logged to a tracking server. Open {mlflow_client.get_redacted_tracking_uri().rstrip('/')}{page}"
        )
        return
    print(
        f"Starting the server (Ctrl-C stops it). In a few seconds, open\nhttp://{HOST}:{arguments.port}{page}",
        flush=True,
    )
    variables = {"MLFLOW_BACKEND_STORE_URI": tracking_uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", HOST, "--port", str(arguments.port), "--workers", "1", "--no-serve-artifacts"]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | variables)
