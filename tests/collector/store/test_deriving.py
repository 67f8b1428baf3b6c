"""One run cannot stop the rest, and an answer that may lack something says so."""

import json
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from benchmarks.speed.load import TRUTH, make_load
from lusser_cli.main import main
from lusser_collector import History
from lusser_collector.client.warnings import warnings_of
from lusser_collector.errors import Unavailable
from lusser_collector.store.deriving import deriver as deriving
from lusser_collector.store.deriving import units
from lusser_collector.store.maintenance.renewing import renew
from lusser_collector.store.status import describe
from lusser_collector.store.store import OUTDATED, Store
from tests.collector.store.homes import archive, prune, put, run, traces
from tests.collector.store.test_contents import conversation
from tests.collector.store.traces import agent, chat, everything, rows, tool, trace_id


def unreadable(monkeypatch):
    monkeypatch.setattr("lusser_collector.derive.summary.MAX_REASON", None)
    return [agent(1, None, 0, trace=2, error="boom")]


def unfitting(monkeypatch):
    monkeypatch.setattr("lusser_collector.dialects.values._MAX_COUNT", 2**62)
    return [tool(1, None, 0, more={"lusser.attempts": 2**40}, trace=2)]


def too_large(monkeypatch):
    monkeypatch.setattr(units, "MAX_TEXT_BYTES", 2000)
    return conversation(2)


@pytest.mark.parametrize("odd", [unreadable, unfitting, too_large])
def test_a_run_that_cannot_be_derived_is_named_and_the_others_go_on(home, monkeypatch, odd):
    with Store(home, "a test") as store:
        put(store, run(1), odd(monkeypatch), run(3), run(4))

        assert traces(store, "runs") == [1, 3, 4]
        [warning] = warnings_of(store.query("select 1"))
        assert trace_id(2) in warning and describe(store)["problems"] == [warning]
        monkeypatch.undo()
        store.deriver.rebuild()
        assert traces(store, "runs") == [1, 2, 3, 4] and not warnings_of(store.query("select 1"))


@pytest.mark.slow
def test_a_run_that_is_set_aside_fails_the_status_and_can_be_exported_and_pruned(
    home, monkeypatch, tmp_path, capsys
):
    with Store(home, "a test") as store:
        put(store, run(1), spans := too_large(monkeypatch))

    assert main(["status"]) == 1 and trace_id(2) in capsys.readouterr().out
    assert main(["export", "--output", str(tmp_path / "all.json")]) == 0
    assert (tmp_path / "all.json").read_text().count(trace_id(2)) == len(spans)
    assert main(["prune", "--run", trace_id(2)]) == main(["status"]) == 0
    assert History().sql("select distinct trace_id from spans")[0].to_pylist() == [trace_id(1)]


def test_an_answer_says_when_deriving_could_not_be_written(store, monkeypatch):
    def full(*_):
        raise duckdb.IOException("No space left on device")

    put(store, run(1))
    monkeypatch.setattr(deriving, "_write", full)

    answer = store.query("from runs")
    assert not answer and "behind" in warnings_of(answer)[0]
    assert "No space left" in describe(store)["problems"][0]
    monkeypatch.undo()
    assert len(answer := store.query("from runs")) == 1 and not warnings_of(answer)


@pytest.mark.slow
@pytest.mark.parametrize("archived", [False, True])
def test_a_mended_dialect_reaches_old_runs_by_itself(home, monkeypatch, archived):
    monkeypatch.setattr(units, "SPANS_A_TASK", 4)
    with Store(home, "a test") as store:
        for trace in range(1, 6):
            put(store, [chat(1, None, trace, more={"gen_ai.operation.name": "talk"}, trace=trace)])
        put(store, conversation(9))
        assert traces(store, "runs") == [9]
        if archived:
            archive(store, 0)
    monkeypatch.setattr("lusser_collector.dialects.genai._MODEL_OPERATIONS", ("chat", "talk"))
    for module in ("writing.tables", "deriving.derived_rows", "archive.archived"):
        monkeypatch.setattr(f"lusser_collector.store.{module}.VERSION", 1000)

    with Store(home, "a test") as store:
        assert warnings_of(store.query("from runs")) == [OUTDATED]
        spans = everything(store)["spans"]
        renew(store)

        assert traces(store, "runs") == [1, 2, 3, 4, 5, 9] and everything(store)["spans"] == spans
        assert not warnings_of(store.query("from runs"))
        assert len(store.archive.parts()) == archived
        assert prune(store, 0)["removed_runs"] == 6


@pytest.mark.slow
def test_interleaved_runs_are_derived_while_they_arrive_and_are_queried(store, monkeypatch):
    monkeypatch.setattr(deriving, "_START_AT", 150)
    monkeypatch.setattr(deriving, "_ENDED_AT", 30)
    monkeypatch.setattr(deriving, "_WAIT_AT", 200)
    monkeypatch.setattr(store.deriver, "_round_spans", 50)
    load = make_load(1200, batch=40, at_once=30)

    def send(body):
        store.ingest([body])
        if body[-1] % 4 == 0:
            sql = "select count(*) - count(distinct run_id) from runs"
            assert rows(store, sql) == [(0,)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, load.bodies))

    assert store.query(TRUTH).to_pylist() == [load.truth]


def test_an_echo_is_found_when_another_task_derives_its_original(store, monkeypatch):
    monkeypatch.setattr(units, "SPANS_A_TASK", 1)
    monkeypatch.setattr(store.deriver, "_tasks", 2)
    answer = {"gen_ai.response.id": "r1"}
    put(store, [agent(9, None, 0), chat(1, 9, 10, more=answer, lasts=9)])
    put(store, [chat(1, None, 11, more=answer, trace=2, scope="other")])

    assert traces(store, "runs") == [1]


def test_a_long_argument_is_cut_and_its_neighbours_stay(store):
    put(store, [tool(1, None, 0, arguments=json.dumps({"id": 7, "text": "wörd " * 20_000}))])

    [(kept, end)] = rows(store, "select arguments->>'id', right(arguments->>'text', 12) from steps")
    assert (kept, end) == ("7", "…[truncated]")


def test_a_closed_store_answers_that_it_is_stopping(store):
    put(store, run(1))
    store.close()

    with pytest.raises(Unavailable):
        store.query("from runs")


@pytest.mark.slow
def test_heavy_ingest_with_two_tasks_a_round_never_blocks_for_good(store, monkeypatch):
    monkeypatch.setattr(deriving, "_START_AT", 10)
    monkeypatch.setattr(deriving, "_WAIT_AT", 50)
    monkeypatch.setattr(units, "SPANS_A_TASK", 10)
    monkeypatch.setattr(store.deriver, "_tasks", 2)
    monkeypatch.setattr(store.deriver, "_round_spans", 20)
    load = make_load(600, batch=20, at_once=1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda body: store.ingest([body]), load.bodies, timeout=120))

    assert store.query(TRUTH).to_pylist() == [load.truth]


def test_a_users_run_that_is_set_aside_is_pruned_with_its_warning(store, monkeypatch):
    put(store, run(1, user="bob"), too_large(monkeypatch))

    result = prune(store, users=["ann"])

    assert (result["removed_runs"], result["unmatched"]) == (1, [])
    assert traces(store) == [1] and not warnings_of(store.query("select 1"))
