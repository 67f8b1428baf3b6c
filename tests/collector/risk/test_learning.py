"""When risk is learned, and what becomes of it in the store."""

import time

import duckdb
import pytest

from lusser_collector.common.records import WARNINGS, Verdict
from lusser_collector.store.learning import learner
from lusser_collector.store.maintenance.renewing import rebuild
from lusser_collector.store.maintenance.tasks import perform
from lusser_collector.store.snapshot import write_snapshot
from tests.collector.risk.shop import SCORES, history, refund, run, scores
from tests.collector.store.traces import rows, trace_id

STORED = "select count(risk) from store.runs"


def stored(store):
    return store.peek(STORED)[0][0].as_py()


def warnings(store, sql):
    return (store.query(sql).schema.metadata or {}).get(WARNINGS, b"").decode()


def test_only_a_query_that_reads_risk_pays_for_it(judged):
    assert rows(judged, "select count(*) from (from runs) where verified") == [(60,)]
    assert stored(judged) == 0
    assert judged.query("from runs")["risk"].null_count == 0


def test_an_answer_says_when_risk_is_behind_and_learn_catches_up(judged, monkeypatch):
    monkeypatch.setattr(learner, "_RUNS_FOR_A_COMMAND", 10)
    monkeypatch.setattr(learner, "_RUNS_A_ROUND", 7)
    assert warnings(judged, SCORES) == learner.BEHIND
    assert perform(judged, "learn", {}) == {"runs": 60, "verdicts": 60}
    assert (warnings(judged, SCORES), stored(judged)) == ("", 60)
    judged.judge([Verdict(trace_id(1), True, source="person")])
    assert warnings(judged, "from runs") == learner.BEHIND
    assert stored(judged) == 60
    assert warnings(judged, "select outcome from runs") == ""


def test_a_collector_scores_new_runs_at_once_and_old_ones_after_a_rest(store, send, monkeypatch):
    spans, verdicts = history()
    store.learner.is_paced = True
    monkeypatch.setattr(learner, "_REST", 10**6)
    send(*spans[:90])
    store.learner.keep_up()
    send(*spans[90:])
    store.learner.keep_up()
    first = store.peek(SCORES)
    assert first["risk"].null_count == 0
    store.judge(verdicts[:30])
    store.learner.keep_up()
    assert store.peek(SCORES)["risk"][30:] == first["risk"][30:]
    later = time.monotonic() + 10**9
    monkeypatch.setattr(learner.time, "monotonic", lambda: later)
    store.learner.keep_up()
    assert store.peek(SCORES)["risk"][30:] != first["risk"][30:]


@pytest.mark.slow
def test_risk_is_the_same_after_a_rebuild_in_a_snapshot_and_in_the_archive(judged, tmp_path):
    before = scores(judged)
    rebuild(judged)
    write_snapshot(judged.query, tmp_path / "copy.duckdb", None)
    with duckdb.connect(tmp_path / "copy.duckdb") as copy:
        copied = copy.sql(SCORES).to_arrow_table().to_pylist()
    assert {row.pop("run_id"): row for row in copied} == scores(judged) == before
    rebuild(judged)
    assert perform(judged, "archive", {"older_than": 0})["archived_runs"] == 60
    assert scores(judged) == before


@pytest.mark.slow
def test_archived_verdicts_still_teach(judged, send):
    perform(judged, "archive", {"older_than": 0})
    send(*run(101, "A102", [refund("A102", 3)]))
    assert "a good run with a similar request" in scores(judged)[trace_id(101)]["risk_reasons"][0]


@pytest.mark.parametrize("archived", [False, True])
def test_an_erased_run_leaves_the_model_and_the_reasons(store, send, home, archived):
    send(*run(1, "A102", [("wire_to_jane", {}, "ok")], {"lusser.run.id": "jane-doe"}))
    send(*run(2, "A102", []))
    store.judge([Verdict("jane-doe", True)])
    [reason] = scores(store)[trace_id(2)]["risk_reasons"]
    assert "jane-doe" in reason and "wire_to_jane" in reason
    if archived:
        perform(store, "archive", {"older_than": 0})
    perform(store, "prune", {"runs": ["jane-doe"]})
    assert "jane" not in str(store.peek("from whole.runs").to_pylist())
    assert b"jane" not in (home / "history.duckdb").read_bytes()
    send(*run(3, "A102", []))
    assert "jane" not in str(scores(store))


def test_an_expired_run_leaves_the_reasons(store, send):
    old = run(1, "A102", [refund("A102")])
    for span in old:
        span.at -= 10**7
    send(*old, *run(2, "A102", []))
    assert trace_id(1) in str(scores(store)[trace_id(2)])
    perform(store, "prune", {"older_than": 3600})
    assert trace_id(1) not in str(store.peek("from store.runs").to_pylist())
    assert scores(store)[trace_id(2)]["finding"] is None
