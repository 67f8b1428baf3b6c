"""Scores go where their run goes: into exports, the archive and backups, and away."""

from pathlib import Path

import duckdb
import pytest

from lusser_collector import Filter, History
from lusser_collector.common.records import Score
from lusser_collector.export.exporting import export_to_file
from lusser_collector.export.files import WRITERS
from lusser_collector.store.maintenance.tasks import perform
from lusser_collector.store.store import Store
from tests.collector.export.conftest import lusser
from tests.collector.store.homes import archive, files_with, prune, put, run
from tests.collector.store.traces import rows, trace_id

__all__ = ["lusser"]

ALL = "from scores order by all"
ERRORS = "select name, error from whole.scores where error is not null"


def fill(store):
    put(store, run(1, days=10, more={"lusser.run.id": "old"}), run(2, user="bob"))
    store.score(
        [
            Score(trace_id(1), "thumbs", False, comment="=only-in-a-score", source="user"),
            Score(trace_id(1), "relevance", 0.25, "low", span_id=f"{3:016x}"),
            Score("old", "tone", "true", step=1, source="person", scored_by="007"),
            Score("old", "judge", None, error="TimeoutError"),
            Score(trace_id(2), "stars", 4, source="user", scored_by="ann"),
            Score(trace_id(2), "grounded", 1.0),
            Score(trace_id(2), "grounded", None),
        ]
    )
    return rows(store, ALL)


@pytest.mark.slow
@pytest.mark.parametrize("format", WRITERS)
def test_an_export_imports_with_its_scores(lusser, home, tmp_path, monkeypatch, format):
    with Store(home, "test") as store:
        expected = fill(store)
    assert export_to_file((), Filter(), format, tmp_path / "runs").scores == 7

    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "other"))
    lusser("import", tmp_path / "runs")

    history = History()
    assert [tuple(row.values()) for row in history.sql(ALL).to_pylist()] == expected
    assert (history.count(), history.sql(ERRORS).num_rows, len(expected)) == (2, 1, 5)


@pytest.mark.slow
def test_they_are_archived_and_a_late_one_brings_them_back(store):
    expected = fill(store)

    assert archive(store, 7)["archived_runs"] == 1
    assert rows(store, "select count(*) from store.scores") == [(3,)]
    assert rows(store, ALL) == expected
    store.score([Score("old", "late", 1)])
    assert rows(store, "from scores where name <> 'late' order by all") == expected
    archive(store, 7)
    assert rows(store, "select count(*), count(distinct name) from scores") == [(6, 6)]


@pytest.mark.slow
def test_a_snapshot_and_a_backup_have_them(lusser, home, tmp_path, monkeypatch):
    with Store(home, "test") as store:
        expected = fill(store)
        archive(store, 7)
        perform(store, "backup", {"target": str(tmp_path / "backup")})
    export_to_file((), Filter(), None, tmp_path / "copy.duckdb")
    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "other"))
    lusser("restore", tmp_path / "backup")

    with duckdb.connect(Path(tmp_path, "copy.duckdb")) as copy:
        found = [copy.sql(ALL).to_arrow_table(), History().sql(ALL)]
    assert [[tuple(row.values()) for row in it.to_pylist()] for it in found] == [expected] * 2


@pytest.mark.slow
@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize(
    ("how", "left"),
    [({"runs": ["old"]}, 2), ({"users": ["ann"]}, 1), ({"days": 7}, 2)],
    ids=["run", "user", "age"],
)
def test_they_are_erased_with_their_run(store, home, is_archived, how, left):
    fill(store)
    if is_archived:
        archive(store, 7)

    prune(store, **how)

    assert rows(store, "select run_id, count(*) from scores group by all") == [(trace_id(2), left)]
    assert files_with(home, "only-in-a-score") == []


def test_one_whose_run_never_came_expires(store):
    store.score([Score("never", "thumbs", True)])

    prune(store, days=-1)

    assert rows(store, ALL) == []
