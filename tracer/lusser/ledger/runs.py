"""Runs that can be resumed: who they are, and what they have spent."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lusser.errors import UsageError
from lusser.ledger import entries
from lusser.ledger.connections import Row
from lusser.ledger.database import Database
from lusser.ledger.entries import IS_UNFINISHED, Entry
from lusser.util import clock

COUNTERS = ("steps", "calls", "retries", "turns", "tokens", "cost_usd", "unpriced")
FORGOTTEN = "forgotten"
_SPEND = (
    f"update lusser_runs set {', '.join(f'{name} = {name} + ?' for name in COUNTERS)}, "
    "seconds = case when seconds > ? then seconds else ? end, updated_at = ? where run_id = ?"
)


@dataclass
class Spending:
    """Amounts to add to a run's counters, and the seconds that the run has used in all."""

    amounts: Mapping[str, float]
    seconds: float
    at: float = field(default_factory=lambda: clock.now())
    sent: bool = False


def join(database: Database, run_id: str, profile: Row) -> tuple[Row, list[Entry]]:
    """Enter a run, or resume it: its row, and its entries. What `profile` omits is kept."""
    with database.transaction(run_id, durable=False):
        database.execute(
            "insert into lusser_runs (run_id, principal, profile, updated_at) values (?, ?, ?, ?) "
            "on conflict do nothing",
            *(run_id, profile["principal"], json.dumps(profile), clock.now()),
        )
        row = _get(database, run_id)
        assert row
        if row["ended"] == FORGOTTEN:
            return row | {"profile": profile}, []
        _check_identity(run_id, row["profile"], profile)
        row["profile"] |= {name: value for name, value in profile.items() if value is not None}
        sql = "update lusser_runs set profile = ?, updated_at = ? where run_id = ?"
        database.execute(sql, json.dumps(row["profile"]), clock.now(), run_id)
        found = entries.select_lazily(database, "run_id = ?", run_id)
    return row, list(found)


def add_labels(database: Database, run_id: str, labels: Row) -> None:
    """Add to a run's profile what became known after it joined."""
    with database.transaction(run_id, durable=False):
        if (row := _get(database, run_id)) and row["ended"] != FORGOTTEN:
            known = {name: value for name, value in row["profile"].items() if value is not None}
            sql = "update lusser_runs set profile = ? where run_id = ?"
            database.execute(sql, json.dumps(row["profile"] | labels | known), run_id)


def profile_of(database: Database, run_id: str) -> Row:
    with database.transaction():
        row = _get(database, run_id)
    return row["profile"] if row else {}


def has_conversation(database: Database, run_id: str) -> bool:
    """Whether the run is one of Lusser's own model loop."""
    with database.transaction():
        return bool(database.rows("select 1 from lusser_conversations where run_id = ?", run_id))


def spend(database: Database, run_id: str, spending: Spending) -> Row:
    """Add to what the run has spent, and give the totals over every process that is in it."""
    added = [spending.amounts.get(name, 0) for name in COUNTERS]
    sql, parameters = _SPEND, [*added, spending.seconds, spending.seconds, spending.at, run_id]
    if spending.sent:  # An attempt that timed out may have committed. If so, it set `updated_at`.
        sql, parameters = f"{sql} and updated_at != ?", [*parameters, spending.at]
    spending.sent = True
    with database.transaction(run_id, durable=False):
        database.execute(sql, *parameters)
        sql = f"select {', '.join(COUNTERS)}, ended from lusser_runs where run_id = ?"
        totals = database.execute(sql, run_id)
    return totals.rows[0] if totals.rows else {"ended": FORGOTTEN}


def end(database: Database, run_id: str, reason: str) -> list[Row]:
    """From now on the run only replays. Gives the requests that this withdraws."""
    unused = "run_id = ? and state in ('pending', 'approved') and expires_at > ?"
    note, now = f"The run ended ({reason}).", clock.now()
    with database.transaction(run_id):
        sql = "update lusser_runs set ended = ? where run_id = ? and ended is null"
        database.execute(sql, reason, run_id)
        found = database.execute(f"select id, tool from lusser_entries where {unused}", run_id, now)
        sql = f"update lusser_entries set state = 'withdrawn', note = ? where {unused}"
        database.execute(sql, note, run_id, now)
    return found.rows


def leave(database: Database, run_id: str, memory: Mapping[str, Row]) -> list[Entry]:
    """Keep what the run has learned, beside what other processes kept. Gives its open entries."""
    with database.transaction(run_id, durable=False):
        if (row := _get(database, run_id)) and row["ended"] != FORGOTTEN:
            merged = {part: row["memory"].get(part, {}) | memory[part] for part in memory}
            sql = "update lusser_runs set memory = ? where run_id = ?"
            database.execute(sql, json.dumps(merged), run_id)
        found = entries.select_lazily(database, f"run_id = ? and {IS_UNFINISHED}", run_id)
    return list(found)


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
