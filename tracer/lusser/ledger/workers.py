"""Threads for blocking work.

All are daemons. A ThreadPoolExecutor would hold up the exit while the ledger stalls, and takes no
work once the main thread has ended.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_IDLE_SECONDS = 2.0  # after which a worker's thread ends


class ThreadPool:
    """A bounded pool of threads, which takes work in the order given."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()
        _pools.add(self)

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        future, job = _job(function, *args)
        with self._has_work:
            self._jobs.append(job)
            self._has_work.notify()
            needs_thread = len(self._jobs) > self._idle and self._threads < self._size
            self._threads += needs_thread
        if needs_thread:
            _start(partial(self._work, _IDLE_SECONDS), inline=partial(self._work, 0))
        return future

    def _work(self, idle_seconds: float) -> None:
        while True:
            with self._has_work:
                self._idle += 1
                self._has_work.wait_for(lambda: self._jobs, idle_seconds)
                self._idle -= 1
                if not self._jobs:
                    self._threads -= 1
                    return
                job = self._jobs.popleft()
            job()

    def _reset(self) -> None:
        self._has_work = threading.Condition()
        self._jobs: deque[Callable[[], None]] = deque()
        self._threads = self._idle = 0


def in_thread(function: Callable[..., T], *args: Any) -> Future[T]:
    """Run a function in a thread of its own, so that it holds up no other work if it hangs."""
    future, job = _job(function, *args)
    _start(job, inline=job)
    return future


def _job(function: Callable[..., T], *args: Any) -> tuple[Future[T], Callable[[], None]]:
    future: Future[T] = Future()

    def job() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    return future, partial(copy_context().run, job)


def _start(work: Callable[[], None], inline: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name="lusser", daemon=True).start()
    except RuntimeError:  # Python 3.12 and later start no thread while the interpreter exits.
        inline()


def _reset_after_fork() -> None:
    for pool in _pools:
        pool._reset()


_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
