"""SQL from callers: one read-only statement, without files or network, within limits."""

import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import psutil
import pyarrow as pa

from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store.database import Database
from lusser_collector.store.querying.statements import NO_FILES, ONE_SELECT, check
from lusser_collector.store.sql import Cursor

Params = Sequence[Any] | Mapping[str, Any] | None

MAX_ROWS = 1_000_000
MAX_BYTES = 256 * 1024 * 1024
MAX_LENGTH = 200_000
MAX_SECONDS = 30.0
MAX_AT_ONCE = 8


class Queries:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._places = threading.Semaphore(MAX_AT_ONCE)
        self._open = threading.Event()
        self._open.set()

    def run(self, sql: str, params: Params, max_rows: int) -> pa.Table:
        if len(sql) > MAX_LENGTH:
            raise BadInput(f"The query is over {MAX_LENGTH:,} characters. Use parameters.")
        try:
            with self._cursor(check(sql)) as cursor:
                cursor.execute("begin transaction read only")
                return _fetch(cursor.sql(sql, params=params), min(max_rows, MAX_ROWS))
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            raise _explain(error) from None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Interrupts the queries that run, waits until they are gone, and holds back new ones."""
        self._open.clear()
        try:
            for _ in range(MAX_AT_ONCE):
                self._places.acquire()
            try:
                yield
            finally:
                self._places.release(MAX_AT_ONCE)
        finally:
            self._open.set()

    @contextmanager
    def _cursor(self, attribute_keys: Collection[str] | None) -> Iterator[Cursor]:
        if not self._open.wait(MAX_SECONDS) or not self._places.acquire(timeout=MAX_SECONDS):
            raise Unavailable(f"{MAX_AT_ONCE} queries are running already. Try again shortly.")
        try:
            with self._database.view_cursor(attribute_keys) as cursor:
                done = threading.Event()
                threading.Thread(target=self._watch, args=[cursor, done], daemon=True).start()
                try:
                    yield cursor
                finally:
                    done.set()
        finally:
            self._places.release()

    def _watch(self, cursor: Cursor, done: threading.Event) -> None:
        """DuckDB's memory limit covers sorts and joins, but not the values that a query builds."""
        deadline = time.monotonic() + MAX_SECONDS
        ceiling = _resident_bytes() + self._database.memory_limit + 2 * MAX_BYTES
        while not done.wait(0.05):
            over = time.monotonic() > deadline or _resident_bytes() > ceiling
            if over or not self._open.is_set():
                with suppress(duckdb.Error):  # the query has just finished
                    cursor.interrupt()


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _fetch(result: duckdb.DuckDBPyRelation, max_rows: int) -> pa.Table:
    batches, rows, size = [], 0, 0
    # A reader that is left open keeps the database's file open.
    with result.to_arrow_reader(2048) as reader:
        for batch in reader:
            batches.append(batch)
            rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
            if rows > max_rows or size > MAX_BYTES:
                limit = f"{max_rows:,} rows" if rows > max_rows else f"{MAX_BYTES >> 20} MiB"
                raise BadInput(
                    f"The answer is over the limit of {limit}. Add a LIMIT, or aggregate."
                )
        return pa.Table.from_batches(batches, reader.schema)


def _explain(error: Exception) -> Exception:
    """An error met while streaming comes back through Arrow, with only its text to go by."""
    said = " ".join(str(error).partition("\n\nLINE")[0].split())[:600].rstrip(".")
    if isinstance(error, duckdb.FatalException | duckdb.ConnectionException):
        return Unavailable("The database is being reopened after a failed write. Try again.")
    if isinstance(error, duckdb.InterruptException) or "Interrupted" in said[:40]:
        return BadInput(
            f"The query ran over {MAX_SECONDS:g} s, or took too much memory. Narrow it."
        )
    if refusal := re.search(
        r"(?:TooMuchText|BadInput): (.*?)(?: At:|$)", said
    ):  # in a view's function
        return BadInput(refusal[1].rstrip(".") + ".")
    if "Out of Memory" in said[:40]:
        return BadInput("The query needs too much memory. Narrow it, or raise LUSSER_MEMORY_MIB.")
    if "read-only" in said:
        return BadInput(ONE_SELECT)
    if said.startswith("Permission Error"):
        return BadInput(NO_FILES)
    stop = "" if said.endswith(("?", "!")) else "."
    return BadInput(f"{said}{stop} Correct the query; `describe runs` lists a table's columns.")
