"""Fitting risk, and scoring the stored runs with it.

The model lives in memory only. Each run carries the number of the fit that scored it, so scoring
goes on where it stopped after a crash, and a score that a copy of the file missed is made again.
"""

import re
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

import pyarrow as pa

from lusser_collector.common.records import Json
from lusser_collector.derive import VERSION
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.risk.weights import WEIGHTS
from lusser_collector.store.learning.reference import reference_runs
from lusser_collector.store.learning.scores import STAMP, score_ranges, scores_of
from lusser_collector.store.maintenance.maintenance import Maintenance
from lusser_collector.store.sql import SCORED
from lusser_collector.store.writing.writer import Writer

if TYPE_CHECKING:
    from lusser_collector.risk.scoring import Scorer

BEHIND = (
    "Risk is behind: some runs have none yet, or one from before the latest verdicts. A running "
    "collector catches up by itself; `lusser learn` does it now."
)
names_risk = re.compile(
    r"\b(?:risk|risk_reasons|suspect_step|finding(?:_tool|_argument)?)\b", re.IGNORECASE
).search

_RUNS_A_ROUND = 4096
_RUNS_FOR_A_COMMAND = 20_000  # the most that a query waits for, without a collector
_RUNS_FOR_A_QUERY = 5000  # and with one
_CHANGE = 0.1  # the share by which the history must grow or shrink to be scored again
_REST = 40  # A collector pauses for this many times as long as fitting, or scoring again, took.

_SCORABLE = f"derived_version >= {VERSION}"
_UNSCORED = f"risk_fit is null and {_SCORABLE}"
_SURVEY = f"""
    select count(*),
        xor({STAMP}, coalesce(bit_xor(hash(run_id, outcome, verdict_source))
            filter (verdict_source is not null), 0)),
        count(*) filter (risk_fit is null),
        count(*) filter (risk_fit < (select number from store.risk_fit)),
        (select it from store.risk_fit it)
    from store.runs where {_SCORABLE}"""
_SET = ", ".join(f"{name} = scored.{name}" for name in SCORED)


class Survey(NamedTuple):
    runs: int
    stamp: int  # of the verdicts, the scores and the built-in weights
    unscored: int
    outdated: int  # scored by an earlier fit
    fit: int
    is_due: bool  # whether the history has changed enough to score every run again


class Learner:
    def __init__(
        self, writer: Writer, maintenance: Maintenance, read: Callable[..., pa.Table]
    ) -> None:
        self.is_paced = False  # true in a collector, which calls `keep_up`
        self.writes = 0
        self._writer = writer
        self._maintenance = maintenance
        self._read = read
        self._lock = threading.RLock()  # one round at a time; taken before the writer's turn
        self._scorer: Scorer | None = None
        self._era: object = None  # of the tables when the scorer was fitted
        self._fitted_on = (0, 0)  # that survey's runs and stamp
        self._latest: Survey | None = None
        self._surveyed_at: object = None
        self._next_fit = self._next_rescoring = 0.0  # by the monotonic clock
        self._is_stopping = False

    def learn(self) -> Json:
        """Fit now, and score every run. Returns the numbers of runs, and of verdicts used."""
        self._maintenance.archived.refresh()
        self._maintenance.deriver.catch_up()
        with self._lock:
            survey = self._survey()
            if not survey.runs:
                return {"runs": 0, "verdicts": 0}
            judged = self._begin_fit(survey).judged
        self._score_all()
        return {"runs": survey.runs, "verdicts": judged}

    def keep_up(self) -> None:
        """A collector's job. New runs come first, also while old ones are being scored again."""
        self._maintenance.archived.refresh()
        self._maintenance.deriver.catch_up()
        with self._lock:
            if self._era is not self._writer.tables().era:
                self._scorer = None  # It may hold what was erased.
            survey = self._survey()
            if survey.is_due and time.monotonic() >= self._next_rescoring:
                self._begin_fit(survey)
            elif not survey.unscored and not survey.outdated:
                return
        self._score_all()

    def catch_up(self) -> list[str]:
        """Call this before a query that reads risk. Returns a warning if too much is left to do."""
        most = _RUNS_FOR_A_QUERY if self.is_paced else _RUNS_FOR_A_COMMAND
        try:
            if self.is_paced and (latest := self._latest) and latest.runs > most:
                return self._score_newest(latest)
            with self._lock:
                survey = self._survey()
                is_due = survey.is_due and time.monotonic() >= self._next_rescoring
                if (survey.runs if is_due else survey.unscored + survey.outdated) > most:
                    if survey.unscored <= most:
                        self._score_while(_UNSCORED)
                    return [BEHIND]
                if is_due:
                    self._begin_fit(survey)
                if is_due or survey.unscored or survey.outdated:
                    self._score_all()
        except (BadInput, Unavailable) as error:  # a full disk does not stop reading
            return [f"{BEHIND} {error}"]
        return []

    def score_new_runs(self) -> None:
        """Score all runs that have no risk. Call it before archiving, which keeps risk as it is."""
        self._maintenance.archived.refresh()
        self._maintenance.deriver.catch_up()
        self.catch_up()
        self._score_while(_UNSCORED)

    def stop(self) -> None:
        self._is_stopping = True

    def _score_newest(self, latest: Survey) -> list[str]:
        """In a large history a query waits only for a few new runs, and never for other scoring."""
        if latest.unscored > _RUNS_FOR_A_QUERY:
            return [BEHIND]
        if self._scorer and self._lock.acquire(blocking=False):
            try:
                is_surveyed = self._surveyed_at == self._state() and not latest.unscored
                if not is_surveyed and self._score(_UNSCORED, may_fit=False):
                    return [BEHIND]
            finally:
                self._lock.release()
        return [BEHIND] if latest.is_due or latest.outdated else []

    def _state(self) -> object:
        tables = self._writer.tables()
        return tables.era, tables.batch, self.writes

    def _survey(self) -> Survey:
        if not self._latest or self._surveyed_at != self._state():
            # The turn lets a commit that has taken its batch number end first.
            with self._writer.turn():
                state = self._state()
            runs, stamp, unscored, outdated, fit = (it[0].as_py() for it in self._read(_SURVEY))
            stamp ^= crc32(repr(WEIGHTS).encode())
            is_due = stamp != fit["stamp"] or abs(runs - fit["runs"]) > _CHANGE * fit["runs"]
            is_due &= runs > 0
            self._latest = Survey(runs, stamp, unscored, outdated, fit["number"], is_due)
            self._surveyed_at = state
        return self._latest

    def _begin_fit(self, survey: Survey) -> "Scorer":
        """Fit, and mark every stored risk as outdated."""
        scorer = self._fit(survey)
        with self._writer.turn() as tables:
            tables.cursor.execute(
                "update store.risk_fit set number = number + 1, stamp = ?, runs = ?",
                [survey.stamp, survey.runs],
            )
        self.writes += 1
        return scorer

    def _fit(self, survey: Survey) -> "Scorer":
        from lusser_collector.risk.scoring import Scorer  # here, because SciPy is slow to import

        began = time.monotonic()
        self._scorer, self._era = None, self._writer.tables().era
        if not (reference := reference_runs(self._read, _SCORABLE)):
            raise Unavailable("The runs were removed while risk was being learned.")
        self._scorer = Scorer(reference, scores_of(self._read, reference), score_ranges(self._read))
        self._fitted_on = survey.runs, survey.stamp
        self._next_fit = self._after_rest(time.monotonic() - began)
        return self._scorer

    def _score_all(self) -> None:
        with self._lock:
            survey = self._survey()
            if (
                self._fitted_on != (survey.runs, survey.stamp)
                and time.monotonic() >= self._next_fit
            ):
                self._scorer = None
        self._score_while(_UNSCORED)
        began = looked_at = time.monotonic()
        while survey.outdated and self._score(f"risk_fit < {survey.fit} and {_SCORABLE}"):
            if self.is_paced and time.monotonic() - looked_at > 10:
                self._maintenance.deriver.catch_up()
                self._score_while(_UNSCORED)
                looked_at = time.monotonic()
        if survey.outdated:
            self._next_rescoring = self._after_rest(time.monotonic() - began)
        with self._lock:
            self._survey()

    def _after_rest(self, seconds: float) -> float:
        return time.monotonic() + _REST * seconds if self.is_paced else 0

    def _score_while(self, condition: str) -> None:
        while self._score(condition):
            pass

    def _score(self, condition: str, *, may_fit: bool = True) -> bool:
        """One round of the runs that meet the condition. Returns whether more may be left."""
        if self._is_stopping:
            raise Unavailable("The collector is stopping. Try again once it is back.")
        with self._lock:
            runs = self._read(f"""
                select batch, run_id, digest, digest_names,
                    (select number from store.risk_fit) as risk_fit
                from store.runs where {condition} limit {_RUNS_A_ROUND}""")
            if not runs:
                return False
            scorer = self._scorer if self._era is self._writer.tables().era else None
            if not scorer and not may_fit:
                return False
            scorer = scorer or self._fit(self._survey())
            scored = scorer.score(runs, scores_of(self._read, runs))
            for name in ("batch", "run_id", "risk_fit"):
                scored = scored.append_column(name, runs[name])
            is_written = self._write(scored)
        time.sleep(0.001)  # or this thread would take the lock again before one that waits
        return not is_written or len(runs) == _RUNS_A_ROUND

    def _write(self, scored: pa.Table) -> bool:
        batches = scored["batch"].to_numpy()
        with self._writer.turn() as tables:
            if tables.era is not self._era:  # The reasons may name a run that was just erased.
                return False
            tables.cursor.register("scored", scored)
            tables.cursor.execute(f"""
                update store.runs set {_SET} from scored
                where runs.batch between {batches.min()} and {batches.max()}
                    and runs.run_id = scored.run_id and runs.batch = scored.batch""")
            tables.cursor.unregister("scored")
        self.writes += 1
        return True
