"""A ledger that stops answering: a locked file, a paused PostgreSQL, or a paused pooler."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

import lusser
from lusser import Approvals, Budget, Executor, LedgerError, RunStopped
from lusser.context import waiting
from lusser.ledger import claims, deadlines, open_ledger, postgresql, retries
from tests.tracer.executor.helpers import endings, until

A, B = {"order": "A"}, {"order": "B"}
LONG = 120  # seconds; a test that waited this long for the ledger would fail its own check


@contextmanager
def locked(path):
    with closing(
        sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    ) as connection:
        connection.execute("begin immediate")
        yield


@contextmanager
def holding(proxy, hook="before_request", containing=b""):
    """Gives an event that is set once traffic is held."""
    held, released = threading.Event(), threading.Event()

    def hold(request):
        if containing in request:
            held.set()
            released.wait(LONG)

    setattr(proxy, hook, hold)
    try:
        yield held
    finally:
        released.set()


@pytest.fixture(params=["locked file", "paused server", "paused pooler"])
def stall(request, tmp_path, monkeypatch, captured):
    """A context manager that stalls the ledger, which exists and has an open connection."""
    if request.param == "locked file":
        place = str(tmp_path / "ledger.sqlite")
        stall = partial(locked, place)
    elif request.param == "paused server":
        place = request.getfixturevalue("postgres")
        stall = request.getfixturevalue("postgres_cluster").paused
    else:
        proxy = request.getfixturevalue("proxy")
        place, stall = proxy.url, partial(holding, proxy)
    monkeypatch.setenv("LUSSER_LEDGER", place)
    with open_ledger().transaction("test"):
        pass
    yield stall
    open_ledger().close()


@pytest.fixture
def waits(monkeypatch):
    """Sets how long the ledger is waited for: by work that needs it, and by work that does not."""
    monkeypatch.setattr(retries, "INTERVAL_SECONDS", 0.02)

    def set_waits(needed=deadlines.WAIT_SECONDS, optional=waiting.STALL_SECONDS):
        monkeypatch.setattr(deadlines, "WAIT_SECONDS", needed)
        monkeypatch.setattr(waiting, "STALL_SECONDS", optional)

    return set_waits


@pytest.fixture
def executor(paid):
    @lusser.tool(irreversible=True)
    def refund(order: str):
        """Give the money for one order back."""
        paid.append(order)

    def look_up(order: str):
        """Find where one order is now."""

    return Executor([refund, look_up], approver=lambda request: True)


@contextmanager
def within(seconds):
    started = time.monotonic()
    yield
    assert time.monotonic() - started < seconds


def states():
    return [approval.state for approval in Approvals().list(all=True)]


def stored(column):
    with (database := open_ledger()).transaction():
        return [row[column] for row in database.rows(f"select {column} from lusser_runs")]


@pytest.mark.parametrize("limit", ["shortened", pytest.param("real", marks=pytest.mark.slow)])
def test_nine_threads_are_refused_together_and_plain_tools_go_on(
    stall, waits, executor, paid, limit
):
    def work(number):
        with executor.run("agent", run_id=f"r{number}" if number % 2 else None) as run:
            steps = [run.call("look_up", A)]
            with within(10):
                steps.append(run.call("refund", {"order": str(number)}))
            return [step.failure for step in (*steps, run.call("look_up", B))]

    if limit == "shortened":
        waits(0.6, 0.2)
    with ThreadPoolExecutor(9) as threads:
        with stall():
            assert list(threads.map(work, range(9))) == [[None, "internal_error", None]] * 9
        assert paid == []

        waits()
        assert list(threads.map(work, range(9))) == [[None] * 3] * 9
    assert sorted(paid) == [str(number) for number in range(9)]


def test_the_runs_deadline_cuts_the_wait_short(stall, waits, style, executor, paid):
    waits(2 * LONG, LONG)
    run = executor.run("agent", budget=Budget(timeout=0.5))
    with stall(), within(LONG / 4), run, pytest.raises(RunStopped, match="timeout"):
        style.call(run, "refund", A)

    assert paid == []


def test_a_run_that_needs_no_ledger_does_not_queue_behind_those_that_do(stall, waits, executor):
    async def work(tool):
        async with executor.run("agent") as run:
            return await run.acall(tool, A)

    async def main():
        with stall(), within(LONG / 4):
            refunds = [asyncio.create_task(work("refund")) for _ in range(20)]
            assert (await work("look_up")).ok
            assert not any(refund.done() for refund in refunds)
        assert all(step.ok for step in await asyncio.gather(*refunds))

    waits(2 * LONG, LONG)
    asyncio.run(main())


def test_async_code_never_waits_on_its_loop_and_loses_nothing(stall, waits, executor, paid):
    @lusser.trace
    def traced(): ...

    async def main():
        async with executor.run("agent", run_id="r") as run:
            with stall(), within(LONG / 4):
                call = asyncio.create_task(run.acall("refund", A))
                await asyncio.sleep(0.05)
                call.cancel()
                await asyncio.wait([call])
                assert run.record("search").step == 2
                traced()
                run.record_model("m", input_tokens=60)
                run.finish(success=True)
                finishing = asyncio.create_task(run.afinish())
                await asyncio.sleep(0.05)
                assert not finishing.done()
            await finishing
            assert (stored("steps"), stored("tokens"), stored("ended")) == ([3], [60], ["finished"])

    waits(2 * LONG, LONG)
    asyncio.run(main())
    assert paid == []


def test_a_result_reaches_the_ledger_once_it_is_back(stall, waits, style, paid):
    stalled = stall()

    @lusser.tool(irreversible=True, needs_approval=False)
    def refund(order: str):
        """Give the money for one order back."""
        paid.append(order)
        waits(0.4, 0.1)
        stalled.__enter__()
        return "refunded"

    def call_in_a_run(*args, **kwargs):
        try:
            with Executor([refund]).run("agent", run_id="r") as run:
                return style.call(run, *args, **kwargs)
        finally:
            waits()

    try:
        assert call_in_a_run("refund", A).value == "refunded"
    finally:
        stalled.__exit__(None, None, None)

    until(lambda: states() == ["done"])
    assert (call_in_a_run("refund", A).replayed, paid) == (True, ["A"])


def test_cancelling_a_running_tool_does_not_wait_for_the_ledger(stall, waits, captured):
    async def main():
        started = asyncio.Event()

        @lusser.tool(irreversible=True, needs_approval=False)
        async def refund():
            """Give the money for one order back."""
            started.set()
            await asyncio.sleep(LONG)

        async def request():
            async with Executor([refund]).run("agent") as run:
                await run.acall("refund")

        task = asyncio.create_task(request())
        await started.wait()
        with stall(), within(LONG / 4):
            task.cancel()
            await asyncio.wait([task])

    waits(2 * LONG, LONG)
    asyncio.run(main())

    assert (captured.steps[0].failure, endings(captured)) == ("outcome_unknown", ["cancelled"])
    until(lambda: states() == ["unknown"])


@pytest.mark.slow
def test_a_busy_ledger_serves_a_burst_that_outlasts_every_limit(
    proxy, captured, waits, style, paid
):
    @lusser.tool(irreversible=True)
    def refund(order: str):
        """Give the money for one order back."""
        paid.append(order)

    executor = Executor([refund], approver=lambda request: True, ledger=proxy.url)
    orders = [str(number) for number in range(60)]

    def pay(order):
        with executor.run("agent", run_id=order) as run:
            return run.call("refund", {"order": order})

    async def apay(order):
        async with executor.run("agent", run_id=order) as run:
            return await run.acall("refund", {"order": order})

    async def burst():
        return await asyncio.gather(*map(apay, orders))

    with ThreadPoolExecutor(len(orders)) as threads:
        list(threads.map(pay, "abcdefgh"))  # opens the connections
        proxy.before_request = lambda request: time.sleep(0.025)
        waits(0.6, 0.25)  # A turn in the queue takes longer than either.
        steps = style.runner.run(burst()) if style.runner else list(threads.map(pay, orders))

    assert {step.failure for step in steps} == {None}
    assert sorted(paid[8:]) == sorted(orders)


@pytest.mark.slow
def test_reads_do_not_keep_callers_waiting_for_a_locked_file(
    tmp_path, waits, executor, monkeypatch
):
    async def work(number):
        await asyncio.sleep(number / 20)
        started = time.monotonic()
        async with executor.run("agent") as run:
            assert (await run.acall("refund", A)).failure == "internal_error"
        return time.monotonic() - started

    async def read(database):
        while True:
            database.workers.submit(lusser.ledger.runs.profile_of, database, "r")
            await asyncio.sleep(0.01)

    async def main():
        reading = asyncio.create_task(read(open_ledger()))
        assert max(await asyncio.gather(*map(work, range(20)))) < 3  # In turn, they would take 10.
        reading.cancel()

    monkeypatch.setenv("LUSSER_LEDGER", place := str(tmp_path / "ledger.sqlite"))
    with open_ledger().transaction("test"):
        waits(0.5, 0.1)
    with locked(place):
        asyncio.run(main())
    open_ledger().close()


def test_a_plain_with_on_an_event_loop_draws_a_warning_if_it_waits(captured):
    async def main(run_id):
        with lusser.run("agent", run_id=run_id):
            pass

    with pytest.warns(RuntimeWarning, match="async with") as warned:
        for run_id in (None, "r"):
            asyncio.run(main(run_id))

    assert [warning.filename for warning in warned] == [__file__]


def test_a_person_is_told_that_the_ledger_does_not_answer(postgres, postgres_cluster, waits):
    waits(0.3)
    with postgres_cluster.paused(), pytest.raises(LedgerError, match="did not answer in time"):
        Approvals(postgres).list()


@pytest.mark.parametrize("held", ["before_request", "before_answer"])
def test_a_claim_that_timed_out_and_then_committed_pays_once(
    proxy, captured, monkeypatch, waits, style, executor, paid, held
):
    monkeypatch.setenv("LUSSER_LEDGER", proxy.url)
    with executor.run("agent", run_id="r") as run:
        waits(1.5, 0.5)
        with holding(proxy, held, containing=b"set alive_until") as was_held:
            refused = style.call(run, "refund", A)
        assert (was_held.is_set(), refused.failure, paid) == (True, "internal_error", [])

        waits()
        until(lambda: any(b"set state = 'approved'" in request for request in proxy.requests))
        until(lambda: states() == ["approved"])
        assert [style.call(run, "refund", A).replayed for _ in range(2)] == [False, True]

    assert (paid, states()) == (["A"], ["done"])


def test_giving_up_a_claim_never_releases_a_later_one(ledger, style, refund):
    executor = Executor([refund()])
    with executor.run("agent") as run:
        id = style.call(run, "refund", A).approval_id
    executor.approvals.approve(id, by="maria")
    wanted = lusser.ledger.requests.get(open_ledger(), id)
    first, second = (claims.Claim(open_ledger(), wanted, id) for _ in range(2))

    assert first.take() is None
    first.abandon()
    first.writing.result()
    assert second.take() is None
    first.abandon()  # as its retry would, had the first answer been lost
    first.writing.result()

    assert states() == ["running"]
    second.close("done")
    second.writing.result()


def test_spending_that_timed_out_and_then_committed_counts_once(
    proxy, captured, monkeypatch, waits
):
    monkeypatch.setenv("LUSSER_LEDGER", proxy.url)
    with lusser.run("agent", run_id="r") as run:
        waits(0.4, 0.1)
        with holding(proxy, "before_answer", containing=b"tokens = tokens +"):
            run.record_model("m", input_tokens=60)
            until(lambda: any(b"updated_at !=" in request for request in proxy.requests))
        waits()
        run.record_model("m", input_tokens=1)

    until(lambda: stored("turns")[0] >= 2)
    assert (stored("turns"), stored("tokens")) == ([2], [61])


def test_a_finish_on_a_loop_is_saved_before_the_process_exits(ledger):
    program = (
        "import asyncio, lusser\n"
        "async def main():\n"
        "    async with lusser.run('agent', run_id='r') as run: pass\n"
        "    run.finish()\n"
        "asyncio.run(main())"
    )
    subprocess.run([sys.executable, "-c", program], check=True)

    assert stored("ended") == ["finished"]


def test_many_async_runs_share_a_few_threads_connections_and_round_trips(proxy, captured, paid):
    threads = []

    @lusser.tool(irreversible=True)
    async def refund(order: str):
        """Give the money for one order back."""
        threads.append(threading.active_count())
        paid.append(order)

    async def approve(request):
        return True

    executor = Executor([refund], approver=approve, ledger=proxy.url)

    async def work(number):
        async with executor.run("agent", run_id=str(number)) as run:
            await run.acall("refund", {"order": str(number)})
            await run.afinish(success=True)

    async def main():
        await asyncio.gather(*map(work, range(100)))

    before = threading.active_count()
    asyncio.run(main())

    assert sorted(map(int, paid)) == list(range(100))
    assert max(threads) - before < 20  # The proxy has a thread for each connection, too.
    assert sum(b"database\0" in request for request in proxy.requests) <= postgresql.CONNECTIONS
    assert len(proxy.requests) < 20 * 100
