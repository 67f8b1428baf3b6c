"""A home's history: the one process that may write it holds a `Store`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import pyarrow as pa

from lusser.home import make_home
from lusser.telemetry.spool import Spool
from lusser_collector.archive.folder import archive_of
from lusser_collector.decode import Batch, decode, redact_verdict
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.records import OWNER, Receipt, Sender, Verdict
from lusser_collector.store.database import Database
from lusser_collector.store.deriving import catch_up, rebuild_parts
from lusser_collector.store.lock import HomeLock
from lusser_collector.store.queries import MAX_ROWS, Params, Queries
from lusser_collector.store.rows import DERIVED
from lusser_collector.store.tables import Tables
from lusser_collector.store.workers import Workers
from lusser_collector.store.workshop import Workshop
from lusser_collector.store.writer import Writer


class Store:
    """Safe to use from many threads. When a write returns, it is durable and queryable."""

    def __init__(
        self, home: Path, holder: str, archive: Path | None = None, workers: int = 0
    ) -> None:
        """`holder` says who this is, for anyone else who wants the home meanwhile."""
        self.home = make_home(home)
        self._lock = HomeLock(self.home, holder)
        try:
            self.archive = archive_of(self.home, archive)
            self._database = Database(self.home, self.archive.folder)
        except BaseException:
            self._lock.release()
            raise
        self._queries = Queries(self._database)
        self._writer = Writer(self._database, self._queries)
        self.workers = Workers(workers, self.home, lambda: self._database.schemas)
        self._spool = Spool(self.home)
        self.workshop = Workshop(self.archive, self._database, self._queries, self._writer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self.workers.close()
            self._writer.close()
        finally:
            self._lock.release()

    def ingest(self, payloads: Sequence[bytes], *, sender: Sender = OWNER) -> Receipt:
        """Each payload is an OTLP trace request in protobuf."""
        if prepared := self.workers.prepare(payloads, sender):
            return self._writer.write(*prepared)
        return self._writer.write(decode(payloads, sender, self.home))

    def judge(self, verdicts: Sequence[Verdict]) -> None:
        self._writer.write(Batch(verdicts=[redact_verdict(verdict) for verdict in verdicts]))

    def query(self, sql: str, params: Params = None, *, max_rows: int = MAX_ROWS) -> pa.Table:
        def ask() -> pa.Table:
            self._writer.catch_up()
            self.workshop.archived.refresh()
            return self._queries.run(sql, params, max_rows)

        return self._undisturbed(ask)

    def peek(self, sql: str, params: Params = None) -> pa.Table:
        """For the record in `store.spans` and `store.verdicts`: it derives nothing first."""
        return self._undisturbed(lambda: self._queries.run(sql, params, MAX_ROWS))

    def _undisturbed(self, ask: Callable[[], pa.Table]) -> pa.Table:
        """Asks again if upkeep replaced the file, or took a part of the archive, meanwhile."""
        while True:
            generation = self._database.generation
            try:
                answer = ask()
            except (BadInput, Unavailable):
                archived = self.workshop.archived
                with archived.lock:  # which a replacement holds until it is done
                    if generation == self._database.generation and archived.is_current():
                        raise
                    archived.refresh()
            else:
                if generation == self._database.generation:
                    return answer

    def drain_spool(self, count: Callable[[Receipt], None] = lambda receipt: None) -> None:
        self._spool.drain(lambda payloads: self._consume(payloads, count))

    def _consume(self, payloads: list[bytes], count: Callable[[Receipt], None]) -> None:
        try:
            receipt = self.ingest(payloads)
        except BadInput:
            if len(payloads) == 1:
                self._spool.note_drop("not an OTLP request", 0, len(payloads[0]))
                return
            for payload in payloads:
                self._consume([payload], count)
        else:
            count(receipt)
            if receipt.rejected:
                self._spool.note_drop(receipt.reasons[0], receipt.rejected, 0)

    def rebuild(self) -> None:
        """Derive every run again, a part at a time, so that ingest goes on between the parts."""
        with self._writer.exclusively() as tables:
            parts = rebuild_parts(tables)
            started = tables.batch
        for keys in parts:
            with self._writer.exclusively() as tables:
                catch_up(tables, also=keys)
        with self._writer.exclusively() as tables:
            _delete_stale(tables, started)


def _delete_stale(tables: Tables, started: int) -> None:
    for table in DERIVED:
        tables.cursor.execute(f"delete from store.{table} where batch <= {started}")
