"""The writer's statements, and what it remembers of the tables between them."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import pyarrow as pa

from lusser_collector.common.records import Score, Verdict
from lusser_collector.content.cache import RecentIds
from lusser_collector.content.references import Bodies
from lusser_collector.derive import VERSION
from lusser_collector.derive.scores import Place, Target
from lusser_collector.store.rows import SCORE_COLUMNS, Schemas, content_rows, score_from
from lusser_collector.store.schema.views import TABLES
from lusser_collector.store.sql import ASSESSED, RECORD, SCORED, Cursor, listed
from lusser_collector.store.writing.pending import Pending
from lusser_collector.store.writing.trace_index import TraceIndex

JUDGED = "judged "  # before a run's or trace's id in the index: it has verdicts
HAS_SCORES = "scored "  # likewise

_REMEMBERED_SPANS = 100_000
_NOW = pa.timestamp("us", "UTC")

FirstBatches = dict[str, int]  # by the id of a trace or run


@dataclass(slots=True)
class Known:
    """What is stored under the id of a trace or run."""

    span_ids: set[str] = field(default_factory=set)  # of the trace
    spans: int = 0  # that name the run, or are in the trace and name none


class Tables:
    """After any error, make a new one."""

    def __init__(self, cursor: Cursor, schemas: Schemas) -> None:
        self.cursor = cursor
        self.schemas = schemas
        self._columns = {name: cursor.table(f"store.{name}").columns for name in TABLES}
        [(after, self.batch, version, last_derived, self.outdated_through)] = cursor.execute(f"""
            select derived_through, greatest(
                last_batch,
                (select max(batch) from store.spans where batch > derived_through),
                (select max(batch) from {ASSESSED})
            ), derived_version, last_batch, outdated_through from store.progress
        """).fetchall()
        if version != VERSION:
            self.outdated_through = last_derived
        self._opened_after = after
        self.pending = Pending()
        if self.batch > after:
            self.pending.add(
                dict(cursor.execute(_underived(after)).fetchall()), after + 1, self.batch
            )
        # These two can be read without the writer's turn. Each is set once its commit is done.
        self.derived_through = after
        self.changed_at = self.batch if self.pending.spans else after  # the record's last batch
        self.has_lone_calls: bool | None = None  # if known
        self.forget()

    def forget(self) -> None:
        """Call this after deleting from the record."""
        self._known: OrderedDict[str, Known] = OrderedDict()  # the most recently used last
        self._known_spans = 0
        self._contents = RecentIds()
        self.set_aside: list[tuple[str, str]] | None = None  # as last read
        self.era = object()  # What was learned from the tables holds only while this is the same.

    @cached_property
    def index(self) -> TraceIndex:
        """Read at the first write, so that a command that only reads does not pay for it."""
        index = TraceIndex()
        with self.cursor.cursor() as cursor:
            keys = cursor.sql(f"""
                select key, min(batch) as batch from (
                    select trace_id as key, batch from store.spans
                    union all select run_id, batch from store.spans where run_id is not null
                    union all select '{JUDGED}' || subject, batch from store.verdicts
                    union all select '{HAS_SCORES}' || subject, batch from store.scores
                    union all {_stale(self._opened_after)}
                ) group by key order by batch
            """)
            for part in keys.to_arrow_reader(20_000):
                index.add(zip(part["key"].to_pylist(), part["batch"].to_pylist(), strict=True))
        return index

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The next batch. An error leaves it open, for closing the cursor to roll back."""
        self.batch += 1
        self.cursor.begin()
        yield
        self.cursor.commit()

    def save_progress(self) -> int:
        """Returns the batch through which everything is derived."""
        oldest = self.pending.oldest_batch()
        through = self.batch if oldest is None else oldest - 1
        self.cursor.execute(f"""
            update store.progress set last_batch = {self.batch}, derived_through = {through},
                derived_version = {VERSION}, outdated_through = {self.outdated_through}""")
        return through

    def known(self, keys: Collection[str]) -> dict[str, Known]:
        """For the caller to add to. Active traces are remembered, which spares a look-up."""
        while self._known_spans > _REMEMBERED_SPANS and next(iter(self._known)) not in keys:
            self._known_spans -= 1 + len(self._known.popitem(last=False)[1].span_ids)
        unknown = {key: Known() for key in keys if key not in self._known}
        if stored := self.index.find(list(unknown)):
            sql = f"select trace_id, span_id, coalesce(run_id, trace_id) {spans_of(stored)}"
            rows = self.cursor.execute(sql).fetchall()
            for trace_id, span_id, _ in rows:
                if trace_id in unknown:
                    unknown[trace_id].span_ids.add(span_id)
            for key, count in Counter([key for _, _, key in rows if key in unknown]).items():
                unknown[key].spans = count
        self._known_spans += sum([1 + len(new.span_ids) for new in unknown.values()])
        self._known.update(unknown)
        for key in keys:
            self._known.move_to_end(key)
        return self._known

    def note_spans(self, count: int) -> None:
        self._known_spans += count

    def verdicts(self, subjects: Collection[str]) -> dict[Verdict, str]:
        """Each with the run that it is filed under."""
        if not (judged := self.index.find([JUDGED + subject for subject in subjects])):
            return {}
        rows = self.table(f"""
            select subject, success, source, judged_by, judged_at, note, run_id
            from store.verdicts where batch >= {min(judged.values())}
                and subject in {listed(key.removeprefix(JUDGED) for key in judged)}
        """).to_pylist()
        return {Verdict(*list(row.values())[:-1]): row["run_id"] for row in rows}

    def scores(self, subjects: Collection[str]) -> dict[Score, Place]:
        """Each with the place where it is filed."""
        if not (scored := self.index.find([HAS_SCORES + subject for subject in subjects])):
            return {}
        rows = self.table(f"""
            select {SCORE_COLUMNS}, run_id, scores.step as filed_step
            from store.scores where batch >= {min(scored.values())}
                and subject in {listed(key.removeprefix(HAS_SCORES) for key in scored)}
        """).to_pylist()
        return {score_from(row): Place(row["run_id"], row["filed_step"]) for row in rows}

    def append(self, table: str, rows: pa.Table) -> None:
        if not rows:
            return
        rows = rows.add_column(0, "batch", pa.repeat(self.batch, len(rows)))
        if table in RECORD:
            now = pa.scalar(datetime.now(UTC), _NOW)
            rows = rows.append_column("arrived_at", pa.repeat(now, len(rows)))
        if table == "runs":
            for name in SCORED:
                rows = rows.append_column(name, pa.nulls(len(rows)))
        # The insert goes by position, and a migration adds its columns at the end.
        self.cursor.from_arrow(rows.select(self._columns[table])).insert_into(f"store.{table}")

    def add_contents(self, bodies: Bodies) -> None:
        """Those that it does not remember storing."""
        if new := self._contents.unseen(bodies):
            self.append("contents", content_rows(new))

    def delete(self, table: str, column: str, keys: Collection[str], since: int) -> None:
        if keys:
            self.cursor.execute(
                f"delete from store.{table} where batch >= {since} and {column} in {listed(keys)}"
            )

    def refile(self, run_of: dict[str, str]) -> None:
        """File the verdicts on each of these subjects under another run."""
        if run_of:
            self.cursor.execute(
                """update store.verdicts set run_id = run
                from (select unnest($subjects) as named, unnest($runs) as run)
                where subject = named""",
                {"subjects": [*run_of], "runs": [*run_of.values()]},
            )

    def refile_scores(self, places: dict[Target, Place]) -> None:
        if places:
            rows = [[*target, *place] for target, place in places.items()]
            self.cursor.execute(
                """update store.scores set run_id = run, step = if(span is null, step, number)
                from (
                    select unnest($1::varchar[]) as named, unnest($2::varchar[]) as span,
                        unnest($3::varchar[]) as run, unnest($4::integer[]) as number
                ) where subject = named and span_id is not distinct from span""",
                [list(column) for column in zip(*rows, strict=True)],
            )

    def table(self, sql: str) -> pa.Table:
        return self.cursor.sql(sql).to_arrow_table()


def spans_of(keys: FirstBatches) -> str:
    """The spans of these traces, and those that name these runs."""
    ids = listed(keys)
    return f"""
        from store.spans where batch >= {min(keys.values())}
            and (trace_id in {ids} or run_id in {ids})"""


def _underived(after: int) -> str:
    return f"""
        select key, sum(spans)::integer from (
            select trace_id as key, 1 as spans from store.spans where batch > {after}
            union all select run_id, 0 from store.spans where batch > {after} and run_id is not null
            union all select subject, 0 from {ASSESSED} where batch > {after}
            union all select key, 0 from ({_stale(after)})
        ) group by key"""


def _stale(after: int) -> str:
    """The runs that later spans have changed, and their traces, each with the run's first batch.

    The spans cannot tell that: those that a run was derived from may all have been replaced.
    """
    return f"""
        select unnest([run_id, trace_id]) as key, first_batch
        from (select run_id, unnest(trace_ids) as trace_id, first_batch from store.runs)
        where trace_id in (select trace_id from store.spans where batch > {after})"""
