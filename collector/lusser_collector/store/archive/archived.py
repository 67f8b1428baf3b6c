"""Keeps the views, and the runs that are stored here, in step with the archive."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePosixPath

import duckdb

from lusser_collector.common.records import Verdict
from lusser_collector.derive import VERSION
from lusser_collector.errors import Unavailable
from lusser_collector.store import contents
from lusser_collector.store.archive.copies import SUPERSEDED, standing_sql
from lusser_collector.store.archive.parts import (
    FORMAT_VERSION,
    FORMATS,
    TABLES,
    Archive,
    by_format,
    format_of,
)
from lusser_collector.store.database import Database
from lusser_collector.store.reading.spans import whole_spans
from lusser_collector.store.rows import SCORE_COLUMNS, SPAN_COLUMNS, Rows, repacked, score_from
from lusser_collector.store.schema.views import define_views, whole
from lusser_collector.store.sql import ASSESSED, STORED, Cursor, first_line
from lusser_collector.store.writing.writer import Writer

log = logging.getLogger("lusser.collector")

# What a table of some format lacks, or does not show unless it is named.
_MORE_COLUMNS = {
    (1, "spans"): ", strlen(attributes) + coalesce(strlen(events), 0) as size",
    (2, "contents"): ", file_row_number",
}
# A run or trace that is stored here hides its archived copy.
_NOT_STORED = {
    "spans": "anti join store.spans using (trace_id)",
    "unread": "anti join store.spans using (trace_id)",
    "runs": "anti join store.runs using (run_id) anti join store.runs as own using (trace_id)",
    **dict.fromkeys(
        ("steps", "model_calls", "messages", "set_aside", "verdicts", "scores"),
        """anti join store.runs using (run_id) anti join (
            select run_id from archive.standing_runs semi join store.runs using (trace_id)
        ) using (run_id)""",
    ),
}
_WANTED_SPANS = "anti join store.spans using (trace_id, span_id) where trace_id in (from wanted)"
_OUTDATED = "select distinct part from archive.archived_runs where coalesce(derived_version, 0) < ?"
_ARRIVED = f"""
    with keys as (
        select trace_id as key from store.spans where batch > {{after}}
        union select run_id from store.spans where batch > {{after}}
        union select subject from {ASSESSED} where batch > {{after}}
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
        self._checked_through = -1  # a batch
        self.outdated: list[str] = []  # the parts of an older format, or derived by older code

    def refresh(self) -> None:
        """Update the views to the archive's current parts, and restore runs that got late spans."""
        if self._archive.is_missing:
            _warn_once(f"The archive at {self._archive.root} is missing, so its runs are left out.")
        if not (self._parts() or self._database.shows_archive or self._shown):
            return
        with self._cursor() as cursor:
            if self._show(cursor):
                self._restore_updated(cursor)

    def show(self) -> None:
        with self._cursor() as cursor:
            self._show(cursor)

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        with self.lock, self._database.cursor() as cursor:
            try:
                yield cursor
            except (duckdb.Error, OSError) as error:
                said = first_line(error)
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
            self._checked_through = -1
            older = (
                {name for (name,) in cursor.execute(_OUTDATED, [VERSION]).fetchall()}
                if parts
                else ()
            )
            self.outdated = [
                part
                for part in parts
                if format_of(part) < FORMAT_VERSION or PurePosixPath(part).stem in older
            ]
        return bool(parts)

    def _definitions(self, parts: list[str]) -> str:
        """The few superseded copies are found once, so that a query is little more than a scan."""
        sql = [f"create view archived_{table} as {self._rows(table, parts)}" for table in TABLES]
        sql += [f"create table {name} as {select}" for name, select in SUPERSEDED.items()]
        sql += [f"create view standing_{table} as {standing_sql(table)}" for table in STORED]
        views = [
            f"""create or replace view {whole(table)} as from store.{table} union all by name
            select * exclude (part, ended_at) from archive.standing_{table} {_NOT_STORED[table]}"""
            for table in STORED
        ]
        views.append("""create or replace view whole.contents as from store.contents union all
            select batch, id, body, parts from archive.archived_contents""")
        return ";".join(["create schema archive", "use archive", *sql, "use main", *views, ""])

    def _rows(self, table: str, parts: list[str]) -> str:
        """With today's columns, whichever formats the parts have."""
        extra = "0 as file_row_number" if table == "contents" else "now() as ended_at"
        empty = f"(select *, '' as part, {extra} from store.{table} limit 0)"
        scans = [
            f"select * {_MORE_COLUMNS.get((version, table), '')} "
            f"from {self._archive.scan(table, some)}"
            for version, some in by_format(parts).items()
            if table in FORMATS[version]
        ]
        return " union all by name ".join(scans if table == "traces" else [empty, *scans])

    def _restore_updated(self, cursor: Cursor) -> None:
        """A run is derived from all its spans, so whatever comes late needs the archived ones.

        Restored spans may name further runs and traces, which the next round restores.
        """
        while True:
            if (batch := self._writer.tables().changed_at) == self._checked_through:
                return
            arrived = _ARRIVED.format(after=self._checked_through)
            cursor.execute(f"create or replace temp table wanted as {arrived}")
            if cursor.execute("from wanted limit 1").fetchall():
                for rows in archived_rows(cursor, _WANTED_SPANS, "where run_id in (from wanted)"):
                    self._writer.write(rows)
            self._checked_through = batch


def archived_rows(cursor: Cursor, spans: str, assessments: str) -> Iterator[Rows]:
    """The archived record, ready to be stored again. The two clauses choose from its tables."""
    judged = cursor.sql(f"""
        select subject as run_id, success, source, judged_by, judged_at, note
        from archive.archived_verdicts {assessments}
    """).to_arrow_table()
    scored = cursor.sql(f"select {SCORE_COLUMNS} from archive.archived_scores {assessments}")
    scores = [score_from(row) for row in scored.to_arrow_table().to_pylist()]
    chosen = cursor.sql(f"select {SPAN_COLUMNS} from archive.archived_spans {spans}")
    with cursor.cursor() as other:
        for some in chosen.to_arrow_reader(2048):
            yield from map(repacked, whole_spans(contents.query_on(other), some))
    yield Rows(verdicts=[Verdict(**row) for row in judged.to_pylist()], scores=scores)


@lru_cache(maxsize=4)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
