"""Finds a call's earlier entries across runs, for a caller that does not know their run's id."""

from typing import NamedTuple

from lusser.ledger import entries, runs
from lusser.ledger.database import Database
from lusser.ledger.entries import IS_UNFINISHED, Entry


class Earlier(NamedTuple):
    entry: Entry
    run_ended: bool
    ledgered: dict[str, int]  # what its run has saved of `RunState.steps`


def find(database: Database, prefix: str, tool: str, digest: str, since: float) -> list[Earlier]:
    """The tool's unfinished entries, and this call's that closed after `since`; the latest first.

    It searches the runs whose id is `prefix`, a dash and hexadecimal digits.
    """
    if not database.exists():
        return []
    # A range, as `like` would not use the indexes.
    ours, bounds = "run_id > ? and run_id < ?", (prefix, f"{prefix}z")
    closed = f"{ours} and digest = ? and coalesce(finished_at, decided_at) > ?"
    with database.transaction():
        found = [
            *entries.select(database, closed, *bounds, digest, since),
            *entries.select(database, f"{ours} and tool = ? and {IS_UNFINISHED}", *bounds, tool),
        ]
        rows = {id: runs._get(database, id) for id in {entry.run_id for entry in found}}
    return [
        Earlier(entry, bool(row["ended"]), row["memory"].get("ledgered", {}))
        for entry in sorted(found, key=lambda entry: -entry.requested_at)
        if (row := rows[entry.run_id])
    ]
