"""What every call of a run shares, and its link to the ledger."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Protocol, TypeVar
from uuid import uuid4

from lusser.budget import Budget
from lusser.context.outcomes import Outcome
from lusser.context.step_history import StepHistory
from lusser.context.stopwatch import Stopwatch
from lusser.context.waiting import BRIEF_SECONDS, LedgerWaiter
from lusser.errors import RunStopped, UsageError
from lusser.ledger import Database, LedgerError, Location, deadlines
from lusser.ledger import runs as ledger_runs
from lusser.ledger.claims import Claim
from lusser.ledger.entries import UNUSED, Entry
from lusser.policy import Principal
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import BLOCKING, Driver, on_event_loop
from lusser.runtime.scope import current_scope
from lusser.util.fingerprints import fingerprinter

T = TypeVar("T")
Counters = dict[str, Any]
FINISHED = "finished"
_log = logging.getLogger("lusser")


class Replay(Protocol):
    """Answers a run's calls from a saved case, in place of its tools."""

    live: Collection[str]  # the tools that run all the same

    def answer(self, call: Any) -> Outcome | None:
        """None if the tool is live."""

    def note(self, step: Any) -> None:
        """Gets every step of the run."""


class RunState:
    """A run joins the ledger if it was given an id, or when a call first needs the ledger.

    A change is made here at once, and a worker saves it. Only `ledger` and the async methods wait.
    """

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
        self.joined = False  # whether the run has a row in the ledger
        self.entered = self.left = False  # the run's `with` block
        self.left_as: dict[str, str | None] = {}  # the "ending" and "reason" on the run's span
        self.holder = uuid4().hex  # identifies this run's claims in the ledger
        self.ended: str | None = None  # FINISHED, or the limit that was reached
        self.stopped_here = False
        self.replay: Replay | None = None  # set only in the trial of a case
        self.stopwatch = Stopwatch()
        self.memory = StepHistory()
        self.top_messages: list[Any] = []  # the outermost agent's, as evidence for its sub-agents
        self.fingerprint = fingerprinter()
        self.spent: Counters = dict.fromkeys(ledger_runs.COUNTERS, 0)

        # The calls that use the ledger, by digest.
        self.steps: dict[str, int] = {}
        self.unrepeated: set[str] = set()  # calls from before a resume, not yet repeated
        self.waiting: set[str] = set()
        self.asked: set[str] = set()  # calls for which approval was requested
        self.done_steps: set[int] = set()  # numbers of the steps that have a stored result

        self._given_budget = budget
        self._waiter = LedgerWaiter(location)
        self._lock = threading.RLock()  # It is never held while the ledger is asked.
        self._spent_elsewhere = self.spent.copy()  # the part of `spent` from other processes
        self._ending_is_saved = self._told_of_stall = False
        self._unsaved_memory: dict[str, Any] | None = None
        self._unsaved_labels: dict[str, Any] = {}
        self._open_entries: list[Entry] | None = None  # unfinished entries, once the run is left
        self._reset_saving()

    def adopt_limits(self, other: "RunState") -> None:
        """Take the principal of a run that joins this one, and its budget if this one has none."""
        self.principal = other.principal or self.principal
        if self._given_budget is None and other._given_budget:
            self.budget = self._given_budget = other._given_budget

    def time_left(self) -> float:
        return self.stopwatch.left(self.budget.timeout)

    def nearest_deadline(self) -> float:
        """Seconds until the run's deadline, or an earlier one of an enclosing run or tool."""
        scope = current_scope()
        return min(self.time_left(), scope.time_left() if scope else math.inf)

    def require_entered(self) -> None:
        if self.left or not self.entered:
            raise UsageError("This run is not open. Use it inside its `with` block.")

    def require_not_ended(self) -> None:
        if self.ended:
            raise RunStopped(self.ended)

    @property
    def stalled(self) -> bool:
        """Whether a ledger operation of this run failed, and no save has succeeded since."""
        return self._waiter.stalled_since is not None

    @property
    def lacks_history(self) -> bool:
        """Whether the ledger may hold steps and pauses of this run that are not known here."""
        return self.named and not self.joined

    def ledger(self) -> Database:
        """The ledger, with this run in it. Until the run has joined, call it only in `block`."""
        if not self.joined:
            self._save()
        return self._waiter.database

    async def block(self, driver: Driver, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses the ledger, within the ledger's deadline and the run's."""
        return await self._waiter.query(driver, self.nearest_deadline(), function, *args)

    async def join(self, driver: Driver) -> Database:
        """As `ledger`, but safe to call on an event loop. A request must find the run's labels."""
        if not self.joined or self._unsaved_labels:
            await self.block(driver, self._save)
        return self.ledger()

    def add_labels(self, **labels: Any) -> None:
        """Set the labels that the run lacks. They go to the ledger with the next save."""
        with self._lock:
            if new := {k: v for k, v in labels.items() if v and self.labels.get(k) is None}:
                self.labels = self.labels | new
                self._unsaved_labels = self._unsaved_labels | new

    async def begin(self, driver: Driver) -> None:
        if self.lacks_history:
            saving = self._queue_save()
            await self._wait(driver, saving)
            if saving and saving.done() and isinstance(error := saving.exception(), UsageError):
                raise error

    def spend(self, amounts: Counters) -> Counters:
        """Add to the run's counters. Gives their totals, and `ended`, as known here."""
        with self._lock:
            for name, amount in amounts.items():
                self.spent[name] += amount
                self._unsaved[name] = self._unsaved.get(name, 0) + amount
            self._queue_save()
            return self.spent | {"ended": self.ended}

    async def charge(self, driver: Driver, amounts: Counters) -> Counters:
        """As `spend`, with what other processes have spent, if the ledger answers."""
        with self._lock:
            totals, saving, before = self.spend(amounts), self._saving, self._spent_elsewhere
        if saving and not _on_loop(driver) and await self._wait(driver, saving):
            for name, elsewhere in saving.result().items():
                totals[name] += elsewhere - before[name]
            totals["ended"] = totals["ended"] or (None if self.stopped_here else self.ended)
        return totals

    async def end(self, driver: Driver, reason: str) -> None:
        """End the run for good, and wait for that to be saved. The first reason counts."""
        with self._lock:
            if self.ended is None:
                self.ended, self.stopped_here = reason, reason != FINISHED
                self._queue_save()
        await self.saved(driver)

    async def saved(self, driver: Driver) -> None:
        """Wait for the changes so far to be saved. Sync code on an event loop does not wait."""
        if self._saving and not _on_loop(driver):
            await (self._wait_at_end if self.ended else self._wait)(driver, self._saving)

    async def claim_written(self, driver: Driver, claim: Claim, most: float) -> None:
        """Wait for the claim's latest write to reach the ledger."""
        most = min(most, max(self.nearest_deadline(), BRIEF_SECONDS))
        written = False
        try:
            assert claim.writing
            written = await self._waiter.wait_for(
                driver, claim.writing, most=most, through_stall=True
            )
        finally:
            if not written:  # A new holder id makes later calls wait for this claim.
                self.holder = uuid4().hex

    async def leave(self, driver: Driver, most: float) -> None:
        """Save the run, and wait for the save for up to `most` seconds."""
        self.stopwatch.wake()
        if self.named or self.joined:
            self._unsaved_memory = self.memory.to_keep() | {"ledgered": self.steps.copy()}
            await self._wait_at_end(driver, self._queue_save(), most)

    def waits_until(self) -> float | None:
        """The Unix time until which the run waits for a person. None if it does not wait."""
        left = self._open_entries
        if approvals := [entry.expires_at or 0 for entry in left or () if entry.state in UNUSED]:
            return max(approvals)
        # Otherwise a call can wait behind an unknown outcome, of this run or of one with its key.
        in_doubt = left is None or any(entry.state == "unknown" for entry in left)
        return math.inf if (self.waiting if in_doubt else self.waiting - self.asked) else None

    async def _wait(self, driver: Driver, saving: Future[Counters] | None) -> bool:
        if saving is None or self.stalled:
            return False
        most = max(self.nearest_deadline(), BRIEF_SECONDS)
        return await self._waiter.wait_for(driver, saving, most=most)

    async def _wait_at_end(
        self, driver: Driver, saving: Future[Counters] | None, most: float = math.inf
    ) -> None:
        """The last save is worth a longer wait if a person's answer depends on it."""
        if saving:
            most = min(most, BRIEF_SECONDS) if self.stalled else most
            through_stall = bool(self.asked or self.waiting)
            await self._waiter.wait_for(driver, saving, most=most, through_stall=through_stall)

    def _reset_saving(self) -> None:
        self._process = os.getpid()
        self._saving_lock = threading.Lock()  # One thread at a time saves the run.
        self._saving: Future[Counters] | None = None
        self._is_queued = False  # whether `_saving` has yet to collect the changes
        self._unsaved: Counters = {}
        self._unconfirmed: ledger_runs.Spending | None = None

    def _queue_save(self) -> Future[Counters] | None:
        if not (self.named or self.joined):
            return None
        with self._lock:
            if self._process != os.getpid():  # A fork inherits the queued save, but no worker.
                unsaved = self._unsaved
                self._reset_saving()
                self._unsaved = unsaved
            if not self._is_queued:
                try:
                    database = self._waiter.database
                except LedgerError as error:
                    self._note_stall(error, time.monotonic())
                    return None
                self._is_queued = True
                self._saving = database.write_behind(self._save)
            return self._saving

    def _save(self) -> Counters:
        """Bring the ledger and this run up to date. Gives what other processes have spent."""
        started = time.monotonic()
        try:
            with self._exclusively() as ledger:
                if not self.joined:
                    self._join(ledger)
                self._save_changes(ledger)
                self._waiter.stalled_since, self._told_of_stall = None, False
                return self._spent_elsewhere
        except BaseException as error:
            self._is_queued = False
            # After a stall, `begin` is not there to raise a UsageError.
            if isinstance(error, LedgerError) or self.stalled:
                self._note_stall(error, started)
            raise

    @contextmanager
    def _exclusively(self) -> Iterator[Database]:
        ledger, lock = self._waiter.database, self._saving_lock
        waits = deadlines.current(ledger.progress).waits()
        if not any(lock.acquire(timeout=seconds) for seconds in waits):
            raise ledger.error(TimeoutError())
        try:
            yield ledger
        finally:
            lock.release()

    def _note_stall(self, error: BaseException, since: float) -> None:
        self._waiter.note_stall(since)
        if not self._told_of_stall:
            self._told_of_stall = True
            log_failure("The run's progress was not saved", error)

    def _join(self, ledger: Database) -> None:
        profile = self.labels | {
            "principal": self.principal and self.principal.id,
            "roles": self.principal and sorted(self.principal.roles),
            "budget": self._given_budget and asdict(self._given_budget),
        }
        row, entries = ledger_runs.join(ledger, self.run_id, profile)
        with self._lock:
            stored = {name: row["profile"].get(name) for name in (*self.labels, "guarded")}
            self.labels = self.labels | {k: v for k, v in stored.items() if v is not None}
        self.budget = Budget(**row["profile"].get("budget") or {})
        self.stopwatch.add(row["seconds"])
        self.memory.recall(row["memory"])
        self.steps |= row["memory"].get("ledgered", {}) | {e.digest: e.step for e in entries}
        self.unrepeated = set(row["memory"].get("ledgered", {})) | {e.digest for e in entries}
        self.asked |= {entry.digest for entry in entries if entry.expires_at is not None}
        self.done_steps |= {entry.step for entry in entries if entry.state == "done"}
        self._adopt(row)
        self.joined = True

    def _save_changes(self, ledger: Database) -> None:
        if labels := self._unsaved_labels:
            ledger_runs.add_labels(ledger, self.run_id, labels)
            with self._lock:
                if self._unsaved_labels is labels:
                    self._unsaved_labels = {}
        if self._unconfirmed:
            self._adopt(ledger_runs.spend(ledger, self.run_id, self._unconfirmed))
            self._unconfirmed = None
        with self._lock:
            amounts, self._unsaved, self._is_queued = self._unsaved, {}, False
            memory = self._unsaved_memory
        if amounts or memory:
            self._unconfirmed = ledger_runs.Spending(amounts, self.stopwatch.used())
            self._adopt(ledger_runs.spend(ledger, self.run_id, self._unconfirmed))
            self._unconfirmed = None
        if self.ended and not self._ending_is_saved:
            self._save_ending(ledger, self.ended)
        if memory:
            self._open_entries = ledger_runs.leave(ledger, self.run_id, memory)
            self._unsaved_memory = None

    def _adopt(self, stored: Counters) -> None:
        """Set the counters to the ledger's totals, plus what this process has not yet saved."""
        with self._lock:
            self.ended = self.ended or stored["ended"]
            elsewhere = self._spent_elsewhere = self._spent_elsewhere.copy()
            for name in self.spent.keys() & stored.keys():
                total = stored[name] + self._unsaved.get(name, 0)
                elsewhere[name] += total - self.spent[name]
                self.spent[name] = total

    def _save_ending(self, ledger: Database, reason: str) -> None:
        for withdrawn in ledger_runs.end(ledger, self.run_id, reason):
            if reason == FINISHED:  # A hard stop has already raised RunStopped.
                _log.warning(
                    "finish() withdrew the approval for %(tool)s (%(id)s), which never ran. "
                    "To wait for it, leave the run's block without finish().",
                    withdrawn,
                )
        self._ending_is_saved = True


def _on_loop(driver: Driver) -> bool:
    """Whether a wait would freeze an event loop."""
    return driver is BLOCKING and on_event_loop()
