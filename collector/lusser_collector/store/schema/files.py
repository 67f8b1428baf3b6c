"""Making a new database file, and filling it with memory bounded in bytes."""

import os
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path

import duckdb
import pyarrow as pa

from lusser_collector.errors import BadInput
from lusser_collector.store.sql import Cursor

COPY_MEMORY = 128 * 2**20  # for the DuckDB that writes a new file
_BYTES_AN_INSERT = 16 * 2**20


def migrations() -> dict[int, str]:
    """By the format that each leads to. The lowest makes all the tables from nothing."""
    files = resources.files(__package__).joinpath("migrations").iterdir()
    scripts = {int(it.name[:3]): it.read_text("utf-8") for it in files if it.name.endswith(".sql")}
    return dict(sorted(scripts.items()))


def schema() -> str:
    """The statements that make the tables of the present format."""
    scripts = migrations()
    return f"{''.join(scripts.values())} update store.format set version = {max(scripts)};"


def memory_limit() -> int:
    given = os.environ.get("LUSSER_MEMORY_MIB") or "384"
    if not given.isdecimal() or int(given) < 128:
        raise BadInput(f"LUSSER_MEMORY_MIB is {given!r}. Give a whole number, at least 128.")
    return int(given) << 20


def connect(path: Path, memory: int | None, **more: str) -> Cursor:
    """With `memory` None, DuckDB may use what the machine has."""
    settings = {
        "max_temp_directory_size": "8GB",
        # Each checkpoint starts a row group. Merging those compresses them again while ingest
        # waits, so they are made large, and merged only on closing.
        "checkpoint_threshold": "64MB",
        "max_vacuum_tasks": "0",
        "autoinstall_known_extensions": "false",
        "autoload_known_extensions": "false",
        "allow_community_extensions": "false",
        "python_enable_replacements": "false",
    } | ({"memory_limit": f"{memory}B"} if memory else {})
    is_new = not path.exists()
    connection = duckdb.connect(path, config={**settings, **more})
    if is_new:
        path.chmod(0o600)
    return connection


def create(path: Path, tables: str) -> Cursor:
    """Create a file to copy into. It has its own DuckDB instance, so it may be on any disk."""
    connection = connect(path, COPY_MEMORY, checkpoint_threshold="24MB")
    try:
        connection.execute(tables)
    except BaseException:
        connection.close()
        raise
    return connection


def fill(target: Cursor, table: str, rows: Iterable[pa.RecordBatch]) -> int:
    """Insert by the columns' names. Returns the number of rows."""
    count = 0
    for some in in_bytes(rows, _BYTES_AN_INSERT):
        target.register("incoming", some)
        target.execute(f"insert into {table} by name from incoming")
        target.unregister("incoming")
        count += len(some)
    return count


def in_bytes(batches: Iterable[pa.RecordBatch], limit: int) -> Iterator[pa.Table]:
    """The rows in tables of about that size."""
    some, size = [], 0
    for batch in batches:
        some.append(batch)
        if (size := size + batch.nbytes) >= limit:
            yield pa.Table.from_batches(some)
            some, size = [], 0
    if some:
        yield pa.Table.from_batches(some)
