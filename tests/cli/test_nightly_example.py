"""Runs the workflow's own shell steps. GitHub's cache is stood in for by the folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

yaml = pytest.importorskip("yaml")

EXAMPLE = Path(__file__).parents[2] / "examples" / "nightly"


@pytest.mark.slow
def test_the_first_night_saves_a_baseline_and_a_worse_night_fails(tmp_path):
    job = yaml.safe_load((EXAMPLE / "workflow.yml").read_text())["jobs"]["check"]
    scripts = [s["run"] for s in job["steps"] if s.get("name") in ("Run the trials", "Check")]
    shutil.copy(EXAMPLE / "trials.py", tmp_path)

    def night(name, mistakes):
        settings = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "LUSSER_HOME": str(tmp_path / name),
            "LUSSER_WEBHOOK": "",
            "MISTAKES": mistakes,
            "GITHUB_OUTPUT": f"{name}.output",
            "GITHUB_STEP_SUMMARY": f"{name}.md",
        }
        command = ["bash", "-eo", "pipefail", "-c", "\n".join(scripts)]
        status = subprocess.run(command, cwd=tmp_path, env=os.environ | settings).returncode
        return status, (tmp_path / f"{name}.output").exists(), (tmp_path / f"{name}.md").read_text()

    assert night("first", "0.1")[:2] == (0, True)
    status, saving, summary = night("same", "0.1")
    assert (status, saving) == (0, False)
    assert "Cannot tell" in summary
    status, _, summary = night("worse", "0.35")
    assert status == 1
    assert "| baseline   | **FAIL** | Worse" in summary
