"""The DuckDB file: its format, its views, and the settings that make it safe to query."""

import hashlib
import os
import re
import threading
from importlib import resources
from pathlib import Path

import duckdb

from lusser_collector.errors import BadInput, Unavailable

FILE_NAME = "history.duckdb"
FORMAT_VERSION = 1

Cursor = duckdb.DuckDBPyConnection

_VIEW = re.compile(r"^-- (.*)\ncreate or replace view (\w+) as select\n((?: .*\n)+)", re.M)
_COLUMN = re.compile(r"(\w+),?  -- (.*)")


class Database:
    def __init__(self, home: Path) -> None:
        self.path = home / FILE_NAME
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

    def reset(self) -> None:
        """After a failed write DuckDB works only once reopened, which the next cursor does."""
        with self._guard:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    def close(self) -> None:
        self._closed = True
        self.reset()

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
            connection.execute(
                "set global TimeZone = 'UTC'; set enable_external_access = false;"
                "set lock_configuration = true"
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
        views = read_sql("views")
        stamp = hashlib.sha256(views.encode()).hexdigest()
        if tables.get("store.format") != stamp:
            schema = "" if tables else read_sql("schema")
            stamping = f"comment on table store.format is '{stamp}'"
            connection.execute(f"begin; {schema} {views} {_comments(views)} {stamping}; commit")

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


def _memory_limit() -> int:
    given = os.environ.get("LUSSER_MEMORY_MIB") or "512"
    if not given.isdecimal() or int(given) < 128:
        raise BadInput(f"LUSSER_MEMORY_MIB is {given!r}. Give a whole number, at least 128.")
    return int(given) << 20


def _settings(memory_limit: int) -> dict[str, str]:
    return {
        "memory_limit": f"{memory_limit}B",
        "max_temp_directory_size": "8GB",
        # Each checkpoint compresses the last row group again, so fewer of them are much cheaper.
        "checkpoint_threshold": "64MB",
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
