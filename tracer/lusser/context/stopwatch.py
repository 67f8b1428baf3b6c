"""Measures a run's time, for `Budget.timeout`."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lusser.util import clock


class Stopwatch:
    """The time that a run has used, leaving out what it spent waiting for a person."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used = 0.0
        self._since = clock.monotonic()
        self._pauses = 0
        self._idle_since: float | None = None

    def used(self) -> float:
        with self._lock:
            return self._used + (0 if self._pauses else clock.monotonic() - self._since)

    def left(self, limit: float | None) -> float:
        return math.inf if limit is None else limit - self.used()

    def add(self, seconds: float) -> None:
        with self._lock:
            self._used += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock while an approver is being asked."""
        self._count_pauses(+1)
        try:
            yield
        finally:
            self._count_pauses(-1)

    def rest(self) -> None:
        """A call waits for a person, so the time from now until `wake` is not counted."""
        self._idle_since = self.used()

    def wake(self, busy_for: float = 0) -> None:
        if self._idle_since is not None:
            used = self.used()
            with self._lock:
                if self._idle_since is not None:
                    self._used -= max(used - self._idle_since - busy_for, 0)
                self._idle_since = None

    def _count_pauses(self, change: int) -> None:
        with self._lock:
            now = clock.monotonic()
            if not self._pauses:
                self._used += now - self._since
            self._since = now
            self._pauses += change
