"""The ledger in PostgreSQL."""

import itertools
import math
import re
import selectors
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from lusser.ledger import deadlines
from lusser.ledger.connections import Connection, LedgerError, QueryResult
from lusser.ledger.database import Database
from lusser.ledger.workers import in_thread

CONNECTIONS = 4
_IDLE_SECONDS = 60  # A firewall may forget a connection that is idle for longer, and tell nobody.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class PostgreSQL(Database):
    now = "extract(epoch from clock_timestamp())::float8"

    def __init__(self, url: str) -> None:
        place = re.sub(r"password=[^&]*", "", url).partition("://")[2].rpartition("@")[2]
        super().__init__(f"PostgreSQL {place.partition('?')[0]}", CONNECTIONS)
        self._url = url
        self._exists = False
        with suppress(LedgerError):  # Importing psycopg later would look like a slow server.
            self._driver_error()

    def exists(self) -> bool:
        if not self._exists:
            with self._as_ledger_error():
                seconds = deadlines.seconds_until(deadlines.current().at())
                self._exists = in_thread(self._has_tables).result(seconds)
        return self._exists

    def _open(self) -> Connection:
        connection = super()._open()
        self._exists = True
        return connection

    def _has_tables(self) -> bool:
        with closing(self._connect()) as connection:
            with connection.transaction([], False, deadlines.current().at()):
                tables = connection.tables()
            return "lusser_format" in tables

    def _connect(self) -> Connection:
        self._driver_error()
        return _Connection(self._url)

    def _driver_error(self) -> type[Exception]:
        try:
            import psycopg
        except ImportError:
            raise LedgerError(
                'A PostgreSQL ledger needs psycopg. Run `pip install "psycopg[binary]"`.'
            ) from None
        return psycopg.Error


class _Connection(Connection):
    """Sends statements in batches, through libpq's pipeline mode.

    It uses `psycopg.pq` because psycopg's cursors have no timeout, and wait for ever for a paused
    server. It keeps nothing in the session, so a pooler can stand in between.
    """

    def __init__(self, url: str) -> None:
        import psycopg

        settings: dict[str, Any] = {"connect_timeout": math.ceil(deadlines.WAIT_SECONDS)}
        settings |= psycopg.conninfo.conninfo_to_dict(url)
        # The default is the database's own encoding, and SQL_ASCII would give bytes for text.
        settings["client_encoding"] = "UTF8"
        self._psycopg = psycopg.connect(**settings, autocommit=True)
        self._libpq = self._psycopg.pgconn
        self._libpq.enter_pipeline_mode()
        self._queued: list[tuple[str, Sequence[Any], QueryResult]] = []
        self._used_at = self._deadline = time.monotonic()
        self._writes = self._durable = self._begun = False

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> QueryResult:
        if not self._begun:
            self._queue_begin()
        self._queued.append((sql, parameters, result := QueryResult(self._send)))
        return result

    def tables(self) -> set[str]:
        found = self.execute(
            "select tablename from pg_tables "
            "where tablename like 'lusser%' and schemaname = any(current_schemas(false))"
        )
        return {row["tablename"] for row in found.rows}

    def is_usable(self) -> bool:
        # An idle connection has something to read only if the server has closed it.
        recent = time.monotonic() - self._used_at < _IDLE_SECONDS
        return recent and not self._is_ready(selectors.EVENT_READ, 0)

    def close(self) -> None:
        self._psycopg.close()

    def _begin(self, locks: Sequence[str], durable: bool, deadline: float) -> None:
        self._writes, self._durable, self._deadline = bool(locks), durable, deadline
        for lock in locks:
            self.execute("select pg_advisory_xact_lock(hashtextextended(?, 0))", [f"lusser {lock}"])

    def _queue_begin(self) -> None:
        self._begun = True
        self.execute("begin isolation level read committed")
        # These limits free the server's locks after this process has stalled or given up.
        limit = math.ceil(deadlines.seconds_until(self._deadline) + 1)
        self.execute(f"set local statement_timeout = '{limit}s'")
        if self._writes:
            self.execute("set local idle_in_transaction_session_timeout = '10s'")
            if not self._durable:
                self.execute("set local synchronous_commit = off")

    def _commit(self) -> None:
        self._end("commit")
        self._send()

    def _rollback(self) -> None:
        self._end("rollback")
        self._send()

    def _end(self, statement: str) -> None:
        if self._begun:
            self.execute(statement)
            self._begun = False

    def _send(self) -> None:
        """One round trip, for everything that is queued."""
        if not self._writes:  # Reads hold no lock, so each batch can be a transaction of its own.
            self._end("commit")
        queued, self._queued = self._queued, []
        if not queued:
            return
        deadlines.seconds_until(self._deadline)  # Nothing is sent for a caller who has given up.
        for sql, parameters, _ in queued:
            values = [None if value is None else str(value).encode() for value in parameters]
            self._libpq.send_query_params(_numbered(sql).encode(), values)
        self._libpq.pipeline_sync()
        while self._libpq.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        for _, _, result in queued:
            self._read(self._next_answer(), result)
            self._next_answer()  # None, which ends one statement's answers
        self._next_answer()  # the end of the batch
        self._used_at = time.monotonic()

    def _read(self, answer: Any, result: QueryResult) -> None:
        from psycopg import OperationalError, adapt, pq

        if answer is None:
            raise OperationalError("the connection was lost")
        if answer.status not in (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK):
            # Only the first line, as the details may quote a call's arguments.
            message = answer.error_message.decode(errors="replace").partition("\n")[0]
            raise OperationalError(message.removeprefix("ERROR:"))
        rows = []
        if answer.ntuples:
            columns = [answer.fname(column).decode() for column in range(answer.nfields)]
            transformer = adapt.Transformer(self._psycopg)
            transformer.set_pgresult(answer)
            values = transformer.load_rows(0, answer.ntuples, tuple)
            rows = [dict(zip(columns, row, strict=True)) for row in values]
        result.set(rows, answer.command_tuples or 0)

    def _next_answer(self) -> Any:
        while self._libpq.is_busy():
            self._wait(selectors.EVENT_READ)
        return self._libpq.get_result()

    def _wait(self, events: int) -> None:
        if self._is_ready(events, deadlines.seconds_until(self._deadline)):
            self._libpq.consume_input()

    def _is_ready(self, events: int, seconds: float) -> bool:
        with _Selector() as selector:
            selector.register(self._libpq.socket, events)
            return bool(selector.select(seconds))


def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
