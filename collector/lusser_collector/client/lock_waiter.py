"""Waiting for a home's lock, and letting other waiting processes take it."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

from lusser_collector.errors import BadInput, HomeBusy

_LOCK_TIMEOUT = 30.0
_POLL = 0.05
_MARKER = "wanted"  # a file in the home, touched by whoever is waiting for its lock


class LockWaiter:
    """A bounded wait for a home's lock."""

    def __init__(self, home: Path) -> None:
        self._marker = home / _MARKER
        self._seconds = _lock_timeout()
        self._deadline = time.monotonic() + self._seconds

    def wait(self, busy: HomeBusy) -> None:
        """Pause before another try, or give up."""
        if time.monotonic() >= self._deadline:
            raise HomeBusy(f"{busy} (Waited {self._seconds:g} s: LUSSER_LOCK_TIMEOUT.)") from None
        with suppress(OSError):
            self._marker.touch()
        time.sleep(_POLL)

    def yield_to_waiter(self) -> None:
        """Let a waiting process go first.

        Otherwise overlapping threads could hold the lock for ever.
        """
        with suppress(OSError):
            for _ in range(20):
                if not 0 <= time.time() - self._marker.stat().st_mtime < 4 * _POLL:
                    return
                time.sleep(_POLL)


def _lock_timeout() -> float:
    setting = os.environ.get("LUSSER_LOCK_TIMEOUT") or _LOCK_TIMEOUT
    with suppress(ValueError):
        if 0 <= float(setting) < math.inf:
            return float(setting)
    raise BadInput(f"LUSSER_LOCK_TIMEOUT is {setting!r}. Set it to a number of seconds.")
