import shutil
import subprocess

import duckdb
import pytest

from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput
from lusser_collector.store import snapshot
from lusser_collector.store.store import Store
from tests.collector.export.histories import a_run
from tests.collector.store.homes import archive, put, run
from tests.collector.store.traces import (
    LEARNED,
    TABLES,
    agent,
    all_of,
    encode,
    everything,
    rows,
    tool,
    trace_id,
)


def read(path, sql=None):
    with duckdb.connect(path, read_only=True) as copy:

        def rows(sql):
            return [tuple(row.values()) for row in copy.sql(sql).to_arrow_table().to_pylist()]

        return rows(sql) if sql else {name: rows(all_of(name)) for name in TABLES}


def test_it_has_the_tables_with_their_comments(lusser, filled, tmp_path):
    assert lusser("export", "--output", tmp_path / "copy.duckdb")[0] == 0

    with Store(filled, "test") as store:
        assert read(tmp_path / "copy.duckdb") == everything(store)
        risks = f"select run_id, {LEARNED} from runs order by all"
        assert read(tmp_path / "copy.duckdb", risks) == rows(store, risks)
    bare = "select count(*) from duckdb_columns() where not internal and comment is null"
    assert read(tmp_path / "copy.duckdb", bare) == [(0,)]


def test_a_filter_narrows_it(lusser, filled, tmp_path):
    lusser("export", "--version", "v1", "--output", tmp_path / "copy.duckdb")

    sizes = {name: len(rows) for name, rows in read(tmp_path / "copy.duckdb").items()}
    assert sizes == {
        "spans": 5,
        "steps": 3,
        "model_calls": 1,
        "messages": 0,
        "runs": 1,
        "verdicts": 2,
        "scores": 0,
    }


@pytest.mark.slow
def test_it_has_archived_runs_as_sql_shows_them(lusser, home, tmp_path):
    with Store(home, "test") as store:
        put(store, run(1), run(2, days=10, fails=True), run(3, days=11))
        store.judge([Verdict(trace_id(2), False, "person", "ana")])
        assert archive(store, 7)["archived_runs"] == 2
        expected = everything(store)

    assert lusser("export", "--output", tmp_path / "all.duckdb")[0] == 0
    assert read(tmp_path / "all.duckdb") == expected
    said = lusser("export", trace_id(2), "--output", tmp_path / "one.duckdb")[2]
    assert "1 run: 3 spans, 1 verdict" in said


@pytest.mark.slow
@pytest.mark.parametrize("refusals", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_it_is_one_moment_though_every_query_meets_a_change(home, tmp_path, monkeypatch, refusals):
    monkeypatch.setattr("lusser_collector.store.reading.pages.PAGE_SPANS", 1)
    with Store(home, "test") as store:
        for number in (1, 2, 3):
            store.ingest([encode(*a_run(number))])
        store.judge([Verdict(trace_id(2), False)])
        asked, moments = [], []

        def query(sql, params):
            asked.append(turn := len(asked) + 10)
            changes = [
                [tool(turn, 1, turn, trace=1)],  # a run grows
                [agent(1, None, 0, {"lusser.run.id": "named"}, lasts=1000 + turn, trace=2)],
                a_run(turn),
            ]
            store.ingest([encode(*changes[turn % 3])])
            if "standing" in sql:
                moments.append(everything(store))
                if len(moments) <= refusals:
                    raise BadInput("The answer is over the limit.")
            return store.query(sql, params)

        snapshot.write_snapshot(query, tmp_path / "copy.duckdb", None)

    assert read(tmp_path / "copy.duckdb") == moments[-1]
    assert read(tmp_path / "copy.duckdb", "select count(*) from runs where risk is null") == [(0,)]
    assert read(tmp_path / "copy.duckdb", "select run_id from verdicts") == [("named",)]


@pytest.mark.slow
def test_duckdb_1_opens_it(lusser, filled, tmp_path):
    shell = shutil.which("duckdb")
    if not shell or not subprocess.check_output([shell, "--version"]).startswith(b"v1."):
        pytest.skip("needs the shell of DuckDB 1.x on PATH")
    lusser("export", "--output", tmp_path / "copy.duckdb")

    sql = "select count(*), max(attributes->>'code'), (select count(*) from spans) from runs"
    said = subprocess.check_output([shell, "-csv", "-noheader", tmp_path / "copy.duckdb", sql])
    assert said.split() == [b"5,007,16"]
