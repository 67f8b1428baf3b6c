"""Deriving in workers, ahead of the writer, gives what the plain way gives."""

import os
import random
import signal
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.speed.load import TRUTH, make_load
from lusser_collector.decode import decode
from lusser_collector.errors import BadInput
from lusser_collector.records import OWNER, Verdict
from lusser_collector.store import Store, workers
from lusser_collector.store.ahead import derive_ahead
from lusser_collector.store.appending import append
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


def test_rows_that_were_only_in_memory_are_derived_again_after_a_crash(store, tmp_path):
    send_ahead(store, RUN)
    store._writer._recover(RuntimeError())

    assert everything(store) == plainly(tmp_path, RUN)[1]


@pytest.fixture
def working(home):
    """A store whose worker is ready."""
    with Store(home, "a test", workers=1) as store:
        large = make_load(200, seed=2).bodies
        wait_until(lambda: store.workers.prepare(large, OWNER))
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
