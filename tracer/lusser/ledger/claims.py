"""A key is claimed before the effect, and the result is kept after it.

A claim is never taken over. Its lease only tells a tool that is still running from one whose
process died, whose outcome is then unknown.
"""

import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lusser import clock
from lusser.ledger import entries
from lusser.ledger.database import Database, LedgerError
from lusser.ledger.entries import CLAIMED, CUSTOM_KEY, IS_CLAIMED, IS_UNFINISHED, Entry, State

LEASE_SECONDS = 5.0


class Claim:
    """The right to run a tool once. It renews its lease until it is closed."""

    def __init__(self, database: Database, id: str) -> None:
        self.id = id
        self._database = database
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, name="lusser-claim", daemon=True).start()

    def doubt(self) -> None:
        """The caller has stopped waiting, and the tool is still running."""
        with self._database.transaction(self.id):
            entries.move(self._database, self.id, ("running",), state="unknown")

    def close(self, state: State, **outcome: Any) -> bool:
        """Record how the tool ended. False if a person has settled it meanwhile."""
        self._closed.set()
        with self._database.transaction(self.id):
            outcome |= {"state": state, "finished_at": clock.now(), "alive_until": None}
            return entries.move(self._database, self.id, ("running", "unknown"), **outcome)

    def _keep_alive(self) -> None:
        while not self._closed.wait(LEASE_SECONDS / 5):
            with suppress(LedgerError), self._database.transaction(self.id, durable=False):
                if not self._closed.is_set():
                    _renew(self._database, self.id)


def find_obstacle(database: Database, wanted: Entry, same_step: bool) -> Entry | None:
    with database.transaction():
        return _obstacle(database, wanted, same_step)


def claim(database: Database, wanted: Entry, approval_id: str | None) -> Claim | Entry:
    """Claim the call, using up its approval if it has one, or give the entry that is in the way."""
    with database.transaction(wanted.run_id, wanted.key):
        if obstacle := _obstacle(database, wanted, same_step=False):
            return obstacle
        if approval_id is None:
            entries.add(database, replace(wanted, state="running"))
        else:
            approval = entries.by_id(database, approval_id)
            taken = {"state": "running", "holder": wanted.holder, "key": wanted.key}
            if approval is None:
                return replace(wanted, state="withdrawn")
            if approval.state != "approved":
                return approval
            if not entries.move(database, approval_id, ("approved",), **taken):
                return replace(approval, state="withdrawn")
        _renew(database, approval_id or wanted.id)
    return Claim(database, approval_id or wanted.id)


def _obstacle(database: Database, wanted: Entry, same_step: bool) -> Entry | None:
    """The claim on this key, or else one on this tool, in this run, that may have had an effect."""
    if wanted.key is None:
        earlier = entries.latest(database, wanted.run_id, wanted.digest) if same_step else None
        return earlier if earlier and earlier.state in CLAIMED else None
    for same_key in entries.select(database, f"key = ? and {IS_CLAIMED}", wanted.key):
        return same_key
    if not wanted.key.startswith(CUSTOM_KEY):
        # The same words are the same call, even if a new release gives them another default.
        where = f"run_id = ? and tool = ? and arguments = ? and {IS_CLAIMED}"
        for twin in entries.select(database, where, wanted.run_id, wanted.tool, wanted.arguments):
            return twin
    where = f"run_id = ? and tool = ? and {IS_UNFINISHED}"
    for other in entries.select(database, where, wanted.run_id, wanted.tool):
        # Another holder's claim looks alive for a while after its process has died.
        foreign = other.state == "running" and other.holder != wanted.holder
        if other.state == "unknown" or foreign:
            return other
    return None


def _renew(database: Database, id: str) -> None:
    sql = f"update lusser_entries set alive_until = {database.now} + ? where id = ?"
    database.rows(sql, LEASE_SECONDS, id)
