"""Transactions on a ledger, each within a deadline, whichever database holds it."""

import atexit
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager
from typing import Any, TypeVar

from lusser import redaction
from lusser.errors import LusserError
from lusser.ledger import deadlines, migrations
from lusser.ledger.connections import Connection, LedgerError, Pool, QueryResult, Row
from lusser.ledger.deadlines import Deadline, Progress
from lusser.ledger.retries import Retries
from lusser.ledger.workers import ThreadPool

T = TypeVar("T")
FILE_NAME = "ledger.sqlite"
EXIT_SECONDS = 2.0  # how long an exiting process waits for its unfinished writes


class Database(ABC):
    """Safe to share between threads. It connects on first use."""

    now: str
    """SQL for the database's own clock, which all machines share."""

    def __init__(self, name: str, connections: int) -> None:
        self.name = name
        self.workers = ThreadPool(connections)
        """The threads that wait for this ledger on behalf of event loops."""
        self.progress = Progress()
        self._connections = connections
        self._reset()
        _databases.add(self)

    @contextmanager
    def transaction(self, *locks: str | None, durable: bool = True) -> Iterator[None]:
        """Transactions that name the same lock take turns. One that only reads names none.

        A commit that is not `durable` survives the death of a process, but not a power cut.
        After a LedgerError, the transaction may or may not have been committed.
        """
        names = sorted(_storable(lock) for lock in locks if lock)
        deadline = deadlines.current(self.progress)
        with self._borrow(deadline) as connection:
            try:
                with connection.transaction(names, durable, deadline.at()):
                    yield
            except (OSError, self._driver_error()):
                if names:
                    self.progress.note_failed_write()
                raise
            self.progress.note_success(wrote=bool(names))

    def execute(self, sql: str, *parameters: Any) -> QueryResult:
        """A result that is read only after the transaction costs no round trip of its own."""
        connection: Connection = self._thread.connection
        return connection.execute(sql, [*map(_storable, parameters)])

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self.execute(sql, *parameters).rows

    def insert(self, table: str, row: Mapping[str, Any]) -> None:
        places = ", ".join("?" * len(row))
        self.execute(f"insert into {table} ({', '.join(row)}) values ({places})", *row.values())

    def write_behind(self, write: Callable[[], T]) -> futures.Future[T]:
        """Queue a write, and give its first attempt. It is repeated if the ledger fails it."""
        # It gives up early, so that a call that waits for it has time left for its own query.
        deadline = Deadline(self.progress, deadlines.WAIT_SECONDS * 3 / 4)

        def attempt() -> T:
            try:
                return deadlines.run_by(deadline, write)
            except LedgerError:
                self._retries.add(write)
                raise

        self._writing.add(future := self.workers.submit(attempt))
        future.add_done_callback(self._writing.discard)
        return future

    def error(self, cause: BaseException) -> LedgerError:
        text = " ".join(str(cause).split())
        text = "it did not answer in time" if isinstance(cause, TimeoutError) else text
        return LedgerError(
            f"The ledger at {self.name} cannot be used ({redaction.current().text(text)}). "
            "Check that place, or LUSSER_LEDGER."
        )

    def close(self) -> None:
        """Close the idle connections, and give up the writes that wait for another attempt."""
        self._retries.take_all()
        self._pool.close_idle()

    def __del__(self) -> None:
        self._pool.close_idle()

    @abstractmethod
    def exists(self) -> bool:
        """Whether anything was ever written. Asking creates nothing."""

    @abstractmethod
    def _connect(self) -> Connection: ...
    @abstractmethod
    def _driver_error(self) -> type[Exception]: ...

    @contextmanager
    def _borrow(self, deadline: Deadline) -> Iterator[Connection]:
        with self._as_ledger_error():
            pool, connection = self._pool, self._pool.take(self._open, deadline)
            self._thread.connection, reusable = connection, False
            try:
                yield connection
                reusable = True
            except LusserError:  # The caller's own refusal, which was rolled back.
                reusable = True
                raise
            finally:
                self._thread.connection = None
                if not reusable:
                    connection.close()
                    pool.close_idle()  # What broke one connection has likely broken the others.
                pool.give_back(connection if reusable else None)

    @contextmanager
    def _as_ledger_error(self) -> Iterator[None]:
        try:
            yield
        except LusserError:
            raise
        except (OSError, self._driver_error()) as error:
            raise self.error(error) from None

    def _open(self) -> Connection:
        connection = self._connect()
        try:
            migrations.migrate(connection, self.name)
        except BaseException:
            connection.close()
            raise
        return connection

    def _reset(self) -> None:
        self._pool = Pool(self._connections)
        self._thread = threading.local()
        self._retries = Retries()
        self._writing: set[futures.Future[Any]] = set()

    def _before_fork(self) -> None:  # noqa: B027
        """Release whatever a forked child must not inherit."""

    def _after_fork_in_parent(self) -> None:  # noqa: B027
        """Undo `_before_fork`."""


def _storable(value: Any) -> Any:
    """Neither database takes a lone surrogate, and PostgreSQL takes no NUL."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode().replace("\0", "\\u0000")
    return int(value) if isinstance(value, bool) else value


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.Lock()
_prepared: list[Database] = []
_inherited: list[Pool] = []  # Closing a connection in the child would close it for the parent.


@atexit.register
def _finish_writes() -> None:
    deadline = Deadline(most=EXIT_SECONDS)
    writing: list[futures.Future[Any]] = []
    for database in list(_databases):
        writing += database._writing.copy()
        for write in database._retries.take_all():
            writing.append(database.workers.submit(deadlines.run_by, deadline, write))
    futures.wait(writing, deadline.at() - time.monotonic())


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        database._before_fork()
        _prepared.append(database)


def _after_fork(in_child: bool) -> None:
    while _prepared:
        database = _prepared.pop()
        if in_child:
            _inherited.append(database._pool)
            database._reset()
        else:
            database._after_fork_in_parent()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
