"""Copying the database into a new file while ingest goes on.

DuckDB reuses the blocks of deleted rows, but neither wipes them nor shrinks its file.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from lusser_collector.archive.folder import literal
from lusser_collector.store.database import FILE_NAME, Cursor, read_sql
from lusser_collector.store.rows import DERIVED

_LIVE = Path(FILE_NAME).stem
_LARGE = ("spans", *DERIVED)


class Copy:
    def __init__(self, cursor: Cursor, path: Path) -> None:
        self.path = path
        self._cursor = cursor
        self._through = -1  # the last batch that the copy has
        cursor.execute(f"attach {literal(path)} as fresh")
        path.chmod(0o600)
        cursor.execute(f"use fresh; {read_sql('schema')}; use {_LIVE}")

    def advance(self) -> int:
        """Copy what the large tables have gained. Returns the number of spans."""
        self._cursor.execute("begin")
        added = self._copy_large()
        self._cursor.execute("commit")
        return added

    def finish(self) -> None:
        """Make the copy equal to the database as of one moment, in one closed file."""
        run = self._cursor.execute
        run("begin")
        self._copy_large()
        names = run(
            "select table_name from duckdb_tables() "
            "where database_name = 'fresh' and schema_name = 'store'"
        )
        for table in {name for (name,) in names.fetchall()} - {*_LARGE}:
            run(f"delete from fresh.store.{table}")
            run(f"insert into fresh.store.{table} from store.{table}")
        run("commit; checkpoint fresh; detach fresh")

    def _copy_large(self) -> int:
        if self._through >= 0:
            self._drop_replaced()
        added = {
            table: self._count(
                f"insert into fresh.store.{table} from store.{table} where batch > {self._through}"
            )
            for table in _LARGE
        }
        latest = ", ".join(f"(select max(batch) from store.{table})" for table in _LARGE)
        self._through = self._count(f"select greatest(0, {self._through}, {latest})")
        return added["spans"]

    def _drop_replaced(self) -> None:
        """Ingest deletes the rows of a run that it derives again, and a span's lesser version."""
        for table in _LARGE:
            live = f"(from store.{table} where batch <= {self._through})"
            if self._count(f"select count(*) from {live}") == self._count(
                f"select count(*) from fresh.store.{table}"
            ):
                continue
            # Counts by batch say where to look, so that the ids of the others are not read.
            key = "trace_id, span_id" if table == "spans" else "run_id"
            self._cursor.execute(f"""
                create or replace temp table thinned as select batch from (
                    select batch, count(*) from fresh.store.{table} group by batch
                    except select batch, count(*) from {live} group by batch
                );
                delete from fresh.store.{table} where rowid in (
                    select id from (
                        select rowid as id, batch, {key} from fresh.store.{table}
                        semi join thinned using (batch)
                    ) anti join (from {live} semi join thinned using (batch)) using (batch, {key})
                )
            """)

    def _count(self, sql: str) -> int:
        return int(self._cursor.execute(sql).fetchall()[0][0])


@contextmanager
def copying(cursor: Cursor, scratch: Path) -> Iterator[Copy]:
    """Move the finished copy away before the block ends."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(mode=0o700)
    try:
        yield Copy(cursor, scratch / "copy.duckdb")
    finally:
        for statement in ("rollback", f"use {_LIVE}", "detach database if exists fresh"):
            with suppress(duckdb.Error):
                cursor.execute(statement)
        shutil.rmtree(scratch, ignore_errors=True)
