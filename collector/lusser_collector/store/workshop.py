"""What upkeep may do with a store, one job at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from lusser_collector.archive.folder import Archive
from lusser_collector.errors import Unavailable
from lusser_collector.store.archived import Archived
from lusser_collector.store.copying import copying
from lusser_collector.store.database import Cursor, Database
from lusser_collector.store.queries import Queries
from lusser_collector.store.writer import Writer

_ROUNDS = 8
_FEW_SPANS = 20_000  # few enough to copy while ingest waits


class Workshop:
    def __init__(
        self, archive: Archive, database: Database, queries: Queries, writer: Writer
    ) -> None:
        self.home = database.path.parent
        self.archive = archive
        self.archived = Archived(archive, database, writer)
        self.database = database
        self.catch_up = writer.catch_up
        self.exclusively = writer.exclusively
        self.lock = threading.RLock()
        self.faults: dict[str, str] = {}  # why the last try of each background job failed
        self._queries = queries
        self._cursors: set[Cursor] = set()
        self._stopping = False

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        """With none of a query's limits. It may write only inside `exclusively`."""
        if self._stopping:
            raise Unavailable("The collector is stopping. Try again once it is back.")
        with self.lock, self.database.cursor() as cursor:
            self._cursors.add(cursor)
            try:
                yield cursor
            except duckdb.Error as error:
                said = str(error).partition("\n")[0]
                raise Unavailable(
                    f"Upkeep stopped: {said}. Check the free space and LUSSER_MEMORY_MIB, "
                    "and run it again."
                ) from None
            finally:
                self._cursors.discard(cursor)

    def stop(self) -> None:
        """Cuts the current job short. Each is safe to stop at any point."""
        self._stopping = True
        for cursor in list(self._cursors):
            with suppress(duckdb.Error):
                cursor.interrupt()

    def rewrite(self) -> None:
        """Swap the file for a copy without what was deleted. Ingest waits only for the end."""
        with self.cursor() as cursor, copying(cursor, self.database.scratch) as copy:
            for _ in range(_ROUNDS):
                if copy.advance() <= _FEW_SPANS:
                    break
                cursor.execute("checkpoint fresh")
            with self.exclusively(), suppress(duckdb.TransactionException):
                cursor.execute("checkpoint")  # which closing would add to the longest wait
            with self.archived.lock, self.exclusively() as tables:
                copy.finish()
                with self._queries.stopped():
                    self.database.replace_with(copy.path)
                    tables.cursor = self.database.cursor()
