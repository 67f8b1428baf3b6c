"""How long a run waits for its ledger.

A busy ledger has not stalled, so these limits count from the last work that the ledger finished. A
wait also ends at the run's deadline, but always gets half a second.

- A call that needs the ledger is refused as `internal_error` within 10 s, and later calls of that
  run within 2 s.
- In a framework, the answer to a pause raises `LedgerError`, and its request stays open. So does a
  call that needs the ledger, if the run's id could not be looked up.
- Other calls of a run that has an id, or is in the ledger, wait once and then go on. Until the
  ledger is back, they do not know what the run spent elsewhere, or that it has ended.
- The caller of a tool that has just run gets the result within 10 s.
- A run with no id and no ledgered call never touches the ledger.

On an event loop, `finish`, `record` and `record_model` do not wait, but leaving the run does. So
`record` may repeat a step number that another process is using in the same run.
"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, TypeVar

from lusser.ledger import Database, LedgerError, Location, deadlines, open_ledger
from lusser.ledger.deadlines import Deadline
from lusser.runtime.drivers import Driver, done_by

T = TypeVar("T")
STALL_SECONDS = 2.0  # A ledger that finishes nothing for this long has stalled.
BRIEF_SECONDS = 0.5  # The wait of a caller that is out of time, or was cancelled.


def wait_after(error: BaseException | None) -> float:
    """The most seconds for which a caller that ends with this error waits for a write."""
    if isinstance(error, GeneratorExit):  # The garbage collector may be running, on any thread.
        return 0
    return BRIEF_SECONDS if isinstance(error, asyncio.CancelledError) else math.inf


class LedgerWaiter:
    """Limits a run's waits. After a ledger failure they are short, so that they do not add up."""

    def __init__(self, location: Location | Database) -> None:
        self.stalled_since: float | None = None
        self._location = location

    @cached_property
    def database(self) -> Database:
        return open_ledger(self._location)

    async def query(
        self, driver: Driver, time_left: float, function: Callable[..., T], *args: Any
    ) -> T:
        """Do work that the caller needs. Raises LedgerError if it cannot be done in time."""
        started, seconds = time.monotonic(), deadlines.WAIT_SECONDS
        if (since := self.stalled_since) is not None:
            seconds = max(since + seconds - started, min(seconds, STALL_SECONDS))
        try:
            deadline = Deadline(self.database.progress, seconds, max(time_left, BRIEF_SECONDS))
            return await driver.query(self.database, function, *args, by=deadline)
        except LedgerError:
            self.note_stall(started)
            raise

    async def wait_for(
        self, driver: Driver, write: Future[Any], *, most: float, through_stall: bool = False
    ) -> bool:
        """Wait for a background write, and say whether it succeeded.

        Without `through_stall`, the wait ends when the ledger stops finishing other work.
        """
        started = time.monotonic()
        seconds = deadlines.WAIT_SECONDS - STALL_SECONDS if through_stall else STALL_SECONDS
        deadline = Deadline(self.database.progress, seconds, most)
        if not (write.done() or await done_by(driver, write, deadline)):
            self.note_stall(started)
            return False
        return write.exception() is None

    def note_stall(self, since: float) -> None:
        self.stalled_since = self.stalled_since or since
