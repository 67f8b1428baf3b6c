"""The DuckDB file: opening it in the present format, with settings that make it safe to query."""

import os
import re
import shutil
import threading
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import duckdb

from lusser_collector.common.durable import put_in_place
from lusser_collector.errors import Unavailable
from lusser_collector.store.rows import Schemas
from lusser_collector.store.schema import files, functions
from lusser_collector.store.schema.migrating import FORMAT_VERSION, migrate
from lusser_collector.store.schema.views import define_views
from lusser_collector.store.sql import SCORED, STORED, Cursor, first_line, listed, literal, number

FILE_NAME = "history.duckdb"


class Database:
    def __init__(self, home: Path, archive: Path) -> None:
        """SQL on this database can read no files but those in `archive`."""
        self.path = home / FILE_NAME
        self.scratch = home / "scratch"
        self.generation = 0  # grows when the file is replaced
        self.shows_archive = False
        self._archive = archive
        self._log = home / f"{FILE_NAME}.wal"
        shutil.rmtree(self.scratch, ignore_errors=True)  # what a killed process left
        self.memory_limit = files.memory_limit()
        self._guard = threading.Lock()
        self._closed = False
        self._connection: Cursor | None = self._open()

    def cursor(self) -> Cursor:
        """A new connection for each caller, because threads cannot share one."""
        with self._guard:
            if self._closed:
                raise Unavailable("The collector is shutting down. Try again once it is back.")
            self._connection = self._connection or self._open()
            return self._connection.cursor()

    def view_cursor(self, attribute_keys: Collection[str] | None = None) -> Cursor:
        """A cursor with the macros that expand the views' packed texts quickly."""
        functions.define_macros(cursor := self.cursor(), attribute_keys)
        return cursor

    @cached_property
    def schemas(self) -> Schemas:
        later = listed(["batch", "arrived_at", *SCORED])
        empty = f"select columns(lambda it: it not in {later}) from store.{{}} limit 0"
        with self.cursor() as cursor:
            return {name: cursor.sql(empty.format(name)).to_arrow_table().schema for name in STORED}

    def reset(self) -> None:
        """After a failed write DuckDB works only once reopened, which the next cursor does."""
        with self._guard:
            self._disconnect()

    def close(self) -> None:
        self._closed = True
        self.reset()

    def size(self) -> int:
        return self.path.stat().st_size + self.log_size()

    def log_size(self) -> int:
        with suppress(FileNotFoundError):
            return self._log.stat().st_size
        return 0

    def replace_with(self, copy: Path) -> None:
        """Swap the file atomically.

        The old write-ahead log must be gone, or DuckDB would replay it on the new file.
        """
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
        try:
            connection = files.connect(self.path, self.memory_limit)
        except duckdb.Error as error:
            raise self._explain(error) from None
        try:
            if (version := self._format(connection)) == FORMAT_VERSION:
                self._prepare(connection)
                return connection
            connection.execute("pragma disable_checkpoint_on_shutdown")
        except BaseException as error:
            connection.close()
            raise self._explain(error) if isinstance(error, duckdb.Error) else error from None
        connection.close()
        self._upgrade(version)
        return self._open()

    def _format(self, connection: Cursor) -> int | None:
        """The format version, or None for another program's file. An empty file gets the tables."""
        sql = "select schema_name || '.' || table_name from duckdb_tables()"
        if not (tables := [name for (name,) in connection.execute(sql).fetchall()]):
            connection.execute(f"begin; {files.schema()} commit")
            return FORMAT_VERSION
        # Views over the archive are checked against its files before the first query.
        self.shows_archive = any(name.startswith("archive.") for name in tables)
        return number(connection, "from store.format") if "store.format" in tables else None

    def _upgrade(self, version: int | None) -> None:
        if not version:
            raise Unavailable(f"{self.path} is not Lusser's. Move it, or set LUSSER_HOME.")
        if version > FORMAT_VERSION:
            raise Unavailable(
                f"{self.path} has format {version}, and this Lusser reads up to {FORMAT_VERSION}. "
                "Upgrade Lusser; the file is untouched."
            )
        try:
            migrate(self.path, version, self.scratch)
        except (duckdb.Error, OSError) as error:
            raise Unavailable(
                f"Cannot upgrade {self.path} from format {version}: {first_line(error)}. Nothing "
                "is lost. Make as much space free as the file takes, and try again."
            ) from None

    def _prepare(self, connection: Cursor) -> None:
        if not self.shows_archive:
            define_views(connection, None)
        functions.register(connection, self.cursor)
        connection.execute(
            "set global TimeZone = 'UTC';"
            f"set allowed_directories = [{literal(f'{self._archive}{os.sep}')}];"
            "set allowed_configs = ['max_vacuum_tasks', 'memory_limit'];"
            "set enable_external_access = false; set lock_configuration = true"
        )

    def _explain(self, error: BaseException) -> Exception:
        said = first_line(error)
        if holder := re.search(r"(?:lock is held|already open) in\s+(.*?\(PID \d+\))", str(error)):
            return Unavailable(
                f"Another program, {holder[1]}, has {self.path} open. Close it there and try "
                "again; spans wait in the spool meanwhile."
            )
        return Unavailable(
            f"Cannot open {self.path}: {said}. Check the disk and permissions, or restore a backup."
        )
