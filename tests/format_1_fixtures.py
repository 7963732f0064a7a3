"""Access to the archives in `fixtures/format_1/`, which release 0.1 wrote."""

import json
import tarfile
from pathlib import Path

ARCHIVE_DIRECTORY = Path(__file__).parent / "fixtures/format_1"


def extract_archive(name, output_directory):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def read_archived_json(name, filename):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
        return json.load(archive.extractfile(filename))
