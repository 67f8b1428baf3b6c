"""Says what went wrong beside the agent's work, which must go on."""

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
    """One redacted line. Never `exc_info`, which would print the exception as it is."""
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
            # Sync code inside an event loop: the callback belongs on that loop, which cannot wait.
            task = asyncio.create_task(notify(AWAITING, lambda _: answer, news))
            _in_background.add(task)
            task.add_done_callback(_in_background.discard)
        else:
            await driver.resolve(answer)
    except Exception as error:
        log_failure("A callback failed", error)
