import shutil

import duckdb
import pytest

from lusser_collector import History
from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store.archive import parts as archive_folder
from lusser_collector.store.maintenance import expiry as ages
from lusser_collector.store.maintenance import retention
from lusser_collector.store.store import Store
from tests.collector.store.homes import DAY_MS, archive, prune, put, run, traces
from tests.collector.store.traces import agent, everything, rows, span, tool, trace_id

OLD = -10 * DAY_MS


@pytest.fixture
def pair(tmp_path):
    shared = tmp_path / "it's [shared]"
    with Store(tmp_path / "a", "a", shared) as one, Store(tmp_path / "b", "b", shared) as other:
        yield one, other


@pytest.mark.slow
def test_archived_runs_read_as_before(home):
    def told():
        history = History(home)
        asked = (history.run, history.steps, history.timeline, history.spans, history.verdicts)
        return [ask(trace_id(2)) for ask in asked] + [history.completion(), history.schema()]

    with Store(home, "a test") as store:
        put(store, run(1), run(2, 10, fails=True), run(3, 11), [span(1, None, OLD, trace=4)])
        store.judge([Verdict(trace_id(2), False, "person", "maria", note="wrong order")])
        before = everything(store)
    said = told()
    with Store(home, "a test") as store:
        assert archive(store, 7)["archived_runs"] == 2
        assert traces(store, "store.spans") == [1]
        store.deriver.rebuild()
        assert everything(store) == before

    assert told() == said
    days = duckdb.sql(f"select day from '{home}/archive/v2/runs/*/*.parquet' order by 1").fetchall()
    assert (days[1][0] - days[0][0]).days == 1


def test_without_an_archive_the_views_are_plain(store, home):
    def definition():
        return rows(store, "select sql from duckdb_views() where schema_name = 'main' order by 1")

    plain = definition()
    put(store, run(1, days=10))
    archive(store, 7)
    assert definition() != plain
    assert prune(store, 8)["removed_runs"] == 1
    assert definition() == plain and "whole." not in str(plain)
    assert not list(home.glob("archive/v2/*/*"))


@pytest.mark.slow
def test_a_late_verdict_or_span_counts(pair):
    one, other = pair
    put(one, run(1, days=10), run(2, days=10), run(3, days=10))
    archive(one, 7)
    other.judge([Verdict(trace_id(1), False, "person")])
    put(other, [tool(9, 1, OLD + 9, trace=2)])
    expected = [("failed", True, 1), ("completed", False, 2), ("completed", False, 1)]
    summary = "select outcome, false_success, total_steps from runs order by run_id"

    assert rows(other, summary) == expected
    whole = everything(other)
    assert archive(other, 7)["archived_runs"] == 2
    assert everything(one) == everything(other) == whole


@pytest.mark.slow
def test_a_late_span_may_name_the_run_or_join_it_from_a_new_trace(store):
    named = {"lusser.run.id": "named"}
    put(store, [tool(2, 1, OLD)], run(2, days=10, more=named))
    archive(store, 7)
    put(store, [agent(1, None, OLD, {"lusser.run.id": "late"})], run(3, days=9, more=named))

    for _ in range(2):
        assert rows(store, "select run_id, total_steps from runs order by 1") == [
            ("late", 1),
            ("named", 2),
        ]
        assert rows(store, "select count(*) from steps") == [(3,)]
        archive(store, 7)


@pytest.mark.slow
def test_the_same_spans_at_two_collectors_or_imported_again_are_one_run(pair):
    one, other = pair
    put(one, run(1, days=10), run(2, days=10))
    one.judge([Verdict(trace_id(1), False)])
    expected = everything(one)
    put(other, run(1, days=10), run(2, days=10)[1:])
    for step in (lambda: archive(one, 7), lambda: archive(other, 7), lambda: put(one, run(1, 10))):
        step()
        assert everything(one) == everything(other) == expected


@pytest.mark.slow
def test_of_copies_written_at_one_moment_the_fuller_stands(tmp_path, home):
    for name, spans in (("a", run(1, days=10)), ("b", run(1, days=10)[1:])):
        with Store(tmp_path / name, name) as store:
            put(store, spans)
            archive(store, 7)
        shutil.copytree(tmp_path / name / "archive", home / "archive", dirs_exist_ok=True)
    with Store(home, "a test") as store:
        assert rows(store, "select outcome from runs") == [("completed",)]
        assert [len(found) for found in everything(store).values()] == [3, 1, 1, 0, 1, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("fails_at", ["traces", "runs", "deleting"])
def test_an_interrupted_move_shows_each_run_once(pair, monkeypatch, fails_at):
    one, other = pair
    put(one, run(1, days=10))
    expected, place = everything(one), archive_folder.put_in_place

    def fail(*_):
        raise OSError("the power went")

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="the power went"):
        patch.setattr(ages.TraceAges, "delete_slice", fail)
        patch.setattr(
            archive_folder,
            "put_in_place",
            lambda draft, path: (fail if path.parts[-3] == fails_at else place)(draft, path),
        )
        archive(one, 7)

    assert everything(one) == expected
    assert traces(other) == ([1] if fails_at == "deleting" else [])
    assert bool(one.archive.size()) == (fails_at == "deleting")
    archive(one, 7)
    assert everything(one) == everything(other) == expected
    prune(other, runs=[trace_id(1)])
    assert traces(one) == [] and one.archive.size() == 0


@pytest.mark.slow
def test_sql_cannot_name_a_file(store):
    put(store, run(1, days=10))
    archive(store, 7)
    [part] = store.archive.parts()
    file = str(store.archive.path("runs", part))
    for sql in (f"from '{file}'", f'from "{file[:-8]}".parquet', f"from read_parquet('{file}')"):
        with pytest.raises(BadInput, match="only Lusser's tables"):
            store.query(sql)


@pytest.mark.slow
def test_the_home_remembers_its_archive_and_misses_it(home, tmp_path, caplog):
    with Store(home, "a test", tmp_path / "share") as store:
        put(store, run(1, days=10), run(2))
        archive(store, 7)
    with pytest.raises(Unavailable, match="Move its files"):
        Store(home, "a test", tmp_path / "typo")
    with Store(home, "a test") as store:
        assert traces(store) == [1, 2]
        (tmp_path / "share").rename(tmp_path / "moved")
        assert traces(store) == [2] and "is missing" in caplog.text
        for refused in (lambda: archive(store, 0), lambda: prune(store, users=["ann"])):
            with pytest.raises(Unavailable, match="is missing"):
                refused()
    with Store(home, "a test", tmp_path / "moved") as store:
        assert traces(store) == [1, 2]


@pytest.mark.slow
def test_a_newer_or_damaged_archive_is_refused_untouched_and_ingest_goes_on(store, home):
    put(store, run(1, days=10))
    archive(store, 7)
    (home / "archive/v3").mkdir()
    for refused in (lambda: traces(store), lambda: prune(store, 0)):
        with pytest.raises(Unavailable, match="has format 3"):
            refused()
    (home / "archive/v3").rmdir()
    [part] = home.glob("archive/v2/runs/*/*")
    part.with_name("torn.parquet").write_bytes(b"PAR1")
    with pytest.raises(Unavailable, match=r"torn\.parquet"):
        traces(store)
    assert put(store, run(2)).stored == 3
    part.with_name("torn.parquet").unlink()
    assert traces(store) == [1, 2]


def test_a_newer_pointer_is_refused_untouched(home, tmp_path):
    home.mkdir()
    (home / "archive.json").write_text(newer := '{"format": 2}')
    with pytest.raises(Unavailable, match="newer Lusser"):
        Store(home, "a test", tmp_path / "share")
    assert (home / "archive.json").read_text() == newer


@pytest.mark.slow
def test_no_copy_of_the_archive_is_left_in_the_home_where_pruning_would_miss_it(home, tmp_path):
    with Store(home, "a test") as store:
        put(store, run(1, days=10))
        archive(store, 7)
    shutil.copytree(home / "archive", tmp_path / "share")
    with pytest.raises(Unavailable, match="Move its files"):
        Store(home, "a test", tmp_path / "share")
    shutil.rmtree(home / "archive")
    with Store(home, "a test", tmp_path / "share") as store:
        assert traces(store) == [1]


@pytest.mark.slow
def test_many_days_move_in_rounds(store, monkeypatch):
    monkeypatch.setattr(retention, "_SLICES_A_ROUND", 2)
    put(store, *[run(number, days=number) for number in range(1, 4)])
    expected = everything(store)
    assert archive(store, 0)["archived_runs"] == len(store.archive.parts()) == 3
    assert everything(store) == expected
