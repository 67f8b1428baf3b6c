"""What every call of a run shares, and its link to the ledger."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any
from uuid import uuid4

from lusser.budget import Budget, Stopwatch
from lusser.calls.drivers import Driver
from lusser.calls.memory import Memory
from lusser.calls.trouble import report
from lusser.fingerprints import fingerprinter
from lusser.ledger import Database, LedgerError, Location, open_ledger
from lusser.ledger import runs as ledger_runs
from lusser.ledger.entries import UNUSED
from lusser.policy import Principal

FINISHED = "finished"
_RETRY_SECONDS = 30  # for which calls that can do without an unreachable ledger leave it alone
_log = logging.getLogger("lusser")


class RunState:
    """A run joins the ledger if it was given an id, or when a call first needs the ledger."""

    def __init__(
        self,
        run_id: str | None,
        principal: Principal | None,
        budget: Budget | None,
        location: Location | Database,
        **labels: Any,
    ) -> None:
        self.run_id = uuid4().hex if run_id is None else run_id
        self.principal = principal
        self.budget = budget or Budget()
        self.labels = labels  # agent, task, version, conversation and expected_tools
        self.named = run_id is not None
        self.joined = False
        self.holder = uuid4().hex  # marks the claims that are ours
        self.ended: str | None = None  # FINISHED, or the limit that was reached
        self.stopped_here = False
        self.stopwatch = Stopwatch()
        self.memory = Memory()
        self.fingerprint = fingerprinter()
        self.spent: dict[str, Any] = dict.fromkeys(ledger_runs.COUNTERS, 0)

        # The calls that use the ledger, by digest.
        self.steps: dict[str, int] = {}
        self.unrepeated: set[str] = set()  # made before the run was resumed, and not since
        self.waiting: set[str] = set()
        self.asked: set[str] = set()  # for which a person's approval was sought
        self.done_steps: set[int] = set()  # the numbers of those that have a stored result

        self._given_budget = budget
        self._location = location
        self._unsaved: dict[str, float] = {}
        self._retry_at = 0.0
        self._lock = threading.RLock()
        self._database: Database | None = None

    def time_left(self) -> float:
        return self.stopwatch.left(self.budget.timeout)

    async def update(self, driver: Driver, change: Callable[..., Any], *args: Any) -> Any:
        """Call one of the methods below, off the event loop if it may wait for the ledger."""
        return await driver.block(change, *args) if self.named or self.joined else change(*args)

    def ledger(self) -> Database:
        """The ledger, with this run in it. Raises if that cannot be done."""
        with self._lock:
            if self._database is None:
                self._database = open_ledger(self._location)
            if not self.joined:
                self._join(self._database)
            return self._database

    def begin(self) -> None:
        if self.named:
            self._if_reachable(lambda _: None)

    def spend(self, amounts: dict[str, Any]) -> dict[str, Any]:
        """Add to the run's counters. Gives their totals, and `ended`, at that moment."""
        with self._lock:
            for name, amount in amounts.items():
                self.spent[name] += amount
                self._unsaved[name] = self._unsaved.get(name, 0) + amount
            if self.joined:
                self._if_reachable(self._save)
            return self.spent | {"ended": self.ended}

    def end(self, reason: str) -> None:
        with self._lock:
            if self.ended is None:
                self.ended, self.stopped_here = reason, reason != FINISHED
                if self.joined:
                    self._retry_at = 0
                    self._if_reachable(self._save_ending)

    def disown_claims(self) -> None:
        self.holder = uuid4().hex

    def leave(self) -> float | None:
        """Save the run. If it waits for a person: until when, which may be for ever."""
        with self._lock:
            self.stopwatch.wake()
            if not self.joined:
                return math.inf if self.waiting else None
            kept = self.memory.to_keep() | {"ledgered": self.steps.copy()}
            self._if_reachable(self._save)
            left = self._if_reachable(lambda ledger: ledger_runs.leave(ledger, self.run_id, kept))
        if approvals := [entry.expires_at for entry in left or () if entry.state in UNUSED]:
            return float(max(approvals))
        # Otherwise a call can wait behind an unknown outcome, of this run or of one with its key.
        in_doubt = left is None or any(entry.state == "unknown" for entry in left)
        return math.inf if (self.waiting if in_doubt else self.waiting - self.asked) else None

    def _join(self, ledger: Database) -> None:
        profile = self.labels | {
            "principal": self.principal and self.principal.id,
            "roles": self.principal and sorted(self.principal.roles),
            "budget": self._given_budget and asdict(self._given_budget),
        }
        row, entries = ledger_runs.join(ledger, self.run_id, profile)
        self.labels = {name: row["profile"].get(name) for name in self.labels}
        self.budget = Budget(**row["profile"].get("budget") or {})
        self.stopwatch.add(row["seconds"])
        self.memory.recall(row["memory"])
        self.steps |= row["memory"].get("ledgered", {}) | {e.digest: e.step for e in entries}
        self.unrepeated = set(row["memory"].get("ledgered", {})) | {e.digest for e in entries}
        self.asked |= {entry.digest for entry in entries if entry.expires_at is not None}
        self.done_steps |= {entry.step for entry in entries if entry.state == "done"}
        self.joined = True
        self._save(ledger)
        if self.ended:
            self._save_ending(ledger)

    def _save_ending(self, ledger: Database) -> None:
        for withdrawn in ledger_runs.end(ledger, self.run_id, str(self.ended)):
            if self.ended == FINISHED:  # A hard stop is told of already.
                _log.warning(
                    "finish() withdrew the approval for %(tool)s (%(id)s), which never ran. "
                    "To wait for it, leave the run's block without finish().",
                    withdrawn,
                )

    def _save(self, ledger: Database) -> None:
        totals = ledger_runs.spend(ledger, self.run_id, self._unsaved, self.stopwatch.used())
        self._unsaved.clear()
        ended = totals.pop("ended")
        self.ended = self.ended or ended
        self.spent |= totals

    def _if_reachable(self, work: Callable[[Database], Any]) -> Any:
        if time.monotonic() < self._retry_at:
            return None
        try:
            return work(self.ledger())
        except LedgerError as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            report("The run's progress was not saved", error)
            return None
