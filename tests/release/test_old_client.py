"""The commands of release 0.1 work against today's collector, though they send it their own SQL."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import duckdb
import pytest

from lusser_cli.main import main
from lusser_collector import History
from lusser_collector.common.records import Verdict
from lusser_collector.store.store import Store
from tests.collector.server.harness import in_thread
from tests.collector.store.homes import archive, put
from tests.collector.store.test_contents import conversation
from tests.collector.store.traces import trace_id
from tests.release import release_0_1

pytestmark = pytest.mark.slow

TABLES = ("spans", "steps", "model_calls", "runs", "verdicts")  # those of 0.1
ARCHIVED, STORED = trace_id(1), trace_id(2)
COMMANDS = [
    "export --output copy.duckdb",
    "export --output runs.jsonl",
    "export --output runs.parquet",
    "runs",
    f"show {ARCHIVED}",
    f"show {STORED}",
    "report",
    "status",
    "sql select(1)",
]
CLIENT = """
import json, sys, lusser_cli.main as cli
statuses = {line: cli.main(line.split()) for line in sys.argv[1:]}
json.dump({"code": cli.__file__, "statuses": statuses}, open("done.json", "w"))
"""


def add_run(store, number):
    """With texts long enough to be packed, a verdict, and a second one that is withdrawn."""
    put(store, conversation(number))
    by_kim = {"source": "person", "judged_by": "kim", "judged_at": datetime.now(UTC)}
    store.judge([Verdict(trace_id(number), True), Verdict(trace_id(number), False, **by_kim)])
    store.judge([Verdict(trace_id(number), None, **by_kim)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the old commands have run. It also has the collector's home."""
    folder = tmp_path_factory.mktemp("old-client")
    code = release_0_1.unpack(folder, "tracer", "collector", "cli")
    with Store(folder / "home", "a test") as store:
        add_run(store, 1)
        archive(store, 0)
        add_run(store, 2)
        assert store.query("select run_id from store.runs").to_pylist() == [{"run_id": STORED}]
    with in_thread(folder / "home") as collector:
        settings = {"LUSSER_URL": collector.http_url, "LUSSER_HOME": str(folder / "own")}
        settings["PYTHONPATH"] = os.pathsep.join(map(str, code))
        command = [sys.executable, "-c", CLIENT, *COMMANDS]
        subprocess.run(command, cwd=folder, env=os.environ | settings, check=True)
    return folder


def test_its_commands_succeed(folder):
    done = json.loads((folder / "done.json").read_text())

    assert done["code"].startswith(str(folder))
    assert done["statuses"] == dict.fromkeys(COMMANDS, 0)


@pytest.mark.parametrize("table", TABLES)
def test_its_snapshot_has_the_collectors_rows(folder, table):
    with duckdb.connect(folder / "copy.duckdb", read_only=True) as snapshot:
        found = snapshot.sql(f"from {table} order by all").to_arrow_table()
    sql = f"select {', '.join(found.column_names)} from {table} order by all"

    assert len(found) >= 2
    assert found.to_pylist() == History(folder / "home").sql(sql).to_pylist()


@pytest.mark.parametrize("file", ["runs.jsonl", "runs.parquet"])
def test_its_exports_import_whole(folder, file):
    assert main(["import", str(folder / file)]) == 0

    for sql in ("select result from steps order by all", "select run_id, success from verdicts"):
        ordered = f"from ({sql}) order by all"
        assert History().sql(ordered).equals(History(folder / "home").sql(ordered))
