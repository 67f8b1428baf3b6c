"""Says what went wrong beside the agent's work, which must go on."""

import logging
from collections.abc import Callable
from typing import Any

from lusser import redaction
from lusser.drivers import Driver

_log = logging.getLogger("lusser")


def report(what: str, error: BaseException) -> None:
    """One redacted line. Never `exc_info`, which would print the exception as it is."""
    try:
        cause = redaction.current().preview(f"{type(error).__name__}: {error}", 500)
    except Exception:
        cause = type(error).__name__
    _log.warning("%s (%s).", what, cause)


async def notify(driver: Driver, callback: Callable[[Any], Any] | None, news: Any) -> None:
    """Call one of the application's callbacks, sync or async."""
    if callback is not None:
        try:
            await driver.resolve(callback(news))
        except Exception as error:
            report(f"The callback {getattr(callback, '__name__', '')} failed", error)
