"""What pruning, archiving and backing up may do with a store, one job at a time."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from lusser_collector.errors import Unavailable
from lusser_collector.store.archive.archived import Archived
from lusser_collector.store.archive.parts import Archive
from lusser_collector.store.database import Database
from lusser_collector.store.deriving.deriver import Deriver
from lusser_collector.store.maintenance.copying import copying
from lusser_collector.store.maintenance.limits import DAY
from lusser_collector.store.querying.queries import Queries
from lusser_collector.store.sql import Cursor, first_line
from lusser_collector.store.writing.writer import Writer

_ROUNDS = 8
_DELETED_SHARE = 0.1  # deleted spans for each stored span, above which compaction is due
_FEW_SPANS = 20_000  # few enough to copy while ingest waits


class Maintenance:
    def __init__(
        self,
        archive: Archive,
        database: Database,
        queries: Queries,
        writer: Writer,
        deriver: Deriver,
    ) -> None:
        self.home = database.path.parent
        self.archive = archive
        self.archived = Archived(archive, database, writer)
        self.database = database
        self.deriver = deriver
        self.exclusively = deriver.exclusively
        self.lock = threading.RLock()
        self.faults: dict[str, str] = {}  # why the last try of each background job failed
        self._marker = self.home / "rewrite.due"  # exists while the database holds deleted rows
        self._queries = queries
        self._cursors: set[Cursor] = set()
        self._stopping = False

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        """A cursor without the limits on callers' queries. Write only inside `exclusively`."""
        if self._stopping:
            raise Unavailable("The collector is stopping. Try again once it is back.")
        with self.lock, self.database.view_cursor() as cursor:
            self._cursors.add(cursor)
            try:
                yield cursor
            except duckdb.Error as error:
                raise Unavailable(
                    f"Maintenance stopped: {first_line(error)}. Check the free space and "
                    "LUSSER_MEMORY_MIB, and run it again."
                ) from None
            finally:
                self._cursors.discard(cursor)

    def stop(self) -> None:
        """Interrupts the current job. Every job is safe to stop at any point."""
        self._stopping = True
        for cursor in list(self._cursors):
            with suppress(duckdb.Error):
                cursor.interrupt()

    def mark_for_compaction(self) -> None:
        """Call this before a deletion. The marker file keeps the time of the first call."""
        with suppress(FileExistsError):
            self._marker.touch(0o600, exist_ok=False)

    def compact(self) -> None:
        if self._marker.exists():
            self.rewrite()
            self._marker.unlink()

    def compact_if_due(self) -> None:
        """Compaction reads the whole file, so after a small deletion it waits for a day."""
        if not self._marker.exists():
            return
        with self.cursor() as cursor:
            [(written, left)] = cursor.execute("""
                select estimated_size, (select count(*) from store.spans) from duckdb_tables()
                where schema_name = 'store' and table_name = 'spans'
            """).fetchall()
        is_old = time.time() - self._marker.stat().st_mtime > DAY
        if is_old or written - left > _DELETED_SHARE * left:
            self.compact()

    def rewrite(self) -> None:
        """Swap the file for a copy without what was deleted. Ingest waits only for the end."""
        with self.scratch() as folder, self.cursor() as cursor:
            draft = folder / "copy.duckdb"
            with copying(cursor, draft) as copy:
                for _ in range(_ROUNDS):
                    if copy.advance() <= _FEW_SPANS:
                        break
                with self.exclusively(), suppress(duckdb.TransactionException):
                    cursor.execute("checkpoint")  # now, to shorten the pause for the swap below
                with self.archived.lock, self.exclusively() as tables:
                    copy.finish()
                    with self._queries.stopped():
                        self.database.replace_with(draft)
                        tables.cursor = self.database.cursor()
                    tables.forget()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder in the home, deleted with its contents afterwards."""
        folder = self.database.scratch
        with self.lock:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(mode=0o700)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
