"""The file, the lock, limits, and what callers' SQL may do."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import lusser
from lusser_collector.errors import BadInput, HomeBusy, Unavailable
from lusser_collector.store.store import Store
from lusser_collector.store.writing.tables import JUDGED
from lusser_collector.store.writing.trace_index import TraceIndex
from tests.collector.server.harness import wait_until
from tests.collector.store.traces import (
    TABLES,
    agent,
    encode,
    everything,
    message,
    put,
    rows,
    span,
    tool,
    trace_id,
)

KEY, ADDRESS = "sk-proj-" + "Ab3" * 12, "jane.roe@example.com"


def bytes_in(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_secret_arguments_are_in_neither_the_spool_nor_the_database(home):
    @lusser.trace
    def notify(to, key):
        return f"sent to {to}"

    notify(ADDRESS, KEY)
    spooled = bytes_in(home)
    with Store(home, "a test") as store:
        store.drain_spool()
        stored = str(everything(store)).encode() + bytes_in(home)
    for content in (spooled, stored):
        assert b"notify" in content
        assert KEY.encode() not in content and ADDRESS.encode() not in content


def test_every_part_of_a_foreign_span_is_redacted(store, home):
    leak = {
        "note": f"use {KEY}",
        "list": [ADDRESS],
        "map": {"password": "hunter2"},
        "raw": KEY.encode(),
        ADDRESS: 1,
    }
    request = message(tool(1, None, 0, more=leak, name=ADDRESS, error=KEY, events={ADDRESS: leak}))
    scope = request.resource_spans[0].scope_spans[0]
    for part in (request.resource_spans[0].resource, scope.scope, scope.spans[0].links.add()):
        put(part, leak)
    store.ingest([request.SerializeToString()])
    stored = str(everything(store)) + bytes_in(home).decode("latin-1")
    assert "use [REDACTED]" in stored
    assert not any(secret in stored for secret in (KEY, ADDRESS, "hunter2"))


def test_one_odd_span_does_not_cost_its_batch(store):
    deep = "x"
    for _ in range(30):
        deep = [deep]
    request = message(
        *(span(n, None, 0, name="NAME") for n in range(1, 5)), span(5, None, 0, {"deep": deep})
    )
    spans = [scope.spans[0] for scope in request.resource_spans[0].scope_spans]
    spans[0].span_id, spans[1].trace_id, spans[2].end_time_unix_nano = b"short", bytes(16), 2**63
    receipt = store.ingest([request.SerializeToString().replace(b"NAME", b"N\xffME")])
    assert (receipt.stored, receipt.rejected, len(receipt.reasons)) == (1, 4, 3)
    assert rows(store, "select name from spans") == [("N\ufffdME",)]


@pytest.mark.parametrize("read_between", [False, True])
def test_a_run_past_the_limit_takes_no_more_spans(store, send, monkeypatch, read_between):
    monkeypatch.setattr("lusser_collector.store.writing.appending.MAX_SPANS_A_RUN", 3)
    send(span(1, None, 0), span(2, 1, 0))
    if read_between:
        store.query("from runs")
    receipt = send(span(2, 1, 0), span(3, 1, 0), span(4, 1, 0), span(1, None, 0, trace=2))
    assert (receipt.stored, receipt.repeated, receipt.rejected) == (2, 1, 1)


def test_requests_at_once_each_get_their_own_receipt(store, send):
    with ThreadPoolExecutor(16) as pool:
        receipts = list(
            pool.map(lambda n: send(*(tool(i + 1, 99, i, trace=n) for i in range(n))), range(1, 33))
        )
    assert [receipt.stored for receipt in receipts] == [*range(1, 33)]
    assert rows(store, "select total_steps from runs order by 1") == [(n,) for n in range(1, 33)]


def test_what_a_killed_writer_stored_is_derived_at_the_next_read(home):
    script = (
        "import os, sys; from lusser_collector.store.store import Store, Verdict;"
        "store = Store(sys.argv[1], 'a test'); store.ingest([sys.stdin.buffer.read()]);"
        f"store.judge([Verdict('{trace_id(1)}', False)]); os._exit(0)"
    )
    payload = encode(agent(1, None, 0), tool(2, 1, 1))
    subprocess.run([sys.executable, "-c", script, home], input=payload, check=True)
    with Store(home, "a test") as store:
        assert rows(store, "select outcome, total_steps from runs") == [("failed", 1)]


def test_a_run_whose_name_looks_like_the_mark_of_a_verdict_is_one_run(store, send):
    for trace in (1, 2):
        send(agent(9, None, 0, {"lusser.run.id": JUDGED + "r"}, trace=trace))

    assert len(store.query("from runs")) == 1


def test_a_rebuild_mends_derived_rows(home):
    with Store(home, "a test") as store:
        store.ingest([encode(agent(1, None, 0), tool(2, 1, 1))])
        expected = everything(store)
    with duckdb.connect(home / "history.duckdb") as raw:
        raw.execute("delete from store.steps; update store.runs set run_id = 'wrong'")
    with Store(home, "a test") as store:
        store.deriver.rebuild()
        assert everything(store) == expected


def test_a_newer_format_is_refused_untouched(home):
    Store(home, "a test").close()
    path = home / "history.duckdb"
    with duckdb.connect(path) as raw:
        raw.execute("update store.format set version = 99")
    before = path.read_bytes()
    with pytest.raises(Unavailable, match=r"format 99.*Upgrade"):
        Store(home, "a test")
    assert path.read_bytes() == before


def test_a_second_store_is_told_who_has_the_home(store, home):
    with pytest.raises(HomeBusy, match=r"a test \(process \d+\)"):
        Store(home, "another")


def test_every_table_and_column_has_a_comment(store):
    ours = "not internal and schema_name = 'main'"
    views = dict(rows(store, f"select view_name, comment from duckdb_views() where {ours}"))
    assert views.keys() == set(TABLES) and all(views.values())
    bare = "from duckdb_columns() where not internal and schema_name = 'main' and comment is null"
    assert rows(store, bare) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "sql",
    [
        "delete from store.spans",
        "with gone as (delete from store.spans returning *) from gone",
        "select 1; delete from store.spans",
        "commit; delete from store.spans",
        "copy spans to '{home}/out.csv'",
        "attach ':memory:'",
        "set threads = 1",
        "from read_blob('{home}/history.duckdb')",
        "from '{home}/secret.csv'",
        "from checkpoint()",
        "from query('from checkpoint()')",
        "select repeat('x', 2000000000)",
        "select repeat(repeat('x', 50000), 50000)",
        "select len(range(step * 1000000000)) from steps",
        "from range(10000000000)",
        "selec 1",
        "select nothing from runs",
        "",
    ],
)
def test_sql_that_writes_reads_files_or_overflows_is_refused_in_one_line(store, send, home, sql):
    send(tool(1, None, 0))
    (home / "secret.csv").write_text("a\n1\n")
    with pytest.raises(BadInput) as refusal:
        store.query(sql.format(home=home))
    assert "\n" not in str(refusal.value)
    assert rows(store, "select count(*) from spans") == [(1,)]


def test_an_endless_query_is_stopped_and_does_not_hold_up_ingest(store, send, monkeypatch):
    monkeypatch.setattr("lusser_collector.store.querying.queries.MAX_SECONDS", 600)
    started = threading.Event()

    def spin():
        started.set()
        return store.query("select count(*) from range(1e15::bigint) where hash(range) = 7")

    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(spin)
        started.wait()
        assert send(tool(1, None, 0)).stored == 1 and not endless.done()
        monkeypatch.setattr("lusser_collector.store.querying.queries.MAX_SECONDS", 0.1)
        with pytest.raises(BadInput, match="ran over"):
            spin()
        store.close()
        assert endless.exception(timeout=60)


def test_the_index_keeps_each_keys_first_batch_across_merges():
    index = TraceIndex()
    for batch in range(1, 6):
        index.add((f"key {n}", batch) for n in range(batch * 15_000))
    assert index.find(["key 0", "key 15000", "key 74999", "key 75000"]) == {
        "key 0": 1,
        "key 15000": 2,
        "key 74999": 5,
    }


def test_short_commands_leave_no_trail_of_tiny_row_groups(home):
    for trace in range(1, 9):
        with Store(home, "a test") as store:
            store.ingest([encode(tool(1, None, 0, trace=trace))])

    with duckdb.connect(home / "history.duckdb", read_only=True) as database:
        groups = "select count(distinct row_group_id) from pragma_storage_info('store.spans')"
        assert database.execute(groups).fetchall()[0][0] <= 2


def test_commits_and_other_work_take_turns_however_many_wait(store, monkeypatch):
    monkeypatch.setattr("lusser_collector.store.writing.writer.BYTES_A_COMMIT", 1)
    writer, still_waiting = store._writer, []

    def look():
        with writer.turn():
            still_waiting.append(len(writer._waiting))

    with ThreadPoolExecutor(12) as pool, writer.turn():
        for trace in range(1, 10):
            pool.submit(store.ingest, [encode(tool(1, None, 0, trace=trace))])
        for _ in range(3):
            pool.submit(look)
        wait_until(lambda: writer._asking == {True: 9, False: 3})

    assert still_waiting == [8, 7, 6]
