"""Nothing acknowledged is lost, and what cannot be taken is refused so that it comes again."""

import gc
import gzip
import subprocess
import sys
import threading
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lusser_collector.common import zstd
from lusser_collector.server import limits, web
from lusser_collector.store.store import Store
from tests.collector.server.harness import FREE_PORTS, TRANSPORTS, in_process, in_thread, wait_until
from tests.collector.store.traces import agent, message, span, tool


@contextmanager
def held_up(monkeypatch, method):
    """Make a method of the store wait. Yields the list of the calls that have reached it."""
    go, calls, real = threading.Event(), [], getattr(Store, method)

    def wait(*arguments, **options):
        calls.append(arguments)
        go.wait()
        return real(*arguments, **options)

    monkeypatch.setattr(Store, method, wait)
    try:
        yield calls
    finally:
        go.set()


def test_overload_is_refused_with_a_delay_and_passes(home, monkeypatch):
    monkeypatch.setattr(limits, "_CAPACITY", 0)  # leaves room for two of the largest request
    large = message(span(1, None, 0, more={"text": "x" * 950_000}))

    with in_thread(home, max_request_mib=1) as running, ThreadPoolExecutor() as pool:
        with held_up(monkeypatch, "ingest") as calls:
            taken = [pool.submit(running.send, each, large) for each in ("protobuf", "grpc")]
            wait_until(lambda: len(calls) == 2)
            refused = [running.send(transport, large) for transport in TRANSPORTS]
            assert not any(answer.done() for answer in taken)  # no answer before the commit
            assert running.counters()["requests_overloaded"] == 3
            assert running.value("select count(*) from spans") == 0

        assert [(answer.status, answer.retry_after) for answer in refused] == [(503, 1)] * 3
        assert [answer.result().status for answer in taken] == [200, 200]
        assert [running.send(transport, large).status for transport in TRANSPORTS] == [200] * 3


def test_a_refused_body_does_not_wait_for_the_garbage_collector(collector):
    body, headers = gzip.compress(bytes(2**21)), {"Content-Encoding": "gzip"}
    gc.disable()
    tracemalloc.start()
    try:
        assert {collector.http("/v1/traces", body, headers)[0] for _ in range(20)} == {413}
        assert tracemalloc.get_traced_memory()[0] < 5 * 2**20
    finally:
        tracemalloc.stop()
        gc.enable()


def test_slow_queries_do_not_hold_up_spans(collector, monkeypatch, trace):
    with ThreadPoolExecutor(8) as pool:
        with held_up(monkeypatch, "query") as calls:
            answers = [pool.submit(collector.value, "select 1") for _ in range(8)]
            wait_until(lambda: len(calls) == 4)

            assert collector.send("protobuf", message(span(1, None, 0, trace=trace))).status == 200

        assert [answer.result() for answer in answers] == [1] * 8


def test_a_body_that_stops_coming_is_given_up(collector, monkeypatch):
    monkeypatch.setattr(web, "ARRIVAL_SECONDS", 0.05)

    assert collector.http("/v1/traces", b"{", {"Content-Length": "100"})[0] == 503


def test_stopping_answers_the_requests_in_flight(home, monkeypatch):
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        running = stack.enter_context(in_thread(home))
        with held_up(monkeypatch, "ingest") as calls:
            answers = [
                pool.submit(running.send, each, message(span(1, None, 0))) for each in TRANSPORTS
            ]
            wait_until(lambda: len(calls) == 3)
            stopped = pool.submit(stack.close)
            wait_until(lambda: running.owner() is None)

        stopped.result()
        assert [answer.result().status for answer in answers] == [200] * 3


def test_stopping_does_not_wait_for_a_query(home, monkeypatch):
    with ThreadPoolExecutor() as pool, held_up(monkeypatch, "query") as calls:
        with in_thread(home) as running:
            answer = pool.submit(running.api, "/api/sql", {"sql": "select 1"})
            wait_until(lambda: calls)

        assert answer.result() == (503, {"code": 14, "message": ANY})


def test_large_requests_are_decoded_one_at_a_time():
    budget, entered = limits.MemoryBudget(64 * limits.MIB), []

    def decode(size):
        with budget.decoding(size):
            entered.append(size)

    with ThreadPoolExecutor() as pool, budget.decoding(limits.MIB), budget.decoding(2 * limits.MIB):
        pool.submit(decode, 20 * limits.MIB)
        wait_until(budget._queue.locked)
        pool.submit(decode, 3 * limits.MIB)  # it would fit, but may not starve the large one
        pool.submit(decode, 100).result(10)  # a small one waits for none
        assert entered == [100]

    assert entered == [100, 20 * limits.MIB, 3 * limits.MIB]


def test_200_agents_at_once_all_succeed(collector):
    start = threading.Barrier(200)

    def send(number):
        trace = int.from_bytes(b"two hundred " + number.to_bytes(4))
        batch = message(agent(1, None, 0, trace=trace), tool(2, 1, 1, trace=trace))
        start.wait()
        return collector.send(TRANSPORTS[number % 3], batch).status

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(send, range(200))) == [200] * 200

    sql = "select count(*) from runs where total_steps = 1 and starts_with(run_id, ?)"
    assert collector.value(sql, [b"two hundred ".hex()]) == 200


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to limit file sizes")
def test_a_failed_write_is_never_acknowledged_and_needs_no_restart(home):
    import resource

    def limit_files(size):
        resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with in_process(home, *FREE_PORTS, "--no-dashboard") as running:
        assert running.send("protobuf", message(agent(1, None, 0))).status == 200
        for number, transport in enumerate(TRANSPORTS, start=2):
            limit_files(1)
            for _ in range(2):
                answer = running.send(transport, message(tool(number, 1, number)))
                assert (answer.status, answer.retry_after) == (503, 1)

            limit_files(resource.RLIM_INFINITY)

            assert running.send(transport, message(tool(number, 1, number))).status == 200
            assert running.value("select total_steps from runs") == number - 1
        assert running.value("select count(*) from spans") == 4


@pytest.mark.slow
def test_killing_the_collector_loses_and_doubles_nothing():
    script = Path(__file__).parents[3] / "scripts" / "kill_collector.py"

    done = subprocess.run([sys.executable, script, "--kills", "4"], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


@given(st.lists(st.tuples(st.binary(max_size=40), st.integers(0, 60_000)), min_size=1, max_size=3))
def test_decompression_is_exact_and_every_byte_is_charged(parts):
    members = [text * times for text, times in parts]
    plain, charged = b"".join(members), []
    packed = b"".join(gzip.compress(member, 1) for member in members)

    assert limits.decompress(packed, "gzip", len(plain), charged.append) == plain
    assert sum(charged) == len(plain)
    frames = b"".join(map(zstd.compress, members))
    assert limits.decompress(frames, "zstd", len(plain), charged.append) == plain
    bare = zlib.compress(plain, 1, wbits=-15)
    assert limits.decompress(bare, "deflate", len(plain), charged.append) == plain


@pytest.mark.parametrize(("name", "library"), [("gzip", gzip), ("zstd", zstd)])
def test_decompression_stops_at_the_limit(name, library):
    charged = []

    with pytest.raises(limits.RequestTooLarge):
        limits.decompress(library.compress(bytes(2**24), 1) * 64, name, 2**21, charged.append)

    assert sum(charged) <= 2**21
