"""Worker processes give what the collector's own process gives, and their faults cost only time."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lusser
from benchmarks.speed.load import TRUTH, make_load
from lusser_collector.errors import BadInput
from lusser_collector.store.deriving import workers
from lusser_collector.store.store import Store
from tests.collector.server.harness import FREE_PORTS, in_process, wait_until
from tests.collector.store.traces import agent, encode, everything, tool

LARGE = [encode(agent(9, None, 0), tool(2, 9, 30, "pay", "order-17", "x " * workers.MIN_BYTES))]


def has_worker(store):
    return store.workers.run(os.getpid) != os.getpid()


@pytest.fixture
def working(home):
    """A store whose worker is ready."""
    with Store(home, "a test", workers=1) as store:
        wait_until(lambda: has_worker(store))
        yield store


@pytest.mark.slow
def test_a_real_worker_gives_the_planted_truth_and_its_death_loses_nothing(working, tmp_path):
    load = make_load(1000, batch=256)
    [worker] = working.workers._all

    for number, body in enumerate(load.bodies):
        if number == 2:
            working.query("from runs")
            worker._process.kill()
        working.ingest([body])

    assert Counter(working.query(TRUTH).to_pylist()[0]) == load.truth
    with Store(tmp_path / "plain", "a test") as plain:
        plain.ingest(load.bodies)
        assert everything(working) == everything(plain)


def test_an_exception_in_a_worker_is_raised_with_its_traceback(working):
    with pytest.raises(ValueError, match="invalid literal") as raised:
        working.workers.run(int, "seven")

    assert raised.value.__notes__[0].startswith("In a worker process:\nTraceback")
    assert has_worker(working)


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
        waiting = [pool.submit(has_worker, working) for _ in range(3)]
        wait_until(lambda: working.workers._busy)
        working.workers.close()

        assert [each.result(10) for each in waiting] == [False] * 3
    assert worker._process.poll() is not None


def test_what_a_worker_prints_is_not_taken_for_an_answer(home, monkeypatch):
    noisy = (
        "import gc, os; os.write(1, b'Starting'); "
        "gc.freeze = lambda: os.write(1, b'Working'); " + workers._START
    )
    monkeypatch.setattr(workers, "_START", noisy)
    with Store(home, "a test", workers=1) as store:
        wait_until(lambda: has_worker(store))

        assert store.ingest(LARGE).stored == 2
        assert has_worker(store)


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
