"""Transactions on SQLite or PostgreSQL: the only code that knows which it is."""

import functools
import os
import re
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lusser import redaction
from lusser.errors import LusserError
from lusser.home import find_home, make_home

FORMAT_VERSION = 1
FILE_NAME = "ledger.sqlite"
WAIT_SECONDS = 10  # for a connection, or for another writer

Location = str | os.PathLike[str] | None
Row = dict[str, Any]


class LedgerError(LusserError):
    """The ledger cannot be read or written."""


class Database(ABC):
    """One connection, opened on first use and after any error, lent to one thread at a time."""

    now: str
    """SQL for the database's own clock, which all machines share."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._connection: Any = None
        self._lock = threading.RLock()
        _databases.add(self)

    @contextmanager
    def transaction(self, *locks: str | None, durable: bool = True) -> Iterator[None]:
        """Transactions that name the same lock take turns. One that only reads names none.

        A commit that is not `durable` survives the death of a process, but not a power cut.
        """
        with self._lock:
            try:
                self._start(sorted(filter(None, locks)), durable)
                yield
                self._connection.execute("commit")
            except BaseException as error:
                self._abandon(error)
                if isinstance(error, (OSError, self._errors())):
                    cause = redaction.current().text(" ".join(str(error).split()))
                    raise LedgerError(
                        f"The ledger at {self.name} cannot be used ({cause}). "
                        "Check that place, or LUSSER_LEDGER."
                    ) from None
                raise

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        cursor = self._connection.execute(self._dialect(sql), [*map(_storable, parameters)])
        columns = [column[0] for column in cursor.description or ()]
        return (
            [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()] if columns else []
        )

    def insert(self, table: str, row: Mapping[str, Any]) -> None:
        places = ", ".join("?" * len(row))
        self.rows(f"insert into {table} ({', '.join(row)}) values ({places})", *row.values())

    def exists(self) -> bool:
        """Whether anything was ever written. Asking creates nothing."""
        if self._connection is not None:
            return True
        with self._lock:
            try:
                return self._was_created()
            except self._errors():
                with self.transaction():  # to fail in the usual words
                    return True

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def __del__(self) -> None:
        self.close()

    def _start(self, locks: list[str], durable: bool) -> None:
        if self._connection is not None:
            try:
                return self._begin(locks, durable)
            except self._errors():  # A server drops idle connections; nothing was done yet.
                self.close()
        self._connection = self._connect()
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise
        return self._begin(locks, durable)

    def _abandon(self, error: BaseException) -> None:
        if self._connection is not None and isinstance(error, LusserError):
            with suppress(self._errors()):
                self._connection.execute("rollback")
                return
        self.close()

    def _check_format(self) -> None:
        if not self._has_tables(self._connection):
            self._prepare()
            self._begin(["format"], durable=True)
            if not self._has_tables(self._connection):
                for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
                    if statement:
                        self._connection.execute(statement)
                self.insert("lusser_format", {"version": FORMAT_VERSION})
            self._connection.execute("commit")
        version = self.rows("select max(version) as version from lusser_format")[0]["version"]
        if version != FORMAT_VERSION:
            raise LedgerError(
                f"The ledger at {self.name} has format {version}, and this Lusser reads format "
                f"{FORMAT_VERSION}. Upgrade Lusser."
            )

    def _dialect(self, sql: str) -> str:
        return sql

    def _prepare(self) -> None:  # noqa: B027
        """Set up a database that has no ledger yet."""

    @abstractmethod
    def _errors(self) -> type[Exception]: ...
    @abstractmethod
    def _connect(self) -> Any: ...
    @abstractmethod
    def _was_created(self) -> bool: ...
    @abstractmethod
    def _has_tables(self, connection: Any) -> bool: ...
    @abstractmethod
    def _begin(self, locks: list[str], durable: bool) -> None: ...


class SQLite(Database):
    now = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path

    def compact(self) -> None:
        """Empty the log of deleted rows, and give their space back, unless the file is busy."""
        with self._lock, suppress(self._errors()):
            if self._connection is not None:
                (pages,) = self.rows("select * from pragma_page_count, pragma_freelist_count")
                # A vacuum holds up every writer, so it has to be worth their wait.
                if pages["freelist_count"] > pages["page_count"] / 4:
                    self._connection.executescript("vacuum")
                self._connection.executescript("pragma wal_checkpoint(truncate)")

    def _errors(self) -> type[Exception]:
        import sqlite3

        return sqlite3.Error

    def _connect(self) -> Any:
        import sqlite3

        make_home(self.path.parent)
        # Not `touch`: closing any handle of a file drops this process's locks on it.
        with suppress(FileExistsError), _creating:
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        with _creating:
            connection = sqlite3.connect(
                self.path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        connection.execute("pragma secure_delete = on")
        return connection

    def _was_created(self) -> bool:
        return self.path.exists()

    def _has_tables(self, connection: Any) -> bool:
        found = connection.execute("select 1 from sqlite_master where name = 'lusser_format'")
        return bool(found.fetchall())

    def _prepare(self) -> None:
        # This one statement fails at once, where others would wait, if a rival is at it too.
        give_up = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                self._connection.execute("pragma journal_mode = wal").fetchall()
                return
            except self._errors() as error:
                if "locked" not in str(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _begin(self, locks: list[str], durable: bool) -> None:
        if not self.path.exists():
            raise self._errors()("the file was removed")
        self._connection.execute(f"pragma synchronous = {'full' if durable else 'normal'}")
        self._connection.execute("begin immediate" if locks else "begin")


class PostgreSQL(Database):
    now = "extract(epoch from clock_timestamp())::float8"

    def __init__(self, url: str) -> None:
        place = re.sub(r"password=[^&]*", "", url).partition("://")[2].rpartition("@")[2]
        super().__init__(f"PostgreSQL {place.partition('?')[0]}")
        self._url = url

    def _errors(self) -> type[Exception]:
        try:
            import psycopg
        except ImportError:
            raise LedgerError(
                "A PostgreSQL ledger needs psycopg. "
                'In Lusser\'s folder, run `pip install ".[postgres]"`.'
            ) from None
        return psycopg.Error

    def _connect(self) -> Any:
        self._errors()
        import psycopg

        defaults = {"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": WAIT_SECONDS * 1000}
        settings: dict[str, Any] = defaults | psycopg.conninfo.conninfo_to_dict(self._url)
        # Nothing is kept in the session, prepared statements included, so a pooler can be used.
        return psycopg.connect(**settings, autocommit=True, prepare_threshold=None)

    def _was_created(self) -> bool:
        with self._connect() as connection:
            return self._has_tables(connection)

    def _has_tables(self, connection: Any) -> bool:
        found = connection.execute(
            "select 1 from pg_tables "
            "where tablename = 'lusser_format' and schemaname = any(current_schemas(false))"
        )
        return bool(found.fetchall())

    def _begin(self, locks: list[str], durable: bool) -> None:
        self._connection.execute(
            "begin isolation level read committed;"
            f"set local statement_timeout = '{WAIT_SECONDS}s';"
            f"set local idle_in_transaction_session_timeout = '{WAIT_SECONDS}s';"
            + ("" if durable else "set local synchronous_commit = off")
        )
        for lock in locks:
            self.rows("select pg_advisory_xact_lock(hashtextextended(?, 0))", f"lusser {lock}")

    def _dialect(self, sql: str) -> str:
        return sql.replace("?", "%s")


def open_ledger(location: Location | Database = None, home: Location = None) -> Database:
    """The ledger at a path or URL, else at `LUSSER_LEDGER`, else in the home. Touches nothing."""
    if isinstance(location, Database):
        return location
    place = os.fspath(location or os.environ.get("LUSSER_LEDGER") or find_home(home) / FILE_NAME)
    if place.startswith(("postgresql://", "postgres://")):
        return _shared(place)
    place = place.removeprefix("sqlite:///")
    if "://" in place or place == ":memory:":
        raise LedgerError(
            f"A ledger cannot be kept in {place.partition('://')[0]!r}. "
            "Give the path of a SQLite file, or a postgresql:// URL."
        )
    return _shared(Path(place).expanduser().absolute())


@functools.lru_cache(maxsize=8)
def _shared(place: str | Path) -> Database:
    return SQLite(place) if isinstance(place, Path) else PostgreSQL(place)


def _storable(value: Any) -> Any:
    """Neither database takes a lone surrogate, and PostgreSQL takes no NUL."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode().replace("\0", "\\u0000")
    return int(value) if isinstance(value, bool) else value


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_creating = threading.Lock()
_inherited: list[Any] = []


def _before_fork() -> None:
    """A child that inherited a SQLite connection would believe that it held the file's locks."""
    for database in list(_databases):
        database._lock.acquire()
        _held.append(database)
        if isinstance(database, SQLite):
            database.close()


def _after_fork(in_child: bool) -> None:
    while _held:
        database = _held.pop()
        if in_child:
            _inherited.append(database._connection)  # Closing it would close the parent's.
            database._connection, database._lock = None, threading.RLock()
        else:
            database._lock.release()


_held: list[Database] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
