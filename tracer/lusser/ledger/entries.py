"""An entry is one call's request for approval, its claim and its result.

    pending -> approved -> running -> done
       |          |           |-----> failed (it had no effect)
       |          |           '-----> unknown -> done or failed, once it is settled
       '----------'-> rejected, expired or withdrawn

A call that needs no approval starts at `running`. A tool starts only on entering `running`, and
no entry whose tool has started enters it again. That is what makes an approval single-use.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal
from uuid import uuid4

from lusser.ledger.connections import QueryResult
from lusser.ledger.database import Database
from lusser.util import clock

State = Literal[
    "pending",
    "approved",
    "rejected",
    "expired",
    "withdrawn",
    "running",
    "unknown",
    "done",
    "failed",
]
CLAIMED: tuple[State, ...] = ("running", "unknown", "done")
UNUSED: tuple[State, ...] = ("pending", "approved")
CUSTOM_KEY = "custom:"  # starts a key that spans runs
# These conditions must match the partial indexes word for word.
IS_CLAIMED = "state in ('running', 'unknown', 'done')"
IS_UNFINISHED = "state in ('pending', 'approved', 'running', 'unknown')"


@dataclass(kw_only=True)
class Entry:
    id: str = field(default_factory=lambda: uuid4().hex[:16])
    run_id: str
    digest: str  # of the tool and its validated arguments
    turn: int = 1  # its position among the entries with this run and digest
    step: int
    agent: str
    tool: str
    key: str | None  # at most one effect for each; None if the call only needs approval
    arguments: str  # JSON, exactly as given
    shown: str  # JSON, validated, with secrets masked
    principal: str | None
    roles: str  # JSON
    call_id: str | None
    confidence: float | None
    earlier_flags: str  # JSON
    requested_at: float
    state: State = "pending"
    role: str | None = None  # the role that the approver must have
    expires_at: float | None = None  # None if no approval was asked for
    approved: int | None = None
    decided_by: str | None = None
    decided_at: float | None = None
    reason: str | None = None
    announced: int = 0  # whether the application has been told of the decision
    holder: str | None = None  # the open run that claimed it, ":", and a token for the claim
    alive_until: float | None = None  # on the database's clock; renewed while the tool runs
    finished_at: float | None = None
    result: str | None = None  # JSON
    fallback: int = 0
    settled_by: str | None = None
    note: str | None = None
    conversation: str | None = None  # not a column: it is read from the run's profile


_STORED = [column.name for column in fields(Entry) if column.name != "conversation"]
_PROFILE = "select profile from lusser_runs where lusser_runs.run_id = lusser_entries.run_id"
_COLUMNS = f"{', '.join(_STORED)}, ({_PROFILE}) as profile"


def select(database: Database, where: str, *parameters: Any) -> list[Entry]:
    """Entries, oldest first, in the state that time has left them in."""
    return list(select_lazily(database, where, *parameters))


def select_lazily(database: Database, where: str, *parameters: Any) -> Iterator[Entry]:
    """As `select`, sharing a round trip with the statements given before the result is read."""
    result = database.execute(
        f"select {_COLUMNS}, alive_until > {database.now} as alive from lusser_entries "
        f"where {where} order by requested_at, step, turn",
        *parameters,
    )
    return _entries(result)


def _entries(result: QueryResult) -> Iterator[Entry]:
    for row in result.rows:
        if not row.pop("alive"):
            row["alive_until"] = None
            if row["state"] == "running":  # Its process died.
                row["state"] = "unknown"
        if row["state"] in UNUSED and row["expires_at"] <= clock.now():
            row["state"] = "expired"
        profile = json.loads(row.pop("profile") or "{}")
        yield Entry(**row, conversation=profile.get("conversation"))


def by_id(database: Database, id: str) -> Entry | None:
    return next(iter(select(database, "id = ?", id)), None)


def latest(database: Database, run_id: str, digest: str) -> Entry | None:
    return last_turn(select(database, "run_id = ? and digest = ?", run_id, digest))


def last_turn(found: Iterable[Entry]) -> Entry | None:
    return max(found, key=lambda entry: entry.turn, default=None)


def add(database: Database, entry: Entry, earlier: Entry | None) -> None:
    """`earlier` is the latest entry of the same run and digest."""
    entry.turn = earlier.turn + 1 if earlier else 1
    database.insert("lusser_entries", {name: getattr(entry, name) for name in _STORED})


def move(database: Database, id: str, before: tuple[State, ...], **changes: Any) -> QueryResult:
    """Change an entry if it is still in one of the states `before`. The count says if it was."""
    columns = ", ".join(f"{column} = ?" for column in changes)
    states = ", ".join("?" * len(before))
    sql = f"update lusser_entries set {columns} where id = ? and state in ({states})"
    return database.execute(sql, *changes.values(), id, *before)
