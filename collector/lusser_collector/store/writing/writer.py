"""The one writer. Requests that wait together commit together."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import duckdb

from lusser_collector.common.records import Receipt
from lusser_collector.errors import Unavailable
from lusser_collector.store.database import Database
from lusser_collector.store.querying.queries import Queries
from lusser_collector.store.rows import Rows
from lusser_collector.store.sql import first_line
from lusser_collector.store.writing.appending import append
from lusser_collector.store.writing.tables import Tables

BYTES_A_COMMIT = 32 * 2**20

log = logging.getLogger("lusser.collector")


class Writer:
    def __init__(self, database: Database, queries: Queries) -> None:
        self._database = database
        self._queries = queries
        self._changed = threading.Condition()
        self._holder: threading.Thread | None = None  # of the turn
        self._asking: Counter[bool] = Counter()  # for a turn, by whether it is to commit
        self._commit_is_next = False
        self._waiting: deque[tuple[Rows, Future[Receipt]]] = deque()
        self._tables: Tables | None = None

    def write(self, rows: Rows) -> Receipt:
        """Whoever gets the turn commits for all who wait, so no thread is needed for it."""
        receipt: Future[Receipt] = Future()
        self._waiting.append((rows, receipt))
        while not receipt.done():
            with self._turn(receipt) as ours:
                if ours:
                    self._commit(self._take())
        return receipt.result()

    @contextmanager
    def turn(self) -> Iterator[Tables]:
        """The tables, between commits. A thread that has the turn may ask for it again."""
        if self._holder is threading.current_thread() and self._tables:
            yield self._tables
            return
        with self._turn(), self._writing() as tables:
            yield tables

    def tables(self) -> Tables:
        """To read how far deriving has got, without waiting for a turn."""
        if tables := self._tables:
            return tables
        with self.turn() as tables:
            return tables

    def close(self) -> None:
        with self._turn(), self._queries.stopped():
            self._tables = None
            self._database.close()

    @contextmanager
    def _turn(self, receipt: Future[Receipt] | None = None) -> Iterator[bool]:
        """Not a plain lock: a caller whose spans another has committed must leave at once. And
        commits alternate with other work, or one query would queue behind hundreds of agents."""
        commits = receipt is not None

        def is_done() -> bool:
            return receipt is not None and receipt.done()

        def is_next() -> bool:
            return commits == self._commit_is_next or not self._asking[not commits]

        with self._changed:
            self._asking[commits] += 1
            try:
                self._changed.wait_for(lambda: is_done() or (not self._holder and is_next()))
                if ours := not is_done():
                    self._holder, self._commit_is_next = threading.current_thread(), not commits
            finally:
                self._asking[commits] -= 1
                if not self._holder and not self._asking[commits]:
                    self._changed.notify_all()
        try:
            yield ours
        finally:
            if ours:
                with self._changed:
                    self._holder = None
                    self._changed.notify_all()

    def _take(self) -> list[tuple[Rows, Future[Receipt]]]:
        taken, size = [], 0
        while self._waiting and size < BYTES_A_COMMIT:
            taken.append(self._waiting.popleft())
            size += taken[-1][0].bytes
        return taken

    def _commit(self, taken: list[tuple[Rows, Future[Receipt]]]) -> None:
        try:
            with self._writing() as tables:
                receipts = append(tables, [request for request, _ in taken])
        except BaseException as error:
            if len(taken) > 1 and isinstance(error, Exception):
                for request in taken:  # alone, so that one odd request cannot fail the others
                    self._commit([request])
                return
            for _, waiting in taken:
                waiting.set_exception(error)
        else:
            for (_, waiting), receipt in zip(taken, receipts, strict=True):
                waiting.set_result(receipt)

    @contextmanager
    def _writing(self) -> Iterator[Tables]:
        try:
            self._tables = self._tables or Tables(self._database.cursor(), self._database.schemas)
            yield self._tables
        except BaseException as error:
            self._recover(error)
            if not isinstance(error, duckdb.Error):
                raise
            said = first_line(error)
            log.error("A write failed: %s", said)
            raise Unavailable(
                f"The write failed: {said}. Check free space, and send again."
            ) from None

    def _recover(self, error: BaseException) -> None:
        if self._tables:
            with suppress(duckdb.Error):
                self._tables.cursor.close()  # which rolls back
        self._tables = None
        if isinstance(error, duckdb.Error):
            with self._queries.stopped(), suppress(duckdb.Error):  # they may hold the memory
                self._database.reset()
