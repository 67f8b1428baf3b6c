import asyncio
import multiprocessing
import os
import threading
import time

import pytest

import lusser
from lusser import Budget, Executor, ToolContext, ToolFailure
from lusser.testing import inject
from tests.tracer.executor.conftest import Style
from tests.tracer.executor.helpers import told, until

blocking = Style(None).tool


def lookup():
    return "found"


def call(style, tool, **options):
    with Executor([tool]).run("agent", **options) as run:
        return style.call(run, tool.name)


@pytest.mark.parametrize(
    ("safe", "fault", "attempts", "failure"),
    [
        (True, "error", 2, None),
        (True, "timeout", 2, None),
        (False, "error", 1, "tool_error"),
        (False, "timeout", 1, "outcome_unknown"),
        (True, ToolFailure("no such order"), 1, "tool_error"),
        (True, KeyError("a bug"), 1, "tool_error"),
    ],
)
def test_a_retry_needs_a_retryable_failure_and_a_safe_tool(
    style, clock, safe, fault, attempts, failure
):
    step = call(style, inject(style.tool(lookup, safe_to_retry=safe), fault))

    assert (step.attempts, step.failure) == (attempts, failure)


def test_attempts_are_events_on_one_step_with_a_growing_jittered_backoff(style, clock, captured):
    step = call(style, inject(style.tool(lookup, safe_to_retry=True), *["error"] * 5))

    assert (step.attempts, told(step)["retryable"]) == (3, True)
    first, second, third = (e.timestamp for e in captured.spans[0].events if "attempt" in e.name)
    assert 0.05e9 <= second - first <= 0.1e9 <= third - second <= 0.2e9
    assert len(captured.spans) == 2


def test_no_backoff_runs_past_the_deadline(style, clock):
    tool = inject(style.tool(lookup, safe_to_retry=True), "error")

    assert call(style, tool, budget=Budget(timeout=0.04)).attempts == 1
    assert clock.elapsed == 0


@pytest.mark.parametrize(("safe", "failure"), [(False, "outcome_unknown"), (True, "timeout")])
def test_a_sync_tool_past_its_timeout_is_left_running_and_not_started_again(style, safe, failure):
    started, release, counter = [], threading.Event(), []

    def slow():
        started.append(1)
        release.wait(30)
        counter.append(1)

    step = call(style, blocking(slow, timeout=0.05, safe_to_retry=safe))
    assert (step.failure, counter) == (failure, [])

    release.set()
    until(lambda: counter)
    assert (started, counter) == ([1], [1])


@pytest.mark.parametrize("limit", ["tool", "run"])
def test_an_async_tool_is_cancelled(style, limit):
    ended = []

    async def slow():
        try:
            await asyncio.sleep(30)
        finally:
            ended.append(1)

    tool = blocking(slow, timeout=0.05 if limit == "tool" else None)
    step = call(style, tool, budget=Budget(timeout=0.5 if limit == "run" else None))

    assert (step.failure, ended) == ("outcome_unknown", [1])


def test_a_tool_that_ignores_cancellation_does_not_hold_its_caller(style):
    tasks = []

    async def stubborn():
        tasks.append(asyncio.current_task())
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            await asyncio.sleep(30)

    step = call(style, blocking(stubborn, timeout=0.02, safe_to_retry=True))

    assert (step.failure, step.attempts) == ("timeout", 1)
    assert tasks[0].cancel()
    tasks[0].get_loop().run_until_complete(asyncio.wait(tasks))


def test_a_sync_tool_stays_in_the_callers_thread():
    def where():
        return threading.get_ident()

    step = call(Style(None), blocking(where), budget=Budget(timeout=60))

    assert step.value == threading.get_ident()


def test_a_sync_tool_does_not_stall_the_event_loop():
    both = threading.Barrier(2)

    def meet(n: int):
        both.wait(30)

    async def main():
        async with Executor([blocking(meet)]).run("agent") as run:
            return await asyncio.gather(*(run.acall("meet", {"n": n}) for n in range(2)))

    assert [step.ok for step in asyncio.run(main())] == [True, True]


def test_call_runs_an_async_tool_with_or_without_a_loop_around_it():
    async def which_loop(n: int):
        return asyncio.get_running_loop()

    async def inside(run):
        return run.call("which_loop", {"n": 3})

    with Executor([blocking(which_loop)]).run("agent") as run:
        assert run.call("which_loop", {"n": 1}).value is run.call("which_loop", {"n": 2}).value
        assert asyncio.run(inside(run)).ok


def test_one_deadline_reaches_a_sub_run_and_its_tools(style, clock):
    seen = []

    def inner(context: ToolContext):
        seen.append(context.time_left)
        clock.advance(7)
        context.check_deadline()

    def outer(context: ToolContext):
        seen.append((context.principal.id, context.time_left))
        clock.advance(4)
        tool = blocking(inner, timeout=60, safe_to_retry=True)
        with Executor([tool]).run("sub", budget=Budget(timeout=100)) as run:
            return [
                (step.failure, step.attempts) for step in (run.call("inner"), run.call("inner"))
            ]

    step = call(style, style.tool(outer), principal="sam", budget=Budget(timeout=10))

    assert seen == [("sam", pytest.approx(10)), pytest.approx(6)]
    assert step.value == [("timeout", 1), ("timeout", 0)]


def test_a_task_that_a_tool_started_does_not_keep_its_deadline(clock):
    async def worker(go):
        await go.wait()
        async with Executor([blocking(lookup)]).run("later") as run:
            return await run.acall("lookup")

    async def main():
        go = asyncio.Event()

        async def start():
            return [asyncio.create_task(worker(go))]

        async with Executor([blocking(start, timeout=60)]).run("agent") as run:
            (task,) = (await run.acall("start")).value
        clock.advance(120)
        go.set()
        return await task

    assert asyncio.run(main()).ok


def test_a_stop_inside_a_nested_call_reaches_the_outer_caller(style):
    def outer():
        return run.call("lookup")

    executor = Executor([style.tool(outer), blocking(lookup)])
    with executor.run("agent", budget=Budget(max_calls=1)) as run, pytest.raises(lusser.RunStopped):
        style.call(run, "outer")


@pytest.mark.parametrize("fallback", ["cached", lambda: "cached"])
def test_a_fallback_is_marked(style, captured, fallback):
    step = call(style, inject(style.tool(lookup, fallback=fallback), "error"))

    assert (step.ok, step.value, step.fallback) == (True, "cached", True)
    assert "fallback" in step.observation
    assert captured.spans[0].attributes["lusser.fallback"] is True


def test_no_fallback_follows_an_unknown_outcome(style):
    step = call(style, inject(style.tool(lookup, fallback="cached"), "timeout"))

    assert (step.failure, step.fallback) == ("outcome_unknown", False)


def test_a_broken_fallback_leaves_the_first_failure(style):
    step = call(style, inject(style.tool(lookup, fallback=lambda: 1 / 0), ToolFailure("closed")))

    assert told(step)["message"] == "closed"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_leaves_the_loop_of_a_sync_caller_awake():
    async def nap():
        await asyncio.to_thread(time.sleep, 0.02)

    def work():
        with Executor([blocking(nap)]).run("agent") as run:
            assert run.call("nap").ok

    def around_a_fork():
        work()
        forking = threading.Thread(target=child.start)
        forking.start()
        forking.join()
        child.join()
        work()
        done.set()

    child, done = multiprocessing.get_context("fork").Process(target=work), threading.Event()
    threading.Thread(target=around_a_fork, daemon=True).start()

    until(done.is_set)
    assert child.exitcode == 0


@pytest.mark.parametrize("timeout", [None, 30])
def test_a_cancellation_inside_a_tool_is_its_failure_and_not_the_callers(style, timeout):
    async def fetch():
        (shared := asyncio.create_task(asyncio.sleep(30))).cancel()
        await shared

    with Executor([blocking(fetch, timeout=timeout)]).run("agent") as run:
        assert style.call(run, "fetch").failure == "tool_error"


def test_a_cancelled_refund_can_be_settled_at_once(style):
    async def pay():
        await asyncio.sleep(30)

    executor = Executor([blocking(pay, irreversible=True, needs_approval=False, timeout=0.01)])
    with executor.run("agent") as run:
        step = style.call(run, "pay")

    assert step.failure == "outcome_unknown"
    assert executor.approvals.settle(step.approval_id, happened=False, by="maria").state == "failed"
