"""Runs that can be resumed: who they are, and what they have spent."""

import json
from collections.abc import Mapping
from typing import Any

from lusser import clock
from lusser.errors import UsageError
from lusser.ledger import entries
from lusser.ledger.database import Database, Row
from lusser.ledger.entries import IS_UNFINISHED, Entry

COUNTERS = ("steps", "calls", "retries", "turns", "tokens", "cost_usd", "unpriced")
FORGOTTEN = "forgotten"
_SPEND = (
    f"update lusser_runs set {', '.join(f'{name} = {name} + ?' for name in COUNTERS)}, "
    "seconds = case when seconds > ? then seconds else ? end, updated_at = ? "
    f"where run_id = ? returning {', '.join(COUNTERS)}, ended"
)


def join(database: Database, run_id: str, profile: Row) -> tuple[Row, list[Entry]]:
    """Enter a run, or resume it: its row, and its entries. What `profile` omits is kept."""
    with database.transaction(run_id, durable=False):
        row = _get(database, run_id)
        if row is None:
            new = {"run_id": run_id, "principal": profile["principal"], "profile": "{}"}
            database.insert("lusser_runs", new | {"updated_at": clock.now()})
        elif row["ended"] == FORGOTTEN:
            return row | {"profile": profile}, []
        else:
            _check_identity(run_id, row["profile"], profile)
            given = {name: value for name, value in profile.items() if value is not None}
            profile = row["profile"] | given
        sql = "update lusser_runs set profile = ? where run_id = ? returning *"
        row = _parsed(database.rows(sql, json.dumps(profile), run_id)[0])
        return row, entries.select(database, "run_id = ?", run_id)


def profile_of(database: Database, run_id: str) -> Row:
    with database.transaction():
        row = _get(database, run_id)
    return row["profile"] if row else {}


def spend(database: Database, run_id: str, amounts: Mapping[str, float], seconds: float) -> Row:
    """Add to what the run has spent, and give the totals over every process that is in it."""
    added = [amounts.get(name, 0) for name in COUNTERS]
    with database.transaction(run_id, durable=False):
        totals = database.rows(_SPEND, *added, seconds, seconds, clock.now(), run_id)
    return totals[0] if totals else {"ended": FORGOTTEN}


def end(database: Database, run_id: str, reason: str) -> list[Row]:
    """From now on the run only replays. Gives the requests that this withdraws."""
    with database.transaction(run_id):
        sql = "update lusser_runs set ended = ? where run_id = ? and ended is null"
        database.rows(sql, reason, run_id)
        return database.rows(
            "update lusser_entries set state = 'withdrawn', note = ? "
            "where run_id = ? and state in ('pending', 'approved') and expires_at > ? "
            "returning id, tool",
            *(f"The run ended ({reason}).", run_id, clock.now()),
        )


def leave(database: Database, run_id: str, memory: Mapping[str, Row]) -> list[Entry]:
    """Keep what the run has learned, beside what other processes kept. Gives its open entries."""
    with database.transaction(run_id, durable=False):
        if (row := _get(database, run_id)) and row["ended"] != FORGOTTEN:
            merged = {part: row["memory"].get(part, {}) | memory[part] for part in memory}
            sql = "update lusser_runs set memory = ? where run_id = ?"
            database.rows(sql, json.dumps(merged), run_id)
        return entries.select(database, f"run_id = ? and {IS_UNFINISHED}", run_id)


def _get(database: Database, run_id: str) -> Row | None:
    found = database.rows("select * from lusser_runs where run_id = ?", run_id)
    return _parsed(found[0]) if found else None


def _parsed(row: Row) -> Row:
    return row | {column: json.loads(row[column]) for column in ("profile", "memory")}


def _check_identity(run_id: str, stored: Row, given: Mapping[str, Any]) -> None:
    for name in ("agent", "task", "principal"):
        omitted = name == "task" and given[name] is None
        if stored[name] != given[name] and not omitted:
            raise UsageError(
                f"Run {run_id!r} belongs to another {name}. "
                f"Resume it with the {name} that it began with, or use a new run_id."
            )
