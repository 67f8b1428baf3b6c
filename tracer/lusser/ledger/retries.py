"""Writes that the ledger did not take, tried again until it is back."""

import threading
import time
from collections.abc import Callable

from lusser.ledger.connections import LedgerError

Write = Callable[[], object]
INTERVAL_SECONDS = 0.5
GIVE_UP_SECONDS = 600
MOST_WRITES = 10_000


class Retries:
    """One thread makes one write at a time, so an outage costs no more threads than that."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._writes: dict[Write, float] = {}  # each with the time at which it is given up
        self._running = False

    def add(self, write: Write) -> None:
        with self._lock:
            if len(self._writes) < MOST_WRITES:
                self._writes.setdefault(write, time.monotonic() + GIVE_UP_SECONDS)
            if not self._running:
                threading.Thread(target=self._keep_trying, name="lusser", daemon=True).start()
                self._running = True

    def take_all(self) -> list[Write]:
        with self._lock:
            writes, self._writes = self._writes, {}
        return list(writes)

    def _keep_trying(self) -> None:
        while True:
            time.sleep(INTERVAL_SECONDS)
            while self._try_next():
                pass
            with self._lock:
                if not self._writes:
                    self._running = False
                    return

    def _try_next(self) -> bool:
        with self._lock:
            now = time.monotonic()
            while (write := next(iter(self._writes), None)) and self._writes[write] < now:
                del self._writes[write]
            if write is None:
                return False
            # It moves to the back, so that a write that always fails blocks no other.
            self._writes[write] = self._writes.pop(write)
        try:
            write()
        except LedgerError:
            return False
        except Exception:  # Only a LedgerError is worth a retry.
            pass
        with self._lock:
            self._writes.pop(write, None)
        return True
