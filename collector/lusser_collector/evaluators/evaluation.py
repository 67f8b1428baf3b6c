"""One evaluator's pass over stored runs.

The stored scores are its only state, so a pass that was stopped or killed goes on where it was.
It connects only to read and to write, and never holds the home while an evaluator works.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent import futures
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa

from lusser import redaction
from lusser.ledger.workers import in_thread
from lusser.util.charges import Charges, charging
from lusser.util.values import describe_error
from lusser_collector.analysis.filter import Filter
from lusser_collector.analysis.hints import Selector
from lusser_collector.analysis.tables import make_table, records
from lusser_collector.common.records import Score
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.evaluators import results, stored_runs
from lusser_collector.evaluators.results import Evaluator
from lusser_collector.evaluators.stored_runs import Record
from lusser_collector.otlp.scores import checked

MOST_AT_ONCE = 256
ERRORS_IN_A_ROW = 50  # at which a pass gives up, as with a wrong key
SAVE_SECONDS = POLL_SECONDS = 2.0

_GRACE_SECONDS = 5  # for the calls under way at an interruption; Docker kills after 10
_RUNS_A_READ = 128
_SCORES_A_WRITE = 2000
_ERRORS_KEPT = 5
_REST = 10  # A follower pauses for this many times as long as looking for new runs took.

log = logging.getLogger("lusser.collector")


@dataclass(frozen=True)
class Options:
    sample: float = 1.0
    limit: int | None = None
    concurrency: int = 4
    timeout: float = 300.0
    max_cost_usd: float | None = None
    again: bool = False
    follow: bool = False

    def __post_init__(self) -> None:
        rules = {
            "sample": (0 < self.sample <= 1, "a share above 0 and up to 1, such as 0.1"),
            "limit": ((self.limit or 0) >= 0, "a number of runs"),
            "concurrency": (1 <= self.concurrency <= MOST_AT_ONCE, f"1 to {MOST_AT_ONCE}"),
            "timeout": (0 < self.timeout <= 86_400, "seconds, up to a day"),
            "max_cost_usd": ((self.max_cost_usd or 0) >= 0, "an amount of 0 or more"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise BadInput(f"{name} is {getattr(self, name):g}. Give {wanted}.")


@dataclass
class Progress:
    evaluator: str
    scored: int = 0  # runs, as are the next four
    skipped: int = 0
    errors: int = 0
    earlier: int = 0
    left: int = 0
    cost_usd: float | None = None
    stopped: str | None = None
    first_errors: list[dict[str, str]] = field(default_factory=list)
    has_failed: bool = False  # whether it stopped for a fault, and not at a limit

    @property
    def done(self) -> int:
        return self.scored + self.skipped + self.errors

    def table(self) -> pa.Table:
        return make_table(
            [asdict(self)],
            evaluator=str,
            **dict.fromkeys(("scored", "skipped", "errors", "earlier", "left"), int),
            cost_usd=float,
            stopped=str,
            first_errors=records(run_id=str, error=str),
        )


class _Call(NamedTuple):
    run_id: str
    deadline: float
    charges: Charges
    earlier: list[Record]  # this evaluator's scores of the run, which the new ones replace


class Evaluation:
    def __init__(
        self,
        history: Selector,
        evaluator: Evaluator,
        name: str | None,
        filter: Filter | None,
        options: Options,
    ) -> None:
        name = name or getattr(evaluator, "__name__", "<")
        if not callable(evaluator):
            raise BadInput(f"{evaluator!r:.40} is not a function. Give one that takes a run.")
        if name.startswith("<"):
            raise BadInput("The evaluator has no name for its scores. Give one with name=.")
        self._name = checked(Score("-", name, None)).name
        self._history, self._evaluator = history, evaluator
        self._filter, self._options = filter, options
        self.progress = Progress(self._name)
        self._waiting: deque[str] = deque()
        self._loaded: deque[tuple[str, Record | BadInput]] = deque()
        self._calls: dict[futures.Future[list[Score]], _Call] = {}
        self._overdue: dict[futures.Future[list[Score]], _Call] = {}  # A thread cannot be ended.
        self._unsaved: list[Score] = []
        self._listed: set[str] = set()
        self._errors_in_a_row = 0
        self._dearest: float | None = None  # the most that one run has cost
        self._has_listed = self._is_listed = self._is_offline = False
        self._saved_at, self._next_look = time.monotonic(), 0.0

    def run(self, report: Callable[[Progress], None] = lambda progress: None) -> Progress:
        """`report` is called often. However this ends, the scores that were given are stored."""
        with self._history._select() as everything:
            everything.connection.score([])  # A missing right must show before anything is paid.
        try:
            while self._advance():
                report(self.progress)
        except KeyboardInterrupt:
            futures.wait(self._calls, _GRACE_SECONDS)  # They are paid for.
            raise
        finally:
            self._collect()
            self._save()
            self._count_left()
        report(self.progress)
        return self.progress

    def _advance(self) -> bool:
        self._collect()
        try:
            if time.monotonic() - self._saved_at >= SAVE_SECONDS:
                self._save()
            self._start_calls()
        except Unavailable as error:
            if not self._options.follow:
                raise
            if not self._is_offline:
                log.warning("%s Trying again meanwhile.", error)
            self._is_offline = True
            time.sleep(POLL_SECONDS)
            return True
        self._is_offline = False
        self._count_left()
        if self._calls:
            futures.wait(self._calls, 0.2, futures.FIRST_COMPLETED)
        elif self.progress.stopped or not (self._options.follow or self.progress.left):
            return False
        else:
            time.sleep(0.2)
        return True

    def _count_left(self) -> None:
        self.progress.left = len(self._waiting) + len(self._loaded) + len(self._calls)

    def _start_calls(self) -> None:
        while self._has_next() and self._may_start():
            if not self._loaded:
                self._load()
                continue
            run_id, run = self._loaded.popleft()
            if isinstance(run, BadInput):
                self._fail(run_id, f"The run is too large to read. {run}")
                continue
            ours = (it for it in run.scores if (it.scored_by, it.source) == (self._name, "program"))
            earlier, timeout = [Record(it) for it in ours], self._options.timeout
            with charging() as charges:
                work = in_thread(results.call, self._evaluator, self._name, run, timeout)
            self._calls[work] = _Call(run_id, time.monotonic() + timeout, charges, earlier)

    def _has_next(self) -> bool:
        is_due = not self._is_listed or (
            self._options.follow and time.monotonic() > self._next_look
        )
        if is_due and not (self._waiting or self._loaded or self.progress.stopped):
            self._list()
        return bool(self._waiting or self._loaded)

    def _list(self) -> None:
        self._save()
        began, again = time.monotonic(), self._options.again and not self._has_listed
        with self._history._select(self._filter) as selection:
            found, done = stored_runs.unscored(selection, self._name, self._options.sample, again)
        # A run that is listed again is being scored, or has failed and waits for the next pass.
        self._waiting.extend(it for it in found if it not in self._listed)
        self._listed = set(found)
        if not self._has_listed:
            self._has_listed, self.progress.earlier = True, done
        self._is_listed = len(found) < stored_runs.MOST_RUNS or not self._waiting
        self._next_look = time.monotonic() + max(POLL_SECONDS, _REST * (time.monotonic() - began))

    def _load(self) -> None:
        ids = [self._waiting[at] for at in range(min(_RUNS_A_READ, len(self._waiting)))]
        with self._history._select() as everything:
            found = stored_runs.load(everything, ids)
        for _ in found:
            self._waiting.popleft()
        self._loaded.extend((run_id, run) for run_id, run in found.items() if run)

    def _may_start(self) -> bool:
        options, progress = self._options, self.progress
        at_work = len(self._calls) + len(self._overdue)
        if progress.stopped:
            return False
        if options.limit is not None and progress.done + len(self._calls) >= options.limit:
            return self._stop("It reached the limit on runs.")
        if self._errors_in_a_row >= ERRORS_IN_A_ROW and not options.follow:
            return self._stop(f"It failed on {ERRORS_IN_A_ROW} runs in a row.", is_fault=True)
        if len(self._overdue) >= options.concurrency:
            return self._stop("Every call hangs. Give the evaluator a timeout.", is_fault=True)
        if (budget := options.max_cost_usd) is not None:
            # Each call is expected to cost as much as the dearest so far, so the first goes alone.
            expected = (progress.cost_usd or 0) + (at_work + 1) * (self._dearest or 0)
            fits = budget > 0 and (expected <= budget or math.isclose(expected, budget))
            if self._calls and (not self._dearest or not fits):
                return False
            if not fits:
                return self._stop("Another run could take it past the limit on cost.")
        return at_work < options.concurrency

    def _stop(self, reason: str, *, is_fault: bool = False) -> bool:
        self.progress.stopped = self.progress.stopped or reason
        self.progress.has_failed |= is_fault
        return False

    def _collect(self) -> None:
        for work in [work for work in self._overdue if work.done()]:
            self._charge(self._overdue.pop(work).charges, gave_scores=False)
        for work, call in list(self._calls.items()):
            if work.done():
                del self._calls[work]
                error = work.exception()
                self._charge(call.charges, gave_scores=not error and bool(work.result()))
                if error:
                    self._fail(call.run_id, f"{type(error).__name__}: {describe_error(error)}")
                else:
                    self._keep(call, work.result())
            elif time.monotonic() > call.deadline:
                self._overdue[work] = self._calls.pop(work)
                self._fail(call.run_id, f"TimeoutError: no answer in {self._options.timeout:g} s")

    def _charge(self, charges: Charges, *, gave_scores: bool) -> None:
        if known := [cost for cost in charges if cost is not None]:
            self.progress.cost_usd = (self.progress.cost_usd or 0) + sum(known)
            self._dearest = max(self._dearest or 0, sum(known))
        is_unknown = None in charges or (gave_scores and self._dearest is None)
        if is_unknown and self._options.max_cost_usd is not None:
            self._stop(
                "Its cost is not known, so the limit on cost cannot be kept. Add its model to "
                "prices.json, return cost_usd with each score, or limit the runs instead.",
                is_fault=True,
            )

    def _keep(self, call: _Call, scores: list[Score]) -> None:
        """A score without a value withdraws an earlier one, and marks a skipped run as done."""
        now, given = datetime.now(UTC), {(it.name, it.step) for it in scores}
        gone = {(it.name, it.step) for it in call.earlier} - given
        blanks = [
            Score(call.run_id, name, None, step=step, scored_by=self._name)
            for name, step in gone or ([] if scores else [(self._name, None)])
        ]
        self._unsaved += [replace(it, scored_at=now) for it in scores + blanks]
        self.progress.scored += bool(scores)
        self.progress.skipped += not scores
        self._errors_in_a_row = 0

    def _fail(self, run_id: str, error: str) -> None:
        error = redaction.current().preview(error.removesuffix(": "), 500)
        self._unsaved.append(Score(run_id, self._name, None, scored_by=self._name, error=error))
        self.progress.errors += 1
        self._errors_in_a_row += 1
        if len(self.progress.first_errors) < _ERRORS_KEPT:
            self.progress.first_errors.append({"run_id": run_id, "error": error})

    def _save(self) -> None:
        while unsaved := self._unsaved:
            # A run counts as done once it has any score, so its scores are written together.
            end = _SCORES_A_WRITE
            while end < len(unsaved) and unsaved[end].run_id == unsaved[end - 1].run_id:
                end += 1
            with self._history._select() as everything:
                everything.connection.score(unsaved[:end])
            del unsaved[:end]
        self._saved_at = time.monotonic()
