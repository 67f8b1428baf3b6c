"""Enforcing a home's limits on age and size."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime

import duckdb

from lusser.errors import LusserError
from lusser.ledger import open_ledger
from lusser.ledger.maintenance import forget
from lusser_collector.store.archive.parts import TABLES, day_of
from lusser_collector.store.learning.forgetting import forget_removed_runs
from lusser_collector.store.maintenance.expiry import TraceAges, rows_of_slice
from lusser_collector.store.maintenance.limits import DAY, HOUR, Limits, size
from lusser_collector.store.maintenance.maintenance import Maintenance
from lusser_collector.store.maintenance.pruning import PruneResult
from lusser_collector.store.sql import STORED, Cursor

_TARGET_SHARE = 0.8  # shrink to this share of the size limit, to leave room for new spans
_TRIES = 4
_AGE_SECONDS = 600
_SLICES_A_ROUND = 20  # adding parts to the views scans the archive, so it is done in groups

_TRACES = """
    select trace_id, ended_at, spans, (1 + coalesce(earlier, 0))::integer as revision
    from slice left join ({earlier}) using (trace_id)
"""
_EARLIER = """
    select trace_id, max(revision) as earlier from archive.archived_traces
    semi join slice using (trace_id) group by trace_id
"""
_NONE_EARLIER = "select '' as trace_id, 0 as earlier"

log = logging.getLogger("lusser.collector")


class Retention:
    def __init__(self, maintenance: Maintenance, *, dry_run: bool = False) -> None:
        self.result = PruneResult()
        self._maintenance = maintenance
        self._archive = maintenance.archive
        self._dry_run = dry_run

    def remove_before(self, time: float) -> None:
        with self._maintenance.cursor() as cursor:
            self._archive.check()
            ages = self._survey(cursor)
            ages.choose_before(time)
            self._remove_archived(cursor, time)
            self._remove_chosen(ages, cursor, to_archive=False)
            if not self._dry_run:
                if ages.delete_strays(time):
                    self._maintenance.mark_for_compaction()
                self._forget(time)
                self._forget_peers(cursor)

    def archive_before(self, time: float) -> None:
        with self._maintenance.cursor() as cursor:
            self._archive.check()
            ages = self._survey(cursor)
            ages.choose_before(time)
            self._remove_chosen(ages, cursor, to_archive=True)

    def fit(self, max_size: int) -> bool:
        """Takes the oldest runs out until the home is within the size. False if it cannot be."""
        if self._on_disk() > max_size and not self._dry_run:
            self._maintenance.compact()
        for _ in range(_TRIES):
            if (before := self._on_disk()) <= max_size:
                break
            with self._maintenance.cursor() as cursor:
                self._shrink(cursor, _TARGET_SHARE * max_size)
            if self._dry_run:
                return True
            self._maintenance.compact()
            if self._on_disk() >= before:
                break
        return self._on_disk() <= max_size

    def _survey(self, cursor: Cursor, *, weighed: bool = False) -> TraceAges:
        self._maintenance.archived.refresh()  # so that each stored run has all its spans
        return TraceAges(self._maintenance, cursor, weighed=weighed)

    def _remove_chosen(self, ages: TraceAges, cursor: Cursor, *, to_archive: bool) -> None:
        self.result.held_runs = max(self.result.held_runs, ages.count_runs(held=True))
        runs = ages.count_runs(held=False) if self._dry_run else 0
        slices = [] if self._dry_run else ages.slices()
        for first in range(0, len(slices), _SLICES_A_ROUND):
            some = slices[first : first + _SLICES_A_ROUND]
            if to_archive:
                for day, number in some:
                    ages.load_slice(day, number)
                    self._write_slice(cursor, day)
                self._maintenance.archived.show()  # before the runs are deleted from the database
            self._maintenance.mark_for_compaction()
            for day, number in some:
                ages.load_slice(day, number)
                runs += ages.delete_slice()
        if to_archive:
            self.result.archived_runs += runs
        else:
            self.result.removed_runs += runs

    def _write_slice(self, cursor: Cursor, day: date) -> None:
        earlier = _EARLIER if self._maintenance.database.shows_archive else _NONE_EARLIER
        selects = rows_of_slice() | {"traces": _TRACES.format(earlier=earlier)}
        cursor.execute("begin")  # a part's files must come from one snapshot
        self._archive.write(cursor, day, selects, self._maintenance.home)
        cursor.execute("commit")

    def _remove_archived(self, cursor: Cursor, time: float) -> None:
        old = f"ended_at < to_timestamp({max(0, time)})"
        if self._maintenance.database.shows_archive:
            self.result.removed_runs += cursor.execute(f"""
                select count(*) from archive.standing_runs anti join store.runs using (run_id)
                where {old}
            """).fetchall()[0][0]
        if not self._dry_run:
            last_day = datetime.fromtimestamp(max(0, time), UTC).date()
            self._archive.remove(cursor, dict.fromkeys((*STORED, "traces"), old), last_day)
            self._archive.remove_drafts(older_than=HOUR)
            self._maintenance.archived.show()

    def _forget(self, time: float) -> None:
        self.result.ledger_forgotten += forget(
            open_ledger(home=self._maintenance.home), before=time
        )

    def _forget_peers(self, cursor: Cursor) -> None:
        if self.result.removed_runs:
            forget_removed_runs(self._maintenance, cursor)

    def _on_disk(self) -> int:
        """An archive outside the home does not count, because other collectors may share it."""
        archived = self._archive.size() if self._archive.is_in_home else 0
        return self._maintenance.database.size() + archived

    def _shrink(self, cursor: Cursor, target: float) -> None:
        self._archive.check()
        ages = self._survey(cursor, weighed=True)
        with self._maintenance.exclusively(), suppress(duckdb.TransactionException):
            cursor.execute("checkpoint")  # the log is not compressed
        [(used,)] = cursor.execute(
            "select used_blocks * block_size from pragma_database_size()"
        ).fetchall()
        days = self._archived_days()
        excess, until = used + days.total() - target, 0.0
        for day in sorted(days):
            if excess > 0:
                excess, until = excess - days[day], day + DAY
        if until:
            self._remove_archived(cursor, until)
        if excess > 0 and used:
            ages.choose_oldest(excess / used)
            self._remove_chosen(ages, cursor, to_archive=not self._archive.is_in_home)
            until = ages.latest_end() if self._archive.is_in_home else 0
        if not self._dry_run:
            self._forget_peers(cursor)
            if until:
                self._forget(min(until, time.time() - HOUR))
            if self._maintenance.database.size() > used / _TARGET_SHARE:
                self._maintenance.mark_for_compaction()  # much of the file is free blocks

    def _archived_days(self) -> Counter[float]:
        days: Counter[float] = Counter()
        for table in TABLES if self._archive.is_in_home else ():
            for part in self._archive.parts(table):
                start = datetime.combine(day_of(part), datetime.min.time(), UTC).timestamp()
                days[start] += self._archive.path(table, part).stat().st_size
        return days


class Scheduler:
    """Runs the maintenance jobs that are due.

    Size is checked at each call, age every 10 minutes.
    """

    def __init__(
        self,
        maintenance: Maintenance,
        limits: Limits,
        before_archiving: Callable[[], object] = lambda: None,
    ) -> None:
        self._maintenance = maintenance
        self._before_archiving = before_archiving
        self._limits = limits
        self._next_check = 0.0

    def __call__(self) -> None:
        limits, now = self._limits, time.time()
        with self._maintenance.lock:
            retention = Retention(self._maintenance)
            if time.monotonic() >= self._next_check:
                self._next_check = time.monotonic() + _AGE_SECONDS
                if limits.retention is not None:
                    with self._job("Retention"):
                        retention.remove_before(now - limits.retention)
                if (wait := limits.archive_after) is not None:
                    # Whole days or hours at a time make few, large files.
                    step = DAY if wait >= DAY else HOUR if wait >= HOUR else 1
                    with self._job("Archiving"):
                        self._before_archiving()
                        retention.archive_before((now - wait) // step * step)
                with self._job("Freeing the disk"):
                    self._maintenance.compact_if_due()
            if limits.max_size:
                with self._job(f"Keeping within {size(limits.max_size)}"):
                    if not retention.fit(limits.max_size):
                        raise LusserError(
                            "Runs stay until every forward target and approver has them. "
                            "See to those, or raise the limit."
                        )

    @contextmanager
    def _job(self, name: str) -> Iterator[None]:
        """A failed job does not stop the others, and `lusser status` reports it."""
        try:
            yield
        except (LusserError, OSError) as error:
            self._maintenance.faults[name] = f"{name} failed. {error}"
            log.warning("%s", self._maintenance.faults[name])
        else:
            self._maintenance.faults.pop(name, None)
