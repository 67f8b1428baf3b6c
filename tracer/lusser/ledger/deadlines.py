"""How long the running code may wait for the ledger. The limit is enforced in this process."""

import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
WAIT_SECONDS = 9.0  # The manual promises an answer within 10 s.
_LOOK_SECONDS = 0.5  # how often a waiter looks at its deadline, which may have moved


class Progress:
    """When a ledger last finished a transaction. It tells a busy ledger from a stalled one."""

    def __init__(self) -> None:
        self.at = self._written_at = 0.0  # as `time.monotonic`
        self._takes_writes = True

    def note_success(self, *, wrote: bool) -> None:
        if wrote:
            self._takes_writes, self._written_at = True, time.monotonic()
        if self._takes_writes:
            self.at = time.monotonic()

    def note_failed_write(self) -> None:
        """A locked ledger still answers reads, so they do not count until a write succeeds."""
        self._takes_writes, self.at = False, self._written_at


class Deadline:
    """Ends when the ledger has made no progress for `seconds`, or after `most` seconds in all."""

    def __init__(
        self, progress: Progress | None = None, seconds: float = math.inf, most: float = math.inf
    ) -> None:
        self._progress = progress or Progress()
        self._seconds = min(seconds, WAIT_SECONDS)
        self._started = time.monotonic()
        self._latest = self._started + most

    def at(self) -> float:
        """The `time.monotonic` at which it ends, unless the ledger makes more progress."""
        end = min(max(self._started, self._progress.at) + self._seconds, self._latest)
        if end <= time.monotonic():
            self._latest = end  # Work that its caller gave up must not start when a stall ends.
        return end

    def waits(self) -> Iterator[float]:
        """The lengths of short waits, one after another until the deadline."""
        while (left := self.at() - time.monotonic()) > 0:
            yield min(left, _LOOK_SECONDS)


_deadline: ContextVar[Deadline | None] = ContextVar("lusser_ledger_deadline", default=None)


def current(progress: Progress | None = None) -> Deadline:
    """The deadline that `run_by` set, or else one that starts now."""
    return _deadline.get() or Deadline(progress)


def run_by(deadline: Deadline, function: Callable[..., T], *args: Any) -> T:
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
