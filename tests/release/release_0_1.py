"""The code of release 0.1, from the repository's history."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMIT = "f74c749"


def unpack(folder, *packages):
    """Returns the folders to put on PYTHONPATH."""
    command = ["git", "archive", "-o", folder / "code.tar", COMMIT, *packages]
    if not shutil.which("git") or subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs git, and the history that holds release 0.1")
    subprocess.run(["tar", "xf", "code.tar"], cwd=folder, check=True)
    return [folder / package for package in packages]
