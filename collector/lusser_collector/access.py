"""The way to a home's history: through its collector, or else by opening the file.

DuckDB lets one process have the file, so every other reader and writer asks that process.
"""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from lusser.home import find_home, make_home
from lusser_collector.address import read_address
from lusser_collector.client import Client
from lusser_collector.errors import BadInput, HomeBusy, Unavailable
from lusser_collector.protocol import Params, is_loopback
from lusser_collector.records import Json, Receipt, Verdict

if TYPE_CHECKING:
    import pyarrow as pa

    from lusser_collector.store import Store

_LOCK_TIMEOUT = 30.0
_POLL = 0.05
_TURN_SECONDS = 10.0
_KNOCK = "wanted"  # a file in the home, touched by whoever is waiting for its lock


class Connection(Protocol):
    @property
    def collector_url(self) -> str | None:
        """None when this process is working on the file itself."""

    def query(self, sql: str, params: Params = None, *, max_rows: int = ...) -> pa.Table: ...

    def ingest(self, payloads: Sequence[bytes]) -> Receipt: ...

    def judge(self, verdicts: Sequence[Verdict]) -> None: ...

    def rebuild(self) -> None: ...

    def status(self) -> Json: ...

    def upkeep(self, task: str, **arguments: object) -> Json:
        """One of upkeep/tasks.py, for the owner."""


@contextmanager
def connect(
    home: str | os.PathLike[str] | None = None, *, url: str | None = None, token: str | None = None
) -> Iterator[Connection]:
    """Reach the collector at `url`, or the history in `home`; with neither, as the settings say.

    Leave the block promptly: with no collector running, it holds the home's lock.
    """
    if url or (home is None and os.environ.get("LUSSER_URL")):
        yield _by_url(find_home(home), url or os.environ["LUSSER_URL"], token)
        return
    path = make_home(home)
    patience = Patience(path)
    patience.give_way()
    with ExitStack() as stack:
        while not (client := Client.of_home(path)):
            try:
                store = stack.enter_context(_borrow(path))
            except HomeBusy as busy:
                patience.wait(busy)
            else:
                with suppress(Unavailable):  # the store logs it; a full disk does not stop reading
                    store.drain_spool()
                yield Direct(store)
                return
        yield Client(client.collector_url, token) if token else client


class Turns(ExitStack):
    """A connection that is let go now and then, so that a long job does not lock others out."""

    _connection: Connection | None = None
    _until = 0.0

    def take(self) -> Connection:
        if self._connection is None or time.monotonic() > self._until:
            self.close()
            self._connection = self.enter_context(connect())
            self._until = time.monotonic() + _TURN_SECONDS
        return self._connection


def _by_url(home: Path, url: str, token: str | None) -> Client:
    token = token or os.environ.get("LUSSER_TOKEN")
    client = Client(url, token)
    if not token and (address := read_address(home)):
        # The owner stays the owner when they name their own collector by its URL.
        asked = urlsplit(client.collector_url)
        if is_loopback(asked.hostname or "") and asked.port == urlsplit(address.url).port:
            return Client.of_home(home) or client
    return client


class Patience:
    """A bounded wait for a home's lock."""

    def __init__(self, home: Path) -> None:
        self._knock = home / _KNOCK
        self._seconds = _lock_timeout()
        self._deadline = time.monotonic() + self._seconds

    def wait(self, busy: HomeBusy) -> None:
        """Pause before another try, or give up."""
        if time.monotonic() >= self._deadline:
            raise HomeBusy(f"{busy} (Waited {self._seconds:g} s: LUSSER_LOCK_TIMEOUT.)") from None
        with suppress(OSError):
            self._knock.touch()
        time.sleep(_POLL)

    def give_way(self) -> None:
        """Let a waiting process go first. Threads that overlap would never let go of the lock."""
        with suppress(OSError):
            for _ in range(20):
                if not 0 <= time.time() - self._knock.stat().st_mtime < 4 * _POLL:
                    return
                time.sleep(_POLL)


def _lock_timeout() -> float:
    setting = os.environ.get("LUSSER_LOCK_TIMEOUT") or _LOCK_TIMEOUT
    with suppress(ValueError):
        if 0 <= float(setting) < math.inf:
            return float(setting)
    raise BadInput(f"LUSSER_LOCK_TIMEOUT is {setting!r}. Set it to a number of seconds.")


@dataclass
class Direct:
    store: Store
    collector_url = None

    def query(self, sql: str, params: Params = None, **limits: int) -> pa.Table:
        return self.store.query(sql, params, **limits)

    def ingest(self, payloads: Sequence[bytes]) -> Receipt:
        return self.store.ingest(payloads)

    def judge(self, verdicts: Sequence[Verdict]) -> None:
        self.store.judge(verdicts)

    def rebuild(self) -> None:
        self.store.rebuild()

    def status(self) -> Json:
        from lusser_collector.upkeep.status import describe

        return describe(self.store)

    def upkeep(self, task: str, **arguments: object) -> Json:
        from lusser_collector.upkeep.tasks import perform

        return perform(self.store, task, arguments)


@dataclass
class _Loan:
    store: Store
    borrowers: int = 0


_loans: dict[tuple[int, Path], _Loan] = {}
_loans_lock = threading.Lock()


@contextmanager
def _borrow(home: Path) -> Iterator[Store]:
    """The threads of a process share one open store, and the last to leave closes it."""
    from lusser_collector.store import Store

    key = os.getpid(), home.resolve()  # a forked child must not use its parent's
    with _loans_lock:
        if key not in _loans:
            _loans[key] = _Loan(Store(home, _this_program()))
        loan = _loans[key]
        loan.borrowers += 1
    try:
        yield loan.store
    finally:
        with _loans_lock:
            loan.borrowers -= 1
            if not loan.borrowers:
                del _loans[key]
                loan.store.close()


def _this_program() -> str:
    """Enough to recognise it by. Other arguments may be private."""
    program = Path(sys.argv[0] if sys.argv else "")
    if program.stem == "lusser" or program.parent.name == "lusser_cli":
        return " ".join(["lusser", *sys.argv[1:2]])
    return program.name if program.suffix else "a Python program"
