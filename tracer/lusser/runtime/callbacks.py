"""Calls the application's callbacks, and logs failures that must not stop the agent."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any

from lusser import redaction
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, on_event_loop

_log = logging.getLogger("lusser")
_in_background: set[asyncio.Task[None]] = set()


def log_failure(what: str, error: BaseException) -> None:
    """Log one redacted line. `exc_info` is not used, because it would print secrets."""
    try:
        cause = redaction.current().preview(f"{type(error).__name__}: {error}", 500)
    except Exception:
        cause = type(error).__name__
    _log.warning("%s (%s).", what, cause)


async def notify(driver: Driver, callback: Callable[[Any], Any] | None, news: Any) -> None:
    """Call one of the application's callbacks, sync or async."""
    if callback is None:
        return
    try:
        answer = callback(news)
        if inspect.isawaitable(answer) and driver is BLOCKING and on_event_loop():
            # Sync code on an event loop cannot wait for an async callback, so it becomes a task.
            task = asyncio.create_task(notify(AWAITING, lambda _: answer, news))
            _in_background.add(task)
            task.add_done_callback(_in_background.discard)
        else:
            await driver.resolve(answer)
    except Exception as error:
        log_failure("A callback failed", error)
