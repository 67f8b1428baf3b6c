"""The ledger in a SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lusser.ledger import deadlines
from lusser.ledger.connections import Connection, LedgerError, QueryResult
from lusser.ledger.database import Database
from lusser.util.home import make_home

OLDEST_VERSION = (3, 24)  # the first with `on conflict do`; `returning` would need 3.35
_creating = threading.Lock()


class SQLite(Database):
    now = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), connections=1)  # The file takes one writer at a time.
        self.path = path

    def exists(self) -> bool:
        return self.path.exists()

    def compact(self) -> None:
        """Empty the log of deleted rows, and give their space back, unless the file is busy."""
        with suppress(LedgerError), self._borrow(deadlines.current()):
            (pages,) = self.rows("select * from pragma_page_count, pragma_freelist_count")
            # A vacuum holds up every writer, so it has to be worth their wait.
            if pages["freelist_count"] > pages["page_count"] / 4:
                self.execute("vacuum")
            self.execute("pragma wal_checkpoint(truncate)")

    def _connect(self) -> Connection:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise LedgerError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and the ledger needs "
                f"{'.'.join(map(str, OLDEST_VERSION))} or later. "
                "Upgrade SQLite, or set LUSSER_LEDGER to a postgresql:// URL."
            )
        return _Connection(self.path)

    def _driver_error(self) -> type[Exception]:
        return sqlite3.Error

    def _before_fork(self) -> None:
        """A child that inherited a connection would believe that it held the file's locks."""
        self._pool.reserve(None)
        self._pool.close_idle()

    def _after_fork_in_parent(self) -> None:
        self._pool.give_back(None)


class _Connection(Connection):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._durable: bool | None = None
        make_home(path.parent)
        with _creating:
            # Not `touch`: closing any handle of a file drops this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._sqlite = sqlite3.connect(
                path, timeout=deadlines.WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            self.execute("pragma secure_delete = on")
            self.execute("pragma fullfsync = on")  # On macOS, fsync stops at the drive's cache.
            self._use_write_ahead_log()
        except BaseException:
            self.close()
            raise

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> QueryResult:
        cursor, result = self._sqlite.execute(sql, parameters), QueryResult(lambda: None)
        columns = [column[0] for column in cursor.description or ()]
        result.set([dict(zip(columns, row, strict=True)) for row in cursor], cursor.rowcount)
        return result

    def tables(self) -> set[str]:
        found = self.execute("select name from sqlite_master where name like 'lusser%'")
        return {row["name"] for row in found.rows}

    def is_usable(self) -> bool:
        return os.access(self._path, os.F_OK)  # Writes to a removed file would be lost.

    def close(self) -> None:
        self._sqlite.close()

    def _begin(self, locks: Sequence[str], durable: bool, deadline: float) -> None:
        milliseconds = round(deadlines.seconds_until(deadline) * 1000, -2)  # few distinct texts
        self._sqlite.execute(f"pragma busy_timeout = {milliseconds:.0f}").fetchall()
        if locks and durable != self._durable:
            self._sqlite.execute(f"pragma synchronous = {'full' if durable else 'normal'}")
            self._durable = durable
        self._sqlite.execute("begin immediate" if locks else "begin")

    def _commit(self) -> None:
        self._sqlite.execute("commit")

    def _rollback(self) -> None:
        self._sqlite.execute("rollback")

    def _use_write_ahead_log(self) -> None:
        # This pragma ignores the busy timeout, so it is retried while another process has the lock.
        give_up = time.monotonic() + deadlines.WAIT_SECONDS
        while not self.tables():
            try:
                self.execute("pragma journal_mode = wal")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)
