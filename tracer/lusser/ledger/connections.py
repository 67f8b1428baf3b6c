"""What a connection to either database can do, and a bounded pool of connections."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

from lusser.errors import LusserError
from lusser.ledger.deadlines import Deadline, seconds_until
from lusser.ledger.workers import in_thread

Row = dict[str, Any]


class LedgerError(LusserError):
    """The ledger cannot be read or written."""


class QueryResult:
    """The answer to a statement. Reading it sends every statement that is still queued."""

    def __init__(self, send: Callable[[], None]) -> None:
        self._send = send
        self._answer: tuple[list[Row], int] | None = None

    @property
    def rows(self) -> list[Row]:
        return self._read()[0]

    @property
    def count(self) -> int:
        """The number of rows that the statement changed."""
        return self._read()[1]

    def set(self, rows: list[Row], count: int) -> None:
        self._answer = rows, count

    def _read(self) -> tuple[list[Row], int]:
        if self._answer is None:
            self._send()
        assert self._answer
        return self._answer


class Connection(ABC):
    """One thread uses it at a time. After any error it is closed, which rolls its work back."""

    @contextmanager
    def transaction(self, locks: Sequence[str], durable: bool, deadline: float) -> Iterator[None]:
        self._begin(locks, durable, deadline)
        try:
            yield
        except LusserError:
            self._rollback()
            raise
        self._commit()

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> QueryResult:
        """Run a statement, or queue it to share a round trip with the next ones."""

    @abstractmethod
    def tables(self) -> set[str]:
        """The names of the ledger's tables."""

    @abstractmethod
    def is_usable(self) -> bool:
        """Whether this idle connection can take a transaction. Never waits."""

    @abstractmethod
    def close(self) -> None: ...
    @abstractmethod
    def _begin(self, locks: Sequence[str], durable: bool, deadline: float) -> None: ...
    @abstractmethod
    def _commit(self) -> None: ...
    @abstractmethod
    def _rollback(self) -> None: ...


class Pool:
    """Lends at most `size` connections, to callers in the order that they asked.

    psycopg_pool would not serve SQLite, does not survive a fork, and reports a wrong password as
    a timeout.
    """

    def __init__(self, size: int) -> None:
        self._lock = threading.RLock()
        self._free = size
        self._idle: list[Connection] = []
        self._waiting: deque[Future[None]] = deque()

    def take(self, connect: Callable[[], Connection], deadline: Deadline) -> Connection:
        seconds_until(deadline.at())
        self.reserve(deadline)
        if connection := self._take_idle():
            return connection
        # Neither a name look-up nor a migration can be interrupted, so another thread does them.
        opening = in_thread(connect)
        try:
            return opening.result(seconds_until(deadline.at()))
        except BaseException:
            opening.add_done_callback(
                lambda opened: self.give_back(None if opened.exception() else opened.result())
            )
            raise

    def reserve(self, deadline: Deadline | None) -> None:
        """Wait for a place in the pool, which `give_back` frees."""
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._waiting.append(turn)
        try:
            if deadline and not any(wait([turn], seconds).done for seconds in deadline.waits()):
                raise TimeoutError
            turn.result()
        except BaseException:
            if not turn.cancel():  # The place arrived at the last moment.
                self.give_back(None)
            raise

    def give_back(self, connection: Connection | None) -> None:
        with self._lock:
            if connection:
                self._idle.append(connection)
            while self._waiting:
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1

    def close_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _take_idle(self) -> Connection | None:
        with self._lock:
            while self._idle:
                if (connection := self._idle.pop()).is_usable():
                    return connection
                connection.close()
        return None
