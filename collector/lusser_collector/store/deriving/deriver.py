"""Keeping the derived tables up to date with the record.

A round reads some units, derives them in the workers, and replaces their rows. It takes the
writer's turn only to read and to write, so ingest goes on meanwhile.
"""

import logging
import math
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pyarrow as pa

from lusser_collector.errors import Unavailable
from lusser_collector.store.deriving import duplicates, units
from lusser_collector.store.deriving.derived_rows import (
    DerivedRows,
    checked_table,
    derive_rows,
    set_aside_row,
)
from lusser_collector.store.deriving.units import Task, TooLarge, Unit
from lusser_collector.store.deriving.workers import Workers
from lusser_collector.store.rows import Schemas
from lusser_collector.store.sql import DERIVED, first_line, listed
from lusser_collector.store.writing.tables import Tables
from lusser_collector.store.writing.writer import Writer

_START_AT = 20_000  # pending spans, at which even runs that go on are derived without a query
_WAIT_AT = 30_000  # and at which ingest waits for it, so that no query has more to wait for
_ENDED_AT = 1500  # spans of traces that have ended, which are worth a round
_FEW_SPANS = 100  # not worth the trip to a worker

log = logging.getLogger("lusser.collector")


class Deriver:
    def __init__(self, writer: Writer, workers: Workers) -> None:
        self._writer = writer
        self._workers = workers
        self._tasks = max(1, workers.count)
        self._round_spans = units.SPANS_A_TASK * self._tasks
        self._lock = threading.RLock()  # one round at a time; taken before the writer's turn
        self._threads = ThreadPoolExecutor(self._tasks, "lusser-derive")  # one for each task
        self._background = ThreadPoolExecutor(1, "lusser-keep-up")
        self._job: Future[None] | None = None
        self._renewing = threading.Lock()
        self._is_closed = False

    def catch_up(self) -> None:
        """Derive all that is stored now."""
        through = self._writer.tables().changed_at
        while self._writer.tables().derived_through < through:
            self._derive_pending(through)

    def keep_up(self) -> None:
        """Call this after a commit."""
        with suppress(
            Unavailable, RuntimeError
        ):  # The next answer says so, or the store is closing.
            pending = self._writer.tables().pending
            if pending.spans > _WAIT_AT:
                self._reduce_to(_WAIT_AT)
            is_due = pending.spans > _START_AT or pending.ended_spans > _ENDED_AT
            if is_due and (not self._job or self._job.done()):
                self._job = self._background.submit(self._work_in_background)

    @contextmanager
    def exclusively(self) -> Iterator[Tables]:
        """The tables, with everything derived and nothing else being written."""
        self.catch_up()
        with self._lock, self._writer.turn() as tables:
            self.catch_up()
            yield tables

    def derive(self, keys: Collection[str]) -> None:
        """These traces and runs, whether or not they have changed."""
        left = dict.fromkeys(keys)
        while left:
            with self._round():
                for key in self._derive(list(left)):
                    left.pop(key, None)

    def renew(self, seconds: float = math.inf) -> None:
        """Derive outdated runs again, the newest first, for about that long."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._renewing:  # or a rebuild and the collector's own job would both do each part
                if not (through := self._writer.tables().outdated_through):
                    return
                with self._writer.turn() as tables:
                    keys, before = units.latest_keys(tables, through, self._round_spans)
                self.derive(keys)
                with self._lock, self._writer.turn() as tables:
                    if tables.outdated_through == through:  # or a rebuild has begun meanwhile
                        tables.outdated_through = before
                        tables.save_progress()

    def rebuild(self) -> None:
        with self.exclusively() as tables:
            started = tables.outdated_through = tables.batch
            tables.save_progress()
        self.renew()
        with self.exclusively() as tables:
            for table in DERIVED:  # any rows whose spans are gone
                tables.cursor.execute(f"delete from store.{table} where batch <= {started}")
            tables.forget()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._background.shutdown(cancel_futures=True)
        self._threads.shutdown()

    def _work_in_background(self) -> None:
        """With one worker, which leaves another to decode."""
        with suppress(Unavailable):
            while self._writer.tables().pending.ended_spans > _ENDED_AT:
                with self._round():
                    with self._writer.turn() as tables:
                        keys = tables.pending.ended()[: units.SPANS_A_TASK]
                    self._derive(keys, tasks=max(1, self._tasks - 1))
            self._reduce_to(_START_AT)

    def _reduce_to(self, spans: int) -> None:
        while self._writer.tables().pending.spans > spans:
            with self._round():
                if self._writer.tables().pending.spans > spans:
                    self._derive_pending(self._writer.tables().batch)

    @contextmanager
    def _round(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise Unavailable("The collector is stopping. Try again once it is back.")
            yield
        time.sleep(0.001)  # or this thread would take the lock again before one that waits

    def _derive_pending(self, through: int) -> None:
        with self._round():
            with self._writer.turn() as tables:
                keys = tables.pending.quietest(through, self._round_spans)
            self._derive(keys)

    def _derive(
        self, keys: Sequence[str], *, tasks: int = 0, together: bool = False, merge: bool = True
    ) -> set[str]:
        """As many of these as one round takes, or all of them `together`. Returns those done."""
        if not keys:
            return set()
        with self._writer.turn() as tables:
            found, as_of, schemas = units.find_units(tables, keys), tables.batch, tables.schemas
            shares = [found] if together else units.share_out(found, tasks or self._tasks)
            loaded = [_load(tables, share) for share in shares]
        others = [self._threads.submit(self._compute, task, schemas) for task in loaded[1:]]
        results = [self._compute(loaded[0], schemas), *(other.result() for other in others)]
        del loaded
        done, rows = set[str](), []
        for share, result in zip(shares, results, strict=True):
            if isinstance(result, DerivedRows) or len(share) == 1:
                done |= units.keys_of(share)
                rows.append(
                    result
                    if isinstance(result, DerivedRows)
                    else _set_aside(share[0], result, schemas)
                )
        with self._writer.turn() as tables:
            related = duplicates.possible(tables, [it.tables for it in rows], done) if merge else ()
            if rows and not related:
                _write(tables, done, rows, as_of)
        if related:
            done = self._derive([*done, *related], together=True)
        for share, result in zip(shares, results, strict=True):
            if isinstance(result, Exception) and len(share) > 1:  # find the unit that is at fault
                for half in (share[::2], share[1::2]):
                    done |= self._derive([*units.keys_of(half)], together=True, merge=not together)
        return done

    def _compute(self, task: Task | TooLarge, schemas: Schemas) -> DerivedRows | Exception:
        if isinstance(task, TooLarge):
            return task
        try:
            if len(task.spans) <= _FEW_SPANS:
                return derive_rows(task, schemas)
            return self._workers.run(derive_rows, task, schemas)
        except Exception as error:  # one odd run must not hold up the others
            return error


def _load(tables: Tables, share: list[Unit]) -> Task | TooLarge:
    try:
        return units.load_task(tables, share)
    except TooLarge as error:
        return error


def _set_aside(unit: Unit, error: Exception, schemas: Schemas) -> DerivedRows:
    is_limit = isinstance(error, TooLarge)
    reason = str(error) if is_limit else f"{type(error).__name__}: {first_line(error)}"
    names = sorted(unit.keys - unit.traces or unit.keys)
    log.error("Run %r is set aside: %s.", names[0], reason, exc_info=None if is_limit else error)
    rows = [set_aside_row(name, unit.traces, reason) for name in names]
    return DerivedRows({"set_aside": checked_table("set_aside", rows, schemas)})


def _write(tables: Tables, keys: set[str], rows: list[DerivedRows], as_of: int) -> None:
    first_batches = tables.index.find(list(keys))
    since = min(first_batches.values(), default=tables.batch)
    # Most runs are derived once, and one look-up is cheaper than a deletion from every table.
    old = tables.cursor.execute(f"""
        select run_id from (
            select batch, run_id from store.runs union all select batch, run_id from store.set_aside
            union all select batch, run_id from store.unread
        ) where batch >= {since} and run_id in {listed(keys)}""").fetchall()
    with tables.transaction():
        tables.refile({subject: run for it in rows for subject, run in it.refiled.items()})
        tables.refile_scores({target: place for it in rows for target, place in it.moved.items()})
        tables.add_contents({name: body for it in rows for name, body in it.bodies.items()})
        for table in DERIVED:
            tables.delete(table, "run_id", [run_id for (run_id,) in old], since)
            if new := [it.tables[table] for it in rows if table in it.tables]:
                tables.append(table, pa.concat_tables(new).combine_chunks())
        tables.pending.remove(keys, as_of)
        through = tables.save_progress()
    tables.derived_through = through
    if tables.set_aside or any(it.tables["set_aside"] for it in rows):
        tables.set_aside = None
