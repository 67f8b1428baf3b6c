"""SQL from callers: one read-only statement, without files or network, within limits."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import duckdb
import orjson
import pyarrow as pa

from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store.database import Cursor, Database

Params = Sequence[Any] | Mapping[str, Any] | None

MAX_ROWS = 1_000_000
MAX_BYTES = 256 * 1024 * 1024
MAX_LENGTH = 200_000
MAX_SECONDS = 30.0
MAX_AT_ONCE = 8

# With external access off, DuckDB still lets a query read its own file or force a checkpoint.
_TABLE_FUNCTIONS = re.compile(
    r"range|generate_series|unnest|json_each|json_tree|histogram(_values)?|pragma_table_info"
    r"|duckdb_(columns|tables|views|functions|keywords|types|schemas)"
)
_ONE_SELECT = "History is read-only: give exactly one SELECT statement."


class Queries:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._places = threading.Semaphore(MAX_AT_ONCE)
        self._running: set[Cursor] = set()

    def run(self, sql: str, params: Params, max_rows: int) -> pa.Table:
        if len(sql) > MAX_LENGTH:
            raise BadInput(f"The query is over {MAX_LENGTH:,} characters. Use parameters.")
        try:
            _check(sql)
            with self._cursor() as cursor:
                cursor.execute("begin transaction read only")
                return _fetch(cursor.sql(sql, params=params), min(max_rows, MAX_ROWS))
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            raise _explain(error) from None

    def interrupt(self) -> None:
        for cursor in list(self._running):
            _interrupt(cursor)

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        if not self._places.acquire(timeout=MAX_SECONDS):
            raise Unavailable(f"{MAX_AT_ONCE} queries are running already. Try again shortly.")
        try:
            with self._database.cursor() as cursor:
                timer = threading.Timer(MAX_SECONDS, _interrupt, [cursor])
                timer.daemon = True
                timer.start()
                self._running.add(cursor)
                try:
                    yield cursor
                finally:
                    timer.cancel()
                    self._running.discard(cursor)
        finally:
            self._places.release()


def _interrupt(cursor: Cursor) -> None:
    with suppress(duckdb.ConnectionException):  # it has just finished
        cursor.interrupt()


@lru_cache(maxsize=1)
def _parser() -> Cursor:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


@lru_cache(maxsize=256)
def _check(sql: str) -> None:
    with _parser().cursor() as cursor:
        [(encoded,)] = cursor.execute("select json_serialize_sql(?::text)", [sql]).fetchall()
    try:
        tree = orjson.loads(encoded)
    except orjson.JSONDecodeError:
        raise BadInput("The query is nested too deeply. Simplify it.") from None
    if tree["error"] and tree["error_type"] == "parser":
        raise duckdb.ParserException(f"Parser Error: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise BadInput(_ONE_SELECT)
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and node.get("type") == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            if not _TABLE_FUNCTIONS.fullmatch(name.lower()):
                raise BadInput(f"{name}() is not allowed: a query can read only Lusser's tables.")
        children = node.values() if isinstance(node, dict) else node
        pending += [child for child in children if isinstance(child, dict | list)]


def _fetch(result: duckdb.DuckDBPyRelation, max_rows: int) -> pa.Table:
    reader = result.to_arrow_reader(4096)
    batches, rows, size = [], 0, 0
    for batch in reader:
        batches.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows > max_rows or size > MAX_BYTES:
            limit = f"{max_rows:,} rows" if rows > max_rows else f"{MAX_BYTES >> 20} MiB"
            raise BadInput(f"The answer is over the limit of {limit}. Add a LIMIT, or aggregate.")
    return pa.Table.from_batches(batches, reader.schema)


def _explain(error: Exception) -> Exception:
    """An error met while streaming comes back through Arrow, with only its text to go by."""
    said = " ".join(str(error).partition("\n\nLINE")[0].split())[:600].rstrip(".")
    if isinstance(error, duckdb.FatalException | duckdb.ConnectionException):
        return Unavailable("The database is being reopened after a failed write. Try again.")
    if isinstance(error, duckdb.InterruptException) or "Interrupted" in said[:40]:
        return BadInput(
            f"The query ran over {MAX_SECONDS:g} s, or held memory that ingest needed. Narrow it."
        )
    if "Out of Memory" in said[:40]:
        return BadInput("The query needs too much memory. Narrow it, or raise LUSSER_MEMORY_LIMIT.")
    if "read-only" in said:
        return BadInput(_ONE_SELECT)
    if said.startswith("Permission Error"):
        return BadInput("A query can read only Lusser's tables, not files or the network.")
    stop = "" if said.endswith(("?", "!")) else "."
    return BadInput(f"{said}{stop} Correct the query; `describe runs` lists a table's columns.")
