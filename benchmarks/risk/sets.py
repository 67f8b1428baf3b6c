"""Sets of judged runs, imported without their verdicts, task names or metadata."""

import csv
import gzip
import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lusser_cli.main import main
from lusser_collector import History

Mask = NDArray[np.bool_]
Vector = NDArray[np.float64]

# The sets that the built-in weights are fitted on, and their folders.
SETS = {
    "airline": ("tau2-airline",),
    "telecom": ("tau2-telecom",),
    "retail": ("tau1-retail", "tau2-retail"),
    "workbench": ("workbench",),
}
LABELLED_STEPS = "agentrx-tau-retail"
RUNS_FILE = "runs.jsonl.gz"


def lusser(home: Path, *arguments: object) -> None:
    """Run a command in this process, so that it uses the weights that the benchmark has set."""
    said = io.StringIO()
    with (
        patch.dict(os.environ, LUSSER_HOME=str(home), LUSSER_URL=""),
        redirect_stdout(said),
        redirect_stderr(said),
    ):
        status = main([str(each) for each in arguments])
    if status:
        raise RuntimeError(f"lusser {arguments[0]} failed: {said.getvalue()}")


class JudgedSet:
    def __init__(self, name: str, runs: list[dict[str, Any]], scratch: Path) -> None:
        self.name, self.runs, self._scratch = name, runs, scratch
        self.ids = np.array([run["run_id"] for run in runs], object)
        self.failed = np.array([not run["success"] for run in runs])
        self.version = np.array([run["version"] for run in runs])
        self.version_fold = np.unique(self.version, return_inverse=True)[1] % 3
        tasks = [str(run.get("metadata", {}).get("template", run["task"])) for run in runs]
        self.task_fold = np.array([zlib.crc32(task.encode()) % 5 for task in tasks])
        self.none = np.zeros(len(runs), bool)

    @cached_property
    def home(self) -> Path:
        """The runs, with no verdict. It is imported once, and copied for each experiment."""
        home = self._scratch / self.name
        if not home.exists():
            file = self._scratch / f"{self.name}.jsonl"
            given = ("run_id", "version", "messages")
            file.write_text(
                "".join(f"{json.dumps({k: run[k] for k in given})}\n" for run in self.runs)
            )
            lusser(home, "import", file)
            file.unlink()
        sql = "select count(*) as runs, count(task) + count(verdict_source) as answers from runs"
        if (found := History(home).sql(sql).to_pylist()[0]) != {
            "runs": len(self.ids),
            "answers": 0,
        }:
            raise RuntimeError(f"{home} should hold {len(self.ids)} bare runs, but has {found}.")
        return home

    @cached_property
    def digests(self) -> pa.Table:
        return self.read(self.home, "digest, digest_names", "store.runs")

    def read(self, home: Path, columns: str, table: str = "runs") -> pa.Table:
        """In the order of `ids`."""
        rows = History(home).sql(f"select run_id, {columns} from {table}")
        place = {run_id: row for row, run_id in enumerate(rows["run_id"].to_pylist())}
        return rows.take([place[run_id] for run_id in self.ids])

    @contextmanager
    def learned(self, judged: Mask) -> Iterator[Path]:
        """A copy of the home after `lusser verdict` on those runs, and `lusser learn`."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            home, file = Path(folder, "home"), Path(folder, "verdicts.csv")
            shutil.copytree(self.home, home)
            if judged.any():
                with file.open("w", newline="") as out:
                    rows = zip(self.ids[judged], ~self.failed[judged], strict=True)
                    csv.writer(out).writerows([("run_id", "success"), *rows])
                lusser(home, "verdict", "--file", file)
            lusser(home, "learn")
            yield home

    def risk(self, judged: Mask) -> Vector:
        with self.learned(judged) as home:
            return np.array(self.read(home, "risk")["risk"].to_pylist(), float)

    def joined(self, *others: "JudgedSet") -> "JudgedSet":
        sets = (self, *others)
        runs = [run for each in sets for run in each.runs]
        return JudgedSet("+".join(each.name for each in sets), runs, self._scratch)

    def without_conversation(self) -> "JudgedSet":
        """Only the tool calls and their results."""

        def calls(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
            for message in messages:
                if message["role"] == "tool":
                    yield message
                elif message.get("tool_calls"):
                    yield message | {"content": None}

        nothing = [{"role": "assistant", "content": "."}]  # An empty list would be no run.
        runs = [run | {"messages": [*calls(run["messages"])] or nothing} for run in self.runs]
        return JudgedSet(f"{self.name} steps", runs, self._scratch)


def load(folder: Path, name: str, scratch: Path) -> JudgedSet:
    """`name` is one of SETS, or a folder's."""
    runs = []
    for part in SETS.get(name, (name,)):
        with gzip.open(folder / part / RUNS_FILE) as lines:
            runs += map(json.loads, lines)
    return JudgedSet(name, runs, scratch)


def further_sets(folder: Path) -> list[str]:
    """The folders that no built-in weight has seen."""
    known = {LABELLED_STEPS, *(part for parts in SETS.values() for part in parts)}
    return sorted(
        path.name for path in folder.iterdir() if path.is_dir() and path.name not in known
    )
