"""A key is claimed before the effect, and the result is kept after it.

A claim is never taken over. When its lease runs out, its outcome is unknown.

A claim is synced to disk before its tool starts. It is released only on one of these proofs that
nothing happened:

- The tool never started: the caller gave up first, or the framework refused the call.
- The tool raised `ToolFailure`, and so did its fallback function, if it has one.
- A person settled the call as not having happened, after its tool had stopped.

An error that a framework or an MCP server reports is no proof. Neither is a pause, a timeout, a
cancellation or a lease that ran out. A claim that timed out may still reach the ledger. Its tool
never starts, so the agent releases it once the ledger is back. If the agent dies first, the call's
outcome is unknown.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any
from uuid import uuid4

from lusser.ledger import entries, leases
from lusser.ledger.database import Database
from lusser.ledger.entries import CLAIMED, CUSTOM_KEY, IS_CLAIMED, IS_UNFINISHED, Entry, State
from lusser.util import clock

LEASE_SECONDS = 5.0


class Claim:
    """The right to run a tool once. Only `take` waits for the ledger: the rest queue a write."""

    def __init__(self, database: Database, wanted: Entry, approval_id: str | None) -> None:
        self.id = approval_id or wanted.id
        self.writing: Future[None] | None = None
        """The first attempt at the latest queued write."""
        self._database, self._wanted, self._has_approval = database, wanted, bool(approval_id)
        self._holder = f"{wanted.holder}:{uuid4().hex}"  # A run's claims share the prefix.
        self._taking = threading.Lock()
        self._sent = self._abandoned = False
        self._stop_renewing: Callable[[], None] = lambda: None

    def take(self) -> Entry | None:
        """Claim the call, using up its approval if it has one, or give the entry in the way."""
        with self._taking:
            if self._abandoned:
                return replace(self._wanted, state="withdrawn")
            if obstacle := self._take():
                return obstacle
            self._stop_renewing = leases.hold(self._database, self.id, self._holder, LEASE_SECONDS)
            return None

    def abandon(self) -> None:
        """The caller gave up on `take`, which may still commit. The tool must never be started."""
        self._abandoned = True
        self.writing = self._database.write_behind(self._release)

    def mark_unknown(self) -> None:
        """The caller has stopped waiting, and the tool is still running."""
        self._queue_move(("running",), state="unknown")

    def close(self, state: State, **outcome: Any) -> None:
        """Record how the tool ended, unless a person has settled it meanwhile."""
        outcome |= {"state": state, "finished_at": clock.now(), "alive_until": None}
        closing = self._queue_move(("running", "unknown"), **outcome)
        closing.add_done_callback(lambda _: self._stop_renewing())

    def _take(self) -> Entry | None:
        database, wanted = self._database, self._wanted
        with database.transaction(wanted.run_id, wanted.key):
            own = entries.select_lazily(database, "id = ?", self.id)
            earlier = _same_call(database, wanted)
            if obstacle := _obstacle(database, wanted, same_step=False):
                return obstacle
            taken: dict[str, Any] = {"holder": self._holder, "key": wanted.key, "alive_until": 0}
            moved = None
            if self._has_approval:
                approval = next(own, None) or replace(wanted, state="withdrawn")
                if approval.state != "approved":
                    return approval
                moved = entries.move(database, self.id, ("approved",), state="running", **taken)
            else:
                entry = replace(wanted, state="running", **taken)
                entries.add(database, entry, entries.last_turn(earlier))
            leases.renew(database, self.id, self._holder, LEASE_SECONDS)
            self._sent = True
        return replace(approval, state="withdrawn") if moved and not moved.count else None

    def _release(self) -> None:
        with self._taking:
            self._stop_renewing()
        if not self._sent:
            return
        database, run_id = self._database, self._wanted.run_id
        # The lock puts this after a `take` that timed out, and the holder limits it to that one.
        with database.transaction(run_id):
            sql = "select 1 from lusser_runs where run_id = ? and ended is null"
            if self._has_approval and database.rows(sql, run_id):
                change = "state = 'approved'"
            else:
                state = "withdrawn" if self._has_approval else "failed"
                change = f"state = '{state}', note = 'The tool was never started.'"
            database.execute(
                f"update lusser_entries set {change}, alive_until = null "
                "where id = ? and holder = ? and state = 'running'",
                *(self.id, self._holder),
            )

    def _queue_move(self, before: tuple[State, ...], **changes: Any) -> Future[None]:
        def write() -> None:
            with self._database.transaction(self.id):
                entries.move(self._database, self.id, before, **changes)

        self.writing = self._database.write_behind(write)
        return self.writing


def find_obstacle(database: Database, wanted: Entry, same_step: bool) -> Entry | None:
    with database.transaction():
        return _obstacle(database, wanted, same_step)


def _obstacle(database: Database, wanted: Entry, same_step: bool) -> Entry | None:
    """The claim on this key, or else one on this tool, in this run, that may have had an effect."""
    if wanted.key is None:
        earlier = entries.last_turn(_same_call(database, wanted)) if same_step else None
        return earlier if earlier and earlier.state in CLAIMED else None
    claims = [entries.select_lazily(database, f"key = ? and {IS_CLAIMED}", wanted.key)]
    where, parameters = "run_id = ? and tool = ?", (wanted.run_id, wanted.tool)
    if not wanted.key.startswith(CUSTOM_KEY):
        # Identical argument text is the same call, even if the tool's defaults have changed.
        twins = f"{where} and arguments = ? and {IS_CLAIMED}"
        claims.append(entries.select_lazily(database, twins, *parameters, wanted.arguments))
    unfinished = entries.select_lazily(database, f"{where} and {IS_UNFINISHED}", *parameters)
    for found in claims:
        for claim in found:
            return claim
    for other in unfinished:
        # Another holder's claim looks alive for a while after its process has died.
        foreign = (other.holder or "").partition(":")[0] != wanted.holder
        if other.state == "unknown" or (other.state == "running" and foreign):
            return other
    return None


def _same_call(database: Database, wanted: Entry) -> Iterator[Entry]:
    where = "run_id = ? and digest = ?"
    return entries.select_lazily(database, where, wanted.run_id, wanted.digest)
