"""The DuckDB file: its format, its views, and the settings that make it safe to query."""

import hashlib
import os
import re
import shutil
import threading
from contextlib import suppress
from functools import cached_property
from importlib import resources
from pathlib import Path

import duckdb
import pyarrow as pa

from lusser_collector.archive.folder import literal
from lusser_collector.durable import put_in_place
from lusser_collector.errors import BadInput, Unavailable

FILE_NAME = "history.duckdb"
FORMAT_VERSION = 1
STORED = ("spans", "steps", "model_calls", "verdicts", "runs")

Cursor = duckdb.DuckDBPyConnection

_VIEW = re.compile(r"^-- (.*)\ncreate or replace view (\w+) as select\n((?: .*\n)+)", re.M)
_COLUMN = re.compile(r"(\w+),?  -- (.*)")


class Database:
    def __init__(self, home: Path, archive: Path) -> None:
        """Its SQL can reach no file but those in `archive` and in the scratch folder."""
        self.path = home / FILE_NAME
        self.scratch = home / "scratch"
        self.generation = 0  # grows when the file is replaced
        self.shows_archive = False
        self._folders = (archive, self.scratch)
        self._log = home / f"{FILE_NAME}.wal"
        shutil.rmtree(self.scratch, ignore_errors=True)  # what a killed process left
        self.memory_limit = _memory_limit()
        self._guard = threading.Lock()
        self._closed = False
        self._connection: Cursor | None = self._open()

    def cursor(self) -> Cursor:
        """A connection of its own for each caller: they cannot be shared between threads."""
        with self._guard:
            if self._closed:
                raise Unavailable("The collector is shutting down. Try again once it is back.")
            self._connection = self._connection or self._open()
            return self._connection.cursor()

    @cached_property
    def schemas(self) -> dict[str, pa.Schema]:
        with self.cursor() as cursor:
            empty = "select * exclude batch from store.{} limit 0"
            return {name: cursor.sql(empty.format(name)).to_arrow_table().schema for name in STORED}

    def reset(self) -> None:
        """After a failed write DuckDB works only once reopened, which the next cursor does."""
        with self._guard:
            self._disconnect()

    def close(self) -> None:
        self._closed = True
        self.reset()

    def size(self) -> int:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size + self._log.stat().st_size
        return self.path.stat().st_size

    def replace_with(self, copy: Path) -> None:
        """A crash leaves the old file or the new. The old one's log must never meet the new."""
        with self._guard:
            self.generation += 1
            self._disconnect()
            if self._log.exists():
                raise Unavailable(f"{self.path} could not be closed. Check the free space.")
            put_in_place(copy, self.path)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(duckdb.Error):  # Or each short command would leave a tiny row group.
                connection.execute("set global max_vacuum_tasks = 1")
            connection.close()

    def _open(self) -> Cursor:
        is_new = not self.path.exists()
        try:
            connection = duckdb.connect(self.path, config=dict(_settings(self.memory_limit)))
        except duckdb.Error as error:
            raise self._explain(error) from None
        try:
            if is_new:
                self.path.chmod(0o600)
            self._prepare(connection)
            folders = ", ".join(literal(f"{folder}{os.sep}") for folder in self._folders)
            connection.execute(
                f"set global TimeZone = 'UTC'; set allowed_directories = [{folders}];"
                "set allowed_configs = ['max_vacuum_tasks'];"
                "set enable_external_access = false; set lock_configuration = true"
            )
        except BaseException as error:
            connection.close()
            raise self._explain(error) if isinstance(error, duckdb.Error) else error from None
        return connection

    def _prepare(self, connection: Cursor) -> None:
        tables = dict(
            connection.execute(
                "select schema_name || '.' || table_name, comment from duckdb_tables()"
            ).fetchall()
        )
        if tables:
            self._check_format(connection, is_ours="store.format" in tables)
        # Views over the archive are checked against its files before the first query.
        self.shows_archive = any(name.startswith("archive.") for name in tables)
        if not self.shows_archive and tables.get("store.format") != _stamp(None):
            define_views(connection, None, first="" if tables else read_sql("schema"))

    def _check_format(self, connection: Cursor, *, is_ours: bool) -> None:
        version = is_ours and connection.execute("from store.format").fetchall()[0][0]
        if version == FORMAT_VERSION:
            return
        connection.execute("pragma disable_checkpoint_on_shutdown")
        if not version:
            raise Unavailable(f"{self.path} is not Lusser's. Move it, or set LUSSER_HOME.")
        raise Unavailable(
            f"{self.path} has format {version}, and this Lusser reads up to {FORMAT_VERSION}. "
            "Upgrade Lusser; the file is untouched."
        )

    def _explain(self, error: BaseException) -> Exception:
        said = str(error).partition("\n")[0]
        if holder := re.search(r"lock is held in (.*?\(PID \d+\))", said):
            return Unavailable(
                f"Another program, {holder[1]}, has {self.path} open. Close it there and try "
                "again; spans wait in the spool meanwhile."
            )
        return Unavailable(
            f"Cannot open {self.path}: {said}. Check the disk and permissions, or restore a backup."
        )


def read_sql(name: str) -> str:
    return resources.files(__package__).joinpath(f"{name}.sql").read_text(encoding="utf-8")


def define_views(cursor: Cursor, archived: str | None, first: str = "") -> None:
    """`whole` has each table of `store`, with the archive's rows if `archived` defines it so."""
    stamp = _stamp(archived)
    stamps = cursor.execute("select comment from duckdb_tables() where table_name = 'format'")
    if (stamp,) in stamps.fetchall():
        return
    views = read_sql("views")
    if archived:
        views = views.replace("from store.", "from whole.")
    plain = "".join(f"create or replace view whole.{name} as from store.{name};" for name in STORED)
    cursor.execute(f"""
        begin; {first}
        drop schema if exists archive cascade; create schema if not exists whole;
        {archived or plain} {views} {_comments(views)}
        comment on table store.format is '{stamp}'; commit
    """)


def _stamp(archived: str | None) -> str:
    return hashlib.sha256(f"{read_sql('views')} {STORED} {archived}".encode()).hexdigest()


def _memory_limit() -> int:
    given = os.environ.get("LUSSER_MEMORY_MIB") or "384"
    if not given.isdecimal() or int(given) < 128:
        raise BadInput(f"LUSSER_MEMORY_MIB is {given!r}. Give a whole number, at least 128.")
    return int(given) << 20


def _settings(memory_limit: int) -> dict[str, str]:
    return {
        "memory_limit": f"{memory_limit}B",
        "max_temp_directory_size": "8GB",
        # Each checkpoint starts a row group. Merging those compresses them again while ingest
        # waits, so they are made large, and merged only on closing.
        "checkpoint_threshold": "64MB",
        "max_vacuum_tasks": "0",
        "autoinstall_known_extensions": "false",
        "autoload_known_extensions": "false",
        "allow_community_extensions": "false",
        "python_enable_replacements": "false",
    }


def _comments(views: str) -> str:
    statements = []
    for about, view, columns in _VIEW.findall(views):
        statements.append(f"comment on view {view} is $${about}$$;")
        statements += [
            f'comment on column {view}."{column}" is $${meaning}$$;'
            for column, meaning in _COLUMN.findall(columns)
        ]
    return "\n".join(statements)
