"""Keeps the views, and the runs that are stored here, in step with the archive."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import duckdb

from lusser_collector.archive.copies import SUPERSEDED, standing_sql
from lusser_collector.archive.folder import TABLES, Archive
from lusser_collector.decode import Batch
from lusser_collector.errors import Unavailable
from lusser_collector.records import Verdict
from lusser_collector.store.database import STORED, Cursor, Database, define_views
from lusser_collector.store.rows import SPAN_COLUMNS, spans_from
from lusser_collector.store.writer import MAX_SPANS_A_COMMIT, Writer

log = logging.getLogger("lusser.collector")

# A run or trace that is stored here hides its archived copy.
_UNHIDDEN = {
    "spans": "anti join store.spans using (trace_id)",
    "runs": "anti join store.runs using (run_id) anti join store.runs as own using (trace_id)",
    **dict.fromkeys(
        ("steps", "model_calls", "verdicts"),
        """anti join store.runs using (run_id) anti join (
            select run_id from archive.standing_runs semi join store.runs using (trace_id)
        ) using (run_id)""",
    ),
}
_ARRIVED = """
    with keys as (
        select trace_id as key from store.spans where batch > {after}
        union select run_id from store.spans where batch > {after}
        union select subject from store.verdicts where batch > {after}
    )
    select trace_id as key from archive.archived_traces where trace_id in (from keys)
    union select unnest([run_id] || trace_ids) from archive.archived_runs
    where run_id in (from keys) or trace_id in (from keys)
"""


class Archived:
    def __init__(self, archive: Archive, database: Database, writer: Writer) -> None:
        self._archive = archive
        self._database = database
        self._writer = writer
        self.lock = threading.RLock()  # taken before the writer's turn, never during it
        self._shown: tuple[int, list[str]] | None = None
        self._checked_through = 0  # a batch

    def refresh(self) -> None:
        """Show the parts that the archive has now, and complete each run that has had news."""
        if self._archive.is_missing:
            _warn_once(f"The archive at {self._archive.root} is missing, so its runs are left out.")
        if not (self._parts() or self._database.shows_archive or self._shown):
            return
        with self._cursor() as cursor:
            if self._show(cursor):
                self._bring_back(cursor)

    def show(self) -> None:
        with self._cursor() as cursor:
            self._show(cursor)

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        with self.lock, self._database.cursor() as cursor:
            try:
                yield cursor
            except (duckdb.Error, OSError) as error:
                said = str(error).partition("\n")[0]
                raise Unavailable(
                    f"The archive cannot be read: {said}. Check that file, and the free space."
                ) from None

    def is_current(self) -> bool:
        return self._parts() == (self._shown[1] if self._shown else [])

    def _parts(self) -> list[str]:
        return [] if self._archive.is_missing else self._archive.parts()

    def _show(self, cursor: Cursor) -> bool:
        parts = self._parts()
        if self._shown != (self._database.generation, parts):
            define_views(cursor, self._definitions(parts) if parts else None)
            self._database.shows_archive = bool(parts)
            self._shown = (self._database.generation, parts) if parts else None
            self._checked_through = 0
        return bool(parts)

    def _definitions(self, parts: list[str]) -> str:
        """The few superseded copies are found once, so that a query is little more than a scan."""
        sql = [
            f"create view archived_{table} as from {self._archive.scan(table, parts)}"
            for table in TABLES
        ]
        sql += [f"create table {name} as {select}" for name, select in SUPERSEDED.items()]
        sql += [f"create view standing_{table} as {standing_sql(table)}" for table in TABLES]
        whole = [
            f"""create or replace view whole.{table} as from store.{table} union all by name
            select * exclude (part, ended_at) from archive.standing_{table} {_UNHIDDEN[table]}"""
            for table in STORED
        ]
        return ";".join(["create schema archive", "use archive", *sql, "use main", *whole, ""])

    def _bring_back(self, cursor: Cursor) -> None:
        """A run is derived from all its spans, so a late span or verdict needs the archived ones.

        What comes back may name further runs and traces, which the next round finds.
        """
        while True:
            with self._writer.exclusively() as tables:
                batch = tables.batch
            if batch == self._checked_through:
                return
            arrived = _ARRIVED.format(after=self._checked_through)
            cursor.execute(f"create or replace temp table wanted as {arrived}")
            if cursor.execute("from wanted limit 1").fetchall():
                self._store_wanted(cursor)
            self._checked_through = batch

    def _store_wanted(self, cursor: Cursor) -> None:
        verdicts = cursor.sql("""
            select subject as run_id, success, source, judged_by, judged_at, note
            from archive.archived_verdicts where run_id in (from wanted)
        """).to_arrow_table()
        spans = cursor.sql(f"""
            select {SPAN_COLUMNS} from archive.archived_spans
            anti join store.spans using (trace_id, span_id) where trace_id in (from wanted)
        """)
        for some in spans.to_arrow_reader(MAX_SPANS_A_COMMIT // 4):
            self._writer.write(Batch(spans=spans_from(some), bytes=some.nbytes))
        self._writer.write(Batch(verdicts=[Verdict(**row) for row in verdicts.to_pylist()]))


@lru_cache(maxsize=4)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
