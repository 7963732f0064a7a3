"""The wheel is complete, and works without the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]


def list_relative_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(directory) for path in paths}


@pytest.mark.slow
def test_installed_wheel_has_every_file_and_trains(workdir):
    site_directory = workdir / "site"
    pip_command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip_command, "--target", site_directory, REPOSITORY_ROOT], check=True)
    package_directory = site_directory / "lightning_rl"
    assert list_relative_files(package_directory) >= list_relative_files(REPOSITORY_ROOT / "lightning_rl")
    assert list_relative_files(package_directory / "configs") == list_relative_files(REPOSITORY_ROOT / "configs")

    # A changed value in the installed config shows that the run reads it instead of the checkout's.
    debug_config_path = package_directory / "configs/debug.yaml"
    debug_config_path.write_text(debug_config_path.read_text().replace("  episodes: 2", "  episodes: 3"))
    process = subprocess.run(
        [
            site_directory / "bin/lightning",
            "run",
            "algo=dqn",
            "preset=debug",
            "save_video=false",
            "log_model=false",
            "--json",
        ],
        env=os.environ | {"PYTHONPATH": str(site_directory)},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(process.stdout)["scores"]["train"]["episodes"] == 3
