"""How long the running code may wait for the ledger. The limit is enforced in this process."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
WAIT_SECONDS = 9.0  # The manual promises an answer within 10 s.

_deadline: ContextVar[float] = ContextVar("lusser_ledger_deadline", default=math.inf)


def current(seconds: float = math.inf) -> float:
    """The `time.monotonic` at which a wait that starts now, for at most `seconds`, must end."""
    return min(_deadline.get(), time.monotonic() + min(seconds, WAIT_SECONDS))


def run_by(deadline: float, function: Callable[..., T], *args: Any) -> T:
    """Call a function whose transactions all share one deadline."""
    token = _deadline.set(deadline)
    try:
        return function(*args)
    finally:
        _deadline.reset(token)


def seconds_until(deadline: float) -> float:
    """Raises TimeoutError once the deadline has passed."""
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
