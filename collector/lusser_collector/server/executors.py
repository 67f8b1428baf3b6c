"""Blocking work, off the event loop and bounded."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lusser_collector.errors import Unavailable
from lusser_collector.server.limits import Overloaded

_T = TypeVar("_T")


class BoundedExecutor:
    """Threads for one kind of blocking work, so that it cannot hold up another kind."""

    def __init__(self, name: str, *, threads: int, queue: int) -> None:
        self._pool = ThreadPoolExecutor(threads, f"lusser-{name}")
        self._room = threads + queue
        self._waiting: set[asyncio.Future[Any]] = set()

    async def run(self, work: Callable[..., _T], *arguments: Any) -> _T:
        if len(self._waiting) >= self._room:
            raise Overloaded
        result = asyncio.wrap_future(self._pool.submit(work, *arguments))
        self._waiting.add(result)
        try:
            await asyncio.wait([result])
        finally:
            self._waiting.discard(result)
        if result.cancelled():
            raise Unavailable("The collector is stopping. Try again.")
        return result.result()

    def is_busy(self) -> bool:
        return bool(self._waiting)

    def abandon(self) -> None:
        """Fail every waiting request now. Work that has started continues in its thread."""
        for result in self._waiting:
            result.cancel()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)  # closing the store ends running work
