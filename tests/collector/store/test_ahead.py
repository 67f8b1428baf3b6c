"""Deriving in workers, ahead of the writer, gives what the plain way gives."""

import os
import random
import signal
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lusser
from benchmarks.speed.load import TRUTH, make_load
from lusser_collector.decode import decode
from lusser_collector.errors import BadInput
from lusser_collector.records import OWNER, Verdict
from lusser_collector.store import Store, workers
from lusser_collector.store.ahead import derive_ahead
from lusser_collector.store.appending import append
from lusser_collector.store.tables import JUDGED
from tests.collector.server.harness import FREE_PORTS, in_process, wait_until
from tests.collector.store.test_any_order import made_spans
from tests.collector.store.traces import agent, chat, encode, everything, tool, trace_id


def ahead_of(store, payloads):
    return derive_ahead(decode(payloads, OWNER, store.home), store._database.schemas)


def send_ahead(store, *requests):
    """As workers would, with the requests in one commit."""
    prepared = [ahead_of(store, payloads) for payloads in requests]
    with store._writer._turn(), store._writer._writing() as tables:
        return append(tables, prepared)


def plainly(folder, payloads):
    with Store(Path(folder, "plain"), "a test") as store:
        return store.ingest(payloads), everything(store)


@settings(max_examples=12)
@given(st.lists(made_spans(), min_size=6, max_size=16), st.integers(0, 1000))
def test_any_split_of_made_up_spans(spans, seed):
    rng, payloads = random.Random(seed), [encode(made) for made in spans]
    jumbled = rng.sample(payloads + rng.choices(payloads, k=2), len(payloads) + 2)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "ahead"), "a test") as store:
        receipts = send_ahead(store, jumbled[0::4])
        if seed % 2:
            store.query("from runs")
        receipts += send_ahead(store, jumbled[1::4], jumbled[2::4])
        receipts += send_ahead(store, jumbled[3::4])

        receipt, expected = plainly(folder, payloads)
        assert everything(store) == expected
        assert sum(each.stored for each in receipts) == receipt.stored


ANSWER = {"gen_ai.response.id": "r1"}
RUN = [encode(agent(9, None, 0), chat(1, 9, 10, more=ANSWER, lasts=9), tool(2, 9, 30))]
LATER = {
    "a repeat": RUN,
    "a late step": [encode(tool(3, 9, 40))],
    "an echo": [encode(chat(1, None, 11, more=ANSWER, trace=2, scope="other"))],
}


@pytest.mark.parametrize("later", LATER)
@pytest.mark.parametrize("run_first", [True, False])
def test_a_guess_that_proves_wrong_is_mended(store, tmp_path, later, run_first):
    assert len(ahead_of(store, RUN)[1].spans) == 3

    for payloads in (RUN, LATER[later]) if run_first else (LATER[later], RUN):
        send_ahead(store, payloads)

    assert everything(store) == plainly(tmp_path, RUN + LATER[later])[1]


@pytest.mark.parametrize("run_first", [True, False])
def test_a_verdict_counts_whenever_it_comes(store, run_first):
    steps = [lambda: send_ahead(store, RUN), lambda: store.judge([Verdict(trace_id(1), False)])]
    for step in steps if run_first else reversed(steps):
        step()

    assert store.query("select outcome from runs").to_pylist() == [{"outcome": "failed"}]


def test_a_run_whose_name_looks_like_the_mark_of_a_verdict_is_one_run(store):
    for trace in (1, 2):
        send_ahead(store, [encode(agent(9, None, 0, {"lusser.run.id": JUDGED + "r"}, trace=trace))])

    assert len(store.query("from runs")) == 1


def test_rows_that_were_only_in_memory_are_derived_again_after_a_crash(store, tmp_path):
    send_ahead(store, RUN)
    store._writer._recover(RuntimeError())

    assert everything(store) == plainly(tmp_path, RUN)[1]


LARGE = [encode(agent(9, None, 0), tool(2, 9, 30, "pay", "order-17", "x " * workers.MIN_BYTES))]


@pytest.fixture
def working(home):
    """A store whose worker is ready."""
    with Store(home, "a test", workers=1) as store:
        wait_until(lambda: store.workers.prepare(LARGE, OWNER))
        yield store


def test_a_real_worker_gives_the_planted_truth_and_its_death_loses_nothing(working, tmp_path):
    load = make_load(1000, batch=256)
    [worker] = working.workers._all

    for number, body in enumerate(load.bodies):
        if number == 2:
            assert working._writer._tables.backlog.ready
            worker._process.kill()
        working.ingest([body])

    assert Counter(working.query(TRUTH).to_pylist()[0]) == load.truth
    assert everything(working) == plainly(tmp_path, load.bodies)[1]


def test_a_bad_request_is_refused_as_ever_and_an_idle_worker_ends(working, monkeypatch):
    [worker] = working.workers._all
    with pytest.raises(BadInput, match="not an OTLP"):
        working.ingest([b"\xff" * workers.MIN_BYTES])
    working.workers.rest()
    assert worker._process.poll() is None

    monkeypatch.setattr(workers, "IDLE_SECONDS", 0)
    working.workers.rest()
    assert worker._process.poll() is not None


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_stuck_worker_is_ended_and_its_request_is_stored(working, monkeypatch):
    [worker] = working.workers._all
    monkeypatch.setattr(workers, "STUCK_SECONDS", 0)
    worker._process.send_signal(signal.SIGSTOP)

    assert working.ingest(LARGE).stored == 2
    assert worker._process.poll() is not None


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_closing_frees_the_requests_that_wait_for_a_worker(working):
    [worker] = working.workers._all
    worker._process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(working.workers.prepare, LARGE, OWNER) for _ in range(3)]
        wait_until(lambda: working.workers._busy)
        working.workers.close()

        assert [each.result(10) for each in waiting] == [None] * 3
    assert worker._process.poll() is not None


def test_what_a_worker_prints_is_not_taken_for_an_answer(home, monkeypatch):
    noisy = (
        "import gc, os; os.write(1, b'Starting'); "
        "gc.freeze = lambda: os.write(1, b'Working'); " + workers._START
    )
    monkeypatch.setattr(workers, "_START", noisy)
    with Store(home, "a test", workers=1) as store:
        wait_until(lambda: store.workers.prepare(LARGE, OWNER))

        assert store.ingest(LARGE).stored == 2
        assert store._writer._tables.backlog.ready


def test_a_worker_that_cannot_start_is_not_tried_again(home, monkeypatch, caplog):
    monkeypatch.setattr(workers, "_START", "raise SystemExit(1)")
    with Store(home, "a test", workers=1) as store:
        assert store.ingest(LARGE).stored == 2
        wait_until(lambda: "A worker process ended" in caplog.text)

        assert store.ingest(LARGE).repeated == 2
        assert not store.workers._all


def test_a_pattern_that_the_worker_does_not_know_is_redacted_all_the_same(working):
    lusser.configure(extra_patterns=r"order-\d+")
    try:
        working.ingest(LARGE)
    finally:
        lusser.configure(extra_patterns=None)

    stored = str(everything(working))
    assert "pay" in stored and "order-17" not in stored


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")
def test_workers_end_when_the_collector_is_killed(home):
    with in_process(home, *FREE_PORTS, "--no-dashboard", "--workers", "1") as collector:
        [body] = make_load(200).bodies
        collector.http("/v1/traces", body, {"Content-Type": "application/x-protobuf"})
        lists = Path(f"/proc/{collector.process.pid}/task").glob("*/children")
        [worker] = (pid for each in lists for pid in each.read_text().split())
        os.kill(collector.process.pid, signal.SIGKILL)

    def is_gone():
        try:
            return Path(f"/proc/{worker}/stat").read_text().split()[2] == "Z"
        except OSError:
            return True

    wait_until(is_gone)
