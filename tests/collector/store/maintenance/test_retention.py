import subprocess
import sys
import threading
import time

import pytest

from lusser.rules import conventions
from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput
from lusser_collector.store.maintenance import copying
from lusser_collector.store.maintenance import expiry as ages
from lusser_collector.store.maintenance.limits import DAY, Limits, read_age, read_size
from lusser_collector.store.maintenance.retention import Scheduler
from lusser_collector.store.positions import Position, Positions
from lusser_collector.store.store import Store
from tests.collector.store.homes import DAY_MS, archive, bulky, prune, put, run, traces
from tests.collector.store.traces import START, agent, everything, rows, span, tool, trace_id


@pytest.mark.slow
def test_old_runs_go_whole_and_so_do_traces_that_are_no_run(store, monkeypatch):
    monkeypatch.setattr(ages, "SPANS_A_SLICE", 4)
    put(store, run(1, days=1), [span(1, None, 0, trace=2)])
    store.judge([Verdict(trace_id(1), True)])
    recent = everything(store)
    put(store, run(3, days=40), run(4, days=40), run(5, days=50))
    put(store, [span(1, None, -40 * DAY_MS, trace=6)])
    store.judge([Verdict(trace_id(3), False)])

    assert prune(store, 30, dry_run=True)["removed_runs"] == 3
    assert traces(store) == [1, 2, 3, 4, 5, 6]
    assert prune(store, 30)["removed_runs"] == 3
    assert everything(store) == recent


def test_a_run_is_as_young_as_the_latest_span_of_all_that_it_is_joined_to(store):
    def part(id, name, days, trace):
        return agent(id, None, -days * DAY_MS, {"lusser.run.id": name}, trace=trace)

    chain = [part(1, "a", 50, 1), part(1, "a", 49, 2), part(2, "b", 49, 2), part(1, "b", 1, 3)]
    put(store, chain, [part(1, "c", 50, 4), part(1, "c", 40, 5)])

    assert prune(store, 30)["removed_runs"] == 1
    assert traces(store) == [1, 2, 3]


def test_what_has_no_time_or_a_future_one_ages_from_when_it_was_first_seen(store):
    undated = agent(1, None, 1 - START / 1e6, {conventions.START_UNKNOWN: True})
    put(store, [undated], run(2, days=-400))
    store.judge([Verdict("a run that never came", True)])

    assert prune(store, 30)["removed_runs"] == 0
    assert rows(store, "select count(*) from verdicts") == [(1,)]
    assert prune(store, 0)["removed_runs"] == 2
    assert rows(store, "select count(*) from verdicts") == [(0,)]


@pytest.mark.slow
def test_a_run_stays_until_every_forward_target_has_it(store, home):
    positions = Positions(home, ["http://target.test"])
    put(store, run(1, days=40), run(2, days=40))
    positions["http://target.test"] = Position(*rows(store, "select max(batch) from store.runs")[0])
    put(store, run(3, days=40))
    store.judge([Verdict(trace_id(2), True)])

    assert archive(store, 30)["held_runs"] == 2
    assert traces(store, "store.spans") == [2, 3]
    assert prune(store, 30)["held_runs"] == 2
    assert traces(store) == [2, 3]


@pytest.mark.slow
def test_a_run_that_gets_a_span_while_it_is_being_removed_stays_whole(store, monkeypatch):
    put(store, run(1, days=40), run(2, days=40))
    delete = ages.TraceAges.delete_slice

    def after_a_late_span(self):
        put(store, [tool(9, 1, 0)])
        return delete(self)

    monkeypatch.setattr(ages.TraceAges, "delete_slice", after_a_late_span)
    assert prune(store, 30)["removed_runs"] == 1
    assert rows(store, "select run_id, total_steps from runs") == [(trace_id(1), 2)]
    assert rows(store, "select count(*) from spans") == [(4,)]


@pytest.mark.slow
@pytest.mark.parametrize("with_archive", [False, True])
def test_a_size_limit_takes_the_oldest_and_frees_the_disk(store, home, with_archive):
    put(store, *[bulky(number, days=300 - number) for number in range(1, 301)])
    if with_archive:
        archive(store, 295)

    tally = prune(store, max_size=8 * 10**6)

    on_disk = sum(path.stat().st_size for path in home.rglob("*") if path.is_file())
    assert tally["bytes_before"] > 12 * 10**6 and 3 * 10**6 < on_disk <= 8 * 10**6
    assert traces(store) == list(range(tally["removed_runs"] + 1, 301))


@pytest.mark.slow
def test_batches_keep_growing_after_everything_is_removed(home):
    with Store(home, "a test") as store:
        put(store, run(1, days=40))
        [(before,)] = rows(store, "select max(batch) from store.runs")
        prune(store, 30)
    with Store(home, "a test") as store:
        assert put(store, run(1, days=40)).stored == 3
        assert rows(store, "select min(batch) from store.spans")[0][0] > before


@pytest.mark.slow
def test_what_arrives_during_a_rewrite_is_in_the_new_file(store, tmp_path, monkeypatch):
    def news(into):
        put(into, run(3), [tool(9, 1, 9)], [tool(3, 1, 5, result="fuller", lasts=50, trace=2)])
        into.judge([Verdict(trace_id(2), False, judged_at=judged_at)])
        rows(into, "from runs")

    judged_at = Verdict("", True).judged_at
    advance = copying.Copy.advance
    monkeypatch.setattr(copying.Copy, "advance", lambda self: [advance(self), news(store)][0])
    put(store, run(1), run(2), run(4))
    store.maintenance.rewrite()

    with Store(tmp_path / "untouched", "a test") as untouched:
        put(untouched, run(1), run(2), run(4))
        news(untouched)
        assert everything(store) == everything(untouched)


@pytest.mark.slow
def test_ingest_and_queries_go_on_through_rewrites(store):
    done, sent, faults = threading.Event(), [], []

    def repeat(work):
        try:
            while not done.is_set():
                work()
        except Exception as error:
            faults.append(error)

    def read():
        expected = len(sent)
        assert rows(store, "select count(*) from runs")[0][0] >= expected

    def write():
        sent.append(put(store, run(len(sent) + 1)))
        time.sleep(0.01)

    threads = [threading.Thread(target=repeat, args=[work]) for work in (read, write)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(3):
            store.maintenance.rewrite()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not faults
    assert rows(store, "select count(*), sum(total_steps) from runs") == [(len(sent), len(sent))]
    assert rows(store, "select count(*) from spans") == [(3 * len(sent),)]


KILLED = """
import os, sys
from pathlib import Path
from lusser_collector.store import database
from lusser_collector.store.store import Store
from lusser_collector.store.maintenance.tasks import perform
place = database.put_in_place
database.put_in_place = lambda *paths: [sys.argv[2] == "after" and place(*paths), os._exit(9)]
perform(Store(Path(sys.argv[1]), "a test"), "prune", {"older_than": 30 * 86400})
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_at_the_swap_loses_nothing_and_the_rewrite_is_made_up(home, moment):
    with Store(home, "a test") as store:
        put(store, run(1), run(2, days=40, user="someone-gone"))
    assert subprocess.run([sys.executable, "-c", KILLED, home, moment]).returncode == 9

    with Store(home, "a test") as store:
        assert traces(store) == [1]
        assert not (home / "scratch").exists()
        prune(store, 30)
    assert b"someone-gone" not in (home / "history.duckdb").read_bytes()


@pytest.mark.slow
def test_the_keeper_archives_then_removes(store, home):
    put(store, run(1), run(2, days=10), run(3, days=40))
    Scheduler(store.maintenance, Limits(retention=30 * DAY, archive_after=7 * DAY))()

    assert (traces(store), traces(store, "store.spans")) == ([1, 2], [1])
    assert not (home / "rewrite.due").exists()


def test_ages_and_sizes_need_a_unit():
    assert [*map(read_age, ["90m", "1.5 h", "1y"])] == [5400, 5400, 365 * DAY]
    assert [*map(read_size, ["500MB", "2 gib", "1T"])] == [5 * 10**8, 2**31, 10**12]
    for read in (read_age, read_size):
        for text in ("30", "", "-1d", "6 months", "1e9GB"):
            with pytest.raises(BadInput, match="Write it like"):
                read(text)
    with pytest.raises(BadInput, match="before they are archived"):
        Limits(retention=DAY, archive_after=2 * DAY)
