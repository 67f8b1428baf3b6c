"""Wakes Lusser's tasks a few at a time, so that a burst of runs does not hold up an event loop."""

import asyncio
import threading
import weakref
from collections import deque
from concurrent import futures
from contextlib import suppress
from typing import Any

_AT_ONCE = 4  # tasks woken in one iteration of the loop


class _WakeQueue:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._due: deque[asyncio.Future[None]] = deque()

    def add(self, waiter: asyncio.Future[None]) -> None:
        """From any thread."""
        with self._lock:
            self._due.append(waiter)
            is_first = len(self._due) == 1
        if is_first:
            try:
                waiter.get_loop().call_soon_threadsafe(self._wake)
            except RuntimeError:  # The loop has closed.
                self._due.clear()

    def _wake(self) -> None:
        with self._lock:
            waiters = [self._due.popleft() for _ in range(min(len(self._due), _AT_ONCE))]
            if self._due:
                asyncio.get_running_loop().call_soon(self._wake)
        for waiter in waiters:
            with suppress(asyncio.InvalidStateError):  # It was cancelled, or has timed out.
                waiter.set_result(None)


_queues: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _WakeQueue] = (
    weakref.WeakKeyDictionary()
)


async def yield_to_loop() -> None:
    """Let the loop's other work go first."""
    queue, waiter = _new_waiter()
    queue.add(waiter)
    await waiter


async def until_done(work: futures.Future[Any], seconds: float | None = None) -> None:
    """Wait for a thread's work, for at most `seconds`.

    Unlike `wrap_future`, this never cancels the work, and never logs the work's exception.
    """
    queue, waiter = _new_waiter()
    timer = None if seconds is None else waiter.get_loop().call_later(seconds, queue.add, waiter)
    work.add_done_callback(lambda _: queue.add(waiter))
    try:
        await waiter
    finally:
        if timer:
            timer.cancel()


def _new_waiter() -> tuple[_WakeQueue, asyncio.Future[None]]:
    loop = asyncio.get_running_loop()
    if (queue := _queues.get(loop)) is None:
        queue = _queues[loop] = _WakeQueue()
    return queue, loop.create_future()
