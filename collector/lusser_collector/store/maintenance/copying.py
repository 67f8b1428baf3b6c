"""Copying the database into a new file while ingest goes on.

DuckDB reuses the blocks of deleted rows, but neither wipes them nor shrinks its file. The copy
also leaves out the contents that nothing refers to any more.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb

from lusser_collector.store import contents
from lusser_collector.store.schema import files
from lusser_collector.store.sql import DERIVED, Cursor, number

# These are copied by batch. Only a run's risk changes in place, and the learner makes up for a
# change that the copy missed.
_LARGE = ("spans", *DERIVED)


class Copy:
    def __init__(self, source: Cursor, target: Cursor) -> None:
        self._source = source
        self._target = target
        self._through = -1  # the last batch that the copy has

    def advance(self) -> int:
        """Copy what the large tables have gained. Returns the number of spans."""
        self._source.begin()
        added = self._copy_large()
        self._source.commit()
        return added

    def finish(self) -> None:
        """Make the copy equal to the database as of one moment, in one closed file."""
        self._source.begin()
        self._copy_large()
        names = "select table_name from duckdb_tables() where schema_name = 'store'"
        for (table,) in self._target.execute(names).fetchall():
            if table not in (*_LARGE, "contents"):
                self._target.execute(f"delete from store.{table}")
                self._copy(table, f"from store.{table}")
        self._source.commit()
        self._target.execute("checkpoint")
        self._target.close()

    def _copy_large(self) -> int:
        is_first = self._through < 0
        new = {table: f"(from store.{table} where {self._to_copy(table)})" for table in _LARGE}
        added = {table: self._copy(table, rows) for table, rows in new.items()}
        contents.mark_needed(self._source, new, "store.contents")
        if not is_first:
            self._source.execute("delete from needed where id in (from copied)")
        self._copy("contents", contents.needed_rows("store.contents"))
        keep = "create or replace temp table copied as" if is_first else "insert into copied"
        self._source.execute(f"{keep} select id from needed")
        latest = ", ".join(f"(select max(batch) from store.{table})" for table in _LARGE)
        self._through = number(self._source, f"select greatest(0, {self._through}, {latest})")
        return added["spans"]

    def _to_copy(self, table: str) -> str:
        """The new batches, and again any that has lost rows: deriving a run replaces its rows."""
        counts = (
            f"select batch, count(*) from store.{table} where batch <= {self._through} group by all"
        )
        now = dict(self._source.execute(counts).fetchall())
        copied = self._target.execute(counts).fetchall()
        if not (changed := ", ".join(str(it) for it, rows in copied if now.get(it) != rows)):
            return f"batch > {self._through}"
        self._target.execute(f"delete from store.{table} where batch in ({changed})")
        return f"batch > {self._through} or batch in ({changed})"

    def _copy(self, table: str, select: str) -> int:
        rows = self._source.sql(select).to_arrow_reader(2048)
        return files.fill(self._target, f"store.{table}", rows)


@contextmanager
def copying(source: Cursor, path: Path) -> Iterator[Copy]:
    """The source lends the copy some of its memory meanwhile, unless it has little."""
    limit = files.memory_limit()
    _limit_memory(source, max(limit - files.COPY_MEMORY, min(limit, 2 * files.COPY_MEMORY)))
    try:
        with closing(files.create(path, files.schema())) as target:
            yield Copy(source, target)
    finally:
        with suppress(duckdb.Error):
            source.rollback()
        _limit_memory(source, limit)


def _limit_memory(cursor: Cursor, limit: int) -> None:
    with suppress(duckdb.Error):  # A query holds more than that, or the file has been replaced.
        cursor.execute(f"set global memory_limit = '{limit}B'")
