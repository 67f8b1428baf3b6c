"""Deletes old runs from the ledger, and backs it up."""

import math
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from lusser.ledger import entries
from lusser.ledger.connections import LedgerError, Row
from lusser.ledger.database import Database
from lusser.ledger.entries import CUSTOM_KEY, UNUSED, Entry
from lusser.ledger.runs import FORGOTTEN
from lusser.ledger.sqlite import SQLite


def forget(
    database: Database,
    *,
    before: float = math.inf,
    matching: Callable[[str, str | None], bool] = lambda run_id, principal: True,
) -> int:
    """Forget runs last used before a Unix time, of those whose id and principal match.

    No effect becomes repeatable. A run that has had one is forgotten only if it has ended, and
    its id is kept so that it cannot start again. A custom key spans runs, so its claim stays,
    without the arguments. Returns the number of runs forgotten.
    """
    if not database.exists():
        return 0
    with database.transaction():
        old = database.rows(
            "select run_id, principal from lusser_runs "
            "where updated_at < ? and coalesce(ended, '') != ?",
            *(before, FORGOTTEN),
        )
    chosen = [row["run_id"] for row in old if matching(row["run_id"], row["principal"])]
    count = sum(_forget_run(database, run_id, before) for run_id in chosen)
    if count and isinstance(database, SQLite):
        database.compact()
    return count


def _forget_run(database: Database, run_id: str, before: float) -> bool:
    with database.transaction(run_id, durable=False):
        sql = "select ended from lusser_runs where run_id = ? and updated_at < ?"
        runs = database.rows(sql, run_id, before)
        found = entries.select(database, "run_id = ?", run_id)
        if not runs or any(_is_live(entry, runs[0]) for entry in found):
            return False
        database.rows(
            "delete from lusser_entries "
            "where run_id = ? and not (state = 'done' and coalesce(key, '') like ?)",
            *(run_id, f"{CUSTOM_KEY}%"),
        )
        database.rows(
            "update lusser_entries set arguments = '{}', shown = '{}' where run_id = ?", run_id
        )
        database.rows("delete from lusser_conversations where run_id = ?", run_id)
        if found:
            database.rows(
                "update lusser_runs set ended = ?, principal = null, profile = '{}', memory = '{}' "
                "where run_id = ?",
                *(FORGOTTEN, run_id),
            )
        else:
            database.rows("delete from lusser_runs where run_id = ?", run_id)
        return True


def _is_live(entry: Entry, run: Row) -> bool:
    in_progress = entry.state in (*UNUSED, "running", "unknown")
    return in_progress or (entry.state == "done" and not run["ended"])


def back_up(database: Database, target: Path) -> bool:
    """Copy a SQLite ledger as of one moment, while agents go on using it.

    Returns False, and writes nothing, if there is no ledger yet or it is in PostgreSQL.
    """
    if not isinstance(database, SQLite) or not database.exists():
        return False
    os.close(os.open(target, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with (
            closing(sqlite3.connect(database.path)) as source,
            closing(sqlite3.connect(target)) as copy,
        ):
            source.backup(copy)
    except sqlite3.Error as error:
        target.unlink()
        raise LedgerError(
            f"The ledger at {database.name} cannot be copied ({error}). Check the free space."
        ) from None
    return True
