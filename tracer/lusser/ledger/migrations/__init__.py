"""Brings a ledger's tables up to date, with the numbered SQL files in this folder.

Each file is applied once, in one transaction with the record of it, so a kill or a full disk
leaves it applied wholly or not at all. Its statements must serve both databases.

Agents of several releases share a ledger, so two numbers are kept:

- `lusser_migrations` lists the files applied after the first. A release ignores those that it
  does not know.
- `lusser_format` says which releases can still use the ledger. Release 0.1 needs it to be 1.

So a migration only adds: a table, an index, or a column that has a default. It adds no column to
`lusser_entries`, as release 0.1 fails on one that it does not know.
"""

import logging
import time
from pathlib import Path

from lusser.ledger import deadlines
from lusser.ledger.connections import Connection, LedgerError
from lusser.util import clock

FORMAT_VERSION = 1
FOLDER = Path(__file__).parent
LONGEST_SECONDS = 600  # A migration goes on after the call that began it has been refused.
_log = logging.getLogger("lusser")


def migrate(connection: Connection, name: str) -> None:
    """A ledger that is up to date is only read."""
    with connection.transaction([], False, time.monotonic() + deadlines.WAIT_SECONDS):
        applied = _applied(connection, name)
    files = sorted(FOLDER.glob("[0-9]*.sql"))
    for number, file in enumerate(files, 1):
        if number > applied:
            with connection.transaction(["format"], True, time.monotonic() + LONGEST_SECONDS):
                if number > _applied(connection, name):  # Another agent may have been quicker.
                    if applied:
                        told = "Migrating the ledger at %s: step %d of %d."
                        _log.warning(told, name, number, len(files))
                    _apply(connection, number, file)


def _applied(connection: Connection, name: str) -> int:
    """The number of the latest migration. Raises if this release cannot use the ledger."""
    tables = connection.tables()
    if "lusser_format" not in tables:
        return 0
    version = _greatest(connection, "version", "lusser_format")
    if version != FORMAT_VERSION:
        raise LedgerError(
            f"The ledger at {name} has format {version}, and this Lusser reads format "
            f"{FORMAT_VERSION}. Upgrade Lusser."
        )
    if "lusser_migrations" not in tables:
        return 1
    return _greatest(connection, "number", "lusser_migrations") or 1


def _greatest(connection: Connection, column: str, table: str) -> int | None:
    (row,) = connection.execute(f"select max({column}) as found from {table}").rows
    found: int | None = row["found"]
    return found


def _apply(connection: Connection, number: int, file: Path) -> None:
    for statement in file.read_text(encoding="utf-8").split(";\n"):
        if statement.strip():
            connection.execute(statement)
    if number > 1:
        connection.execute(
            "create table if not exists lusser_migrations "
            "(number integer primary key, applied_at double precision not null)"
        )
        connection.execute("insert into lusser_migrations values (?, ?)", [number, clock.now()])
