"""The one writer. Requests that wait together commit together."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import duckdb

from lusser_collector.decode import Batch
from lusser_collector.errors import Unavailable
from lusser_collector.records import Receipt
from lusser_collector.store.ahead import Ahead, Request
from lusser_collector.store.appending import append
from lusser_collector.store.database import Database
from lusser_collector.store.deriving import catch_up
from lusser_collector.store.queries import Queries
from lusser_collector.store.tables import Tables

MAX_SPANS_A_COMMIT = 20_000

log = logging.getLogger("lusser.collector")


class Writer:
    def __init__(self, database: Database, queries: Queries) -> None:
        self._database = database
        self._queries = queries
        self._changed = threading.Condition()
        self._busy = False
        self._asking: Counter[bool] = Counter()  # for a turn, by whether it is to commit
        self._commit_is_next = False
        self._waiting: deque[tuple[Request, Future[Receipt]]] = deque()
        self._tables: Tables | None = None

    def write(self, batch: Batch, ahead: Ahead | None = None) -> Receipt:
        """Whoever gets the turn commits for all who wait, so no thread is needed for it."""
        receipt: Future[Receipt] = Future()
        self._waiting.append(((batch, ahead), receipt))
        while not receipt.done():
            with self._turn(receipt) as ours:
                if ours:
                    self._commit(self._take())
        return receipt.result()

    def catch_up(self) -> None:
        """Derive what is stored. If that cannot be written, as on a full disk, reading goes on."""
        tables = self._tables
        if tables is None or not tables.backlog.is_empty:
            with suppress(Unavailable), self.exclusively():
                pass

    @contextmanager
    def exclusively(self) -> Iterator[Tables]:
        """The tables, up to date and between commits, for work such as a rebuild."""
        with self._turn(), self._writing() as tables:
            catch_up(tables)
            yield tables

    def close(self) -> None:
        if self._tables:
            self.catch_up()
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
                self._changed.wait_for(lambda: is_done() or (not self._busy and is_next()))
                if ours := not is_done():
                    self._busy, self._commit_is_next = True, not commits
            finally:
                self._asking[commits] -= 1
                if not self._busy and not self._asking[commits]:
                    self._changed.notify_all()
        try:
            yield ours
        finally:
            if ours:
                with self._changed:
                    self._busy = False
                    self._changed.notify_all()

    def _take(self) -> list[tuple[Request, Future[Receipt]]]:
        taken, size = [], 0
        while self._waiting and size < MAX_SPANS_A_COMMIT:
            taken.append(self._waiting.popleft())
            batch, ahead = taken[-1][0]
            size += len(batch.spans) + (len(ahead.spans) if ahead else 0)
        return taken

    def _commit(self, taken: list[tuple[Request, Future[Receipt]]]) -> None:
        try:
            with self._writing() as tables:
                if tables.backlog.is_full:
                    catch_up(tables)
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
            said = str(error).partition("\n")[0]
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
