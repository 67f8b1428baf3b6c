"""Drivers: one waits by blocking the thread, the other on an event loop.

The rules are written once, as coroutines that do all their waiting through a driver. The
blocking driver never suspends, so `run_blocking` can finish them with no event loop.
"""

import asyncio
import inspect
import math
import os
import selectors
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from lusser.errors import DeadlineExceeded
from lusser.ledger import Database, deadlines
from lusser.ledger.deadlines import Deadline
from lusser.ledger.workers import ThreadPool, in_thread
from lusser.runtime.pacing import until_done
from lusser.util import clock

T = TypeVar("T")
_CLEAN_UP_SECONDS = 0.05  # After this long, a cancelled tool counts as still running.
_WORKERS = ThreadPool(2)  # for short work that does not use the ledger


@dataclass(slots=True)
class Attempt:
    """One try of a tool."""

    function: Callable[[], Any]
    is_async: bool
    has_timeout: bool
    time_left: Callable[[], float]
    abandoned: futures.Future[Any] | asyncio.Future[Any] | None = None
    """The work, if the caller stopped waiting for it. It may still give a result."""

    @property
    def still_running(self) -> bool:
        return self.abandoned is not None and not self.abandoned.done()


class Driver(Protocol):
    async def block(self, function: Callable[..., T], *args: Any) -> T:
        """Do short work that does not use the ledger. It goes on if the caller is cancelled."""

    async def query(
        self, ledger: Database, function: Callable[..., T], *args: Any, by: Deadline | None = None
    ) -> T:
        """As `block`, for work that uses this ledger. Raises LedgerError when its time is up."""

    async def wait(self, work: futures.Future[Any], seconds: float) -> None:
        """Wait until the work is done, or the seconds have passed."""

    async def resolve(self, value: Any) -> Any:
        """What the application's function answered, whether it is sync or async."""

    async def consult(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """As `resolve`, for a function that may block for as long as a person takes."""

    async def sleep(self, seconds: float) -> None: ...

    async def invoke(self, attempt: Attempt) -> Any:
        """Run the attempt. Raises DeadlineExceeded when its time is up."""


class _Blocking:
    async def block(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def query(
        self, ledger: Database, function: Callable[..., T], *args: Any, by: Deadline | None = None
    ) -> T:
        return deadlines.run_by(by or Deadline(ledger.progress), function, *args)

    async def wait(self, work: futures.Future[Any], seconds: float) -> None:
        futures.wait([work], seconds)

    async def resolve(self, value: Any) -> Any:
        return _on_a_loop(_awaited(value)) if inspect.isawaitable(value) else value

    async def consult(self, function: Callable[[Any], Any], argument: Any) -> Any:
        return await self.resolve(function(argument))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def invoke(self, attempt: Attempt) -> Any:
        if attempt.has_timeout and not attempt.is_async:
            attempt.abandoned = work = in_thread(attempt.function)
            while not work.done() and (left := attempt.time_left()) > 0:
                futures.wait([work], min(left, threading.TIMEOUT_MAX))
            value = _result(attempt, work)
        else:
            value = attempt.function()
        return _on_a_loop(_by_deadline(attempt, value)) if inspect.isawaitable(value) else value


class _Awaiting:
    async def block(self, function: Callable[..., T], *args: Any) -> T:
        await until_done(work := _WORKERS.submit(function, *args))
        return work.result()

    async def query(
        self, ledger: Database, function: Callable[..., T], *args: Any, by: Deadline | None = None
    ) -> T:
        deadline = by or Deadline(ledger.progress)
        work = ledger.workers.submit(lambda: deadlines.run_by(deadline, function, *args))
        if not await done_by(self, work, deadline):
            raise ledger.error(TimeoutError())
        return work.result()

    async def wait(self, work: futures.Future[Any], seconds: float) -> None:
        await until_done(work, seconds)

    async def resolve(self, value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value

    async def consult(self, function: Callable[[Any], Any], argument: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(argument)
        await until_done(work := in_thread(function, argument))
        return await self.resolve(work.result())

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def invoke(self, attempt: Attempt) -> Any:
        if attempt.is_async:
            value = attempt.function()
        else:  # This thread belongs to the event loop, which a sync tool would stall.
            attempt.abandoned = work = in_thread(attempt.function)
            while not work.done() and (left := attempt.time_left()) > 0:
                await until_done(work, None if left == math.inf else left)
            value = _result(attempt, work)
        return await _by_deadline(attempt, value) if inspect.isawaitable(value) else value


BLOCKING: Driver = _Blocking()
AWAITING: Driver = _Awaiting()


def run_blocking(rules: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that waits only through `BLOCKING`."""
    try:
        rules.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise RuntimeError("A rule suspended under the blocking driver.")


async def done_by(driver: Driver, work: futures.Future[Any], deadline: Deadline) -> bool:
    """Wait for a ledger's work, and say whether it ended in time."""
    for seconds in deadline.waits():
        await driver.wait(work, seconds)
        if work.done():
            break
    return work.done()


def on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def caller_is_cancelled() -> bool:
    """Whether the current task is cancelled. If not, a CancelledError is the tool's failure."""
    task = asyncio.current_task() if on_event_loop() else None
    return bool(task and task.cancelling())


async def pause(driver: Driver, seconds: float) -> None:
    """Sleep on the executor's clock, which a test may have replaced."""
    await driver.sleep(clock.pause(seconds))


async def _by_deadline(attempt: Attempt, awaitable: Awaitable[T]) -> T:
    if attempt.time_left() == math.inf:
        return await awaitable
    # A task of its own, so that a tool that ignores its cancellation cannot hold the caller.
    attempt.abandoned = task = asyncio.ensure_future(awaitable)
    # or asyncio would log it
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        await _wait(task, attempt)
    finally:
        timed_out = task.cancel()
    if timed_out:
        await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
        raise DeadlineExceeded("The tool was cancelled at its deadline.")
    return _result(attempt, task)


async def _wait(work: asyncio.Future[Any], attempt: Attempt) -> None:
    # The deadline moves while a nested call waits for a person, so look at it again.
    while not work.done() and (left := attempt.time_left()) > 0:
        await asyncio.wait([work], timeout=None if left == math.inf else left)


def _result(attempt: Attempt, work: futures.Future[T] | asyncio.Future[T]) -> T:
    if not work.done():
        raise DeadlineExceeded("The tool was still running at its deadline.")
    attempt.abandoned = None
    return work.result()


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


_this_thread = threading.local()


def _new_loop() -> asyncio.AbstractEventLoop:
    """Avoids epoll: a forked child shares it, and closing the child's copy stops our events."""
    if hasattr(selectors, "PollSelector"):
        return asyncio.SelectorEventLoop(selectors.PollSelector())
    return asyncio.new_event_loop()


def _on_a_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run async code for a sync caller. A thread keeps its loop, as async clients bind to one."""
    if on_event_loop():
        return in_thread(lambda: asyncio.run(coroutine)).result()
    if getattr(_this_thread, "process", None) != os.getpid():
        _this_thread.process = os.getpid()
        _this_thread.runner = asyncio.Runner(loop_factory=_new_loop)
        loop = _this_thread.runner.get_loop()
        weakref.finalize(_this_thread.runner, lambda: loop.is_running() or loop.close())
    runner: asyncio.Runner = _this_thread.runner
    return runner.run(coroutine, context=copy_context())
