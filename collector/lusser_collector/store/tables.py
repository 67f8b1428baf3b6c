"""The writer's statements. Each reads or writes a whole batch, never one row."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import pyarrow as pa

from lusser_collector.derive.merge_models import SLACK_NS
from lusser_collector.records import Span, Verdict
from lusser_collector.store.backlog import Backlog
from lusser_collector.store.database import Cursor
from lusser_collector.store.directory import Directory
from lusser_collector.store.rows import SPAN_COLUMNS, Schemas, spans_from

JUDGED = "judged "  # before a run's or trace's id in the directory: it has verdicts

FirstBatches = dict[str, int]  # by the id of a trace or run


class Tables:
    """With what the writer remembers of them. After any error, make a new one."""

    def __init__(self, cursor: Cursor, schemas: Schemas) -> None:
        self.cursor = cursor
        self.schemas = schemas
        [(after, self.batch)] = cursor.execute("""
            select derived_through, greatest(
                derived_through,
                (select max(batch) from store.spans where batch > derived_through),
                (select max(batch) from store.verdicts)
            ) from store.progress
        """).fetchall()
        self.backlog = Backlog(after)
        if self.batch > after:
            judged = self._table(f"select subject from store.verdicts where batch > {after}")
            spans = self._table(f"select {SPAN_COLUMNS} from store.spans where batch > {after}")
            stale = self._table(_stale(after))["key"].to_pylist()
            self.backlog.add(spans_from(spans), judged["subject"].to_pylist() + stale)

    @cached_property
    def directory(self) -> Directory:
        """Read at the first write, so that a command that only reads does not pay for it."""
        directory = Directory()
        for keys, batches in self.all_keys():
            directory.add(zip(keys, batches, strict=True))
        return directory

    @cached_property
    def _has_lone_calls(self) -> bool:
        return bool(self._table("from store.model_calls where is_lone limit 1"))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The next batch. An error leaves it open, for closing the cursor to roll back."""
        self.batch += 1
        self.cursor.begin()
        yield
        self.cursor.commit()

    def all_keys(self) -> Iterator[tuple[list[str], list[int]]]:
        """Every trace, named run and judged run, with its first batch; oldest first."""
        with self.cursor.cursor() as cursor:
            keys = cursor.sql(f"""
                select key, min(batch) as batch from (
                    select trace_id as key, batch from store.spans
                    union all select run_id, batch from store.spans where run_id is not null
                    union all select '{JUDGED}' || subject, batch from store.verdicts
                    union all {_stale(self.backlog.after)}
                ) group by key order by batch
            """)
            for part in keys.to_arrow_reader(500):
                yield part["key"].to_pylist(), part["batch"].to_pylist()

    def spans(self, keys: FirstBatches, only: Collection[str] = ()) -> list[Span]:
        """The spans of these traces and those that name these runs; or `only` those ids."""
        if not keys:
            return []
        chosen = f"and span_id in {_listed(only)}" if only else ""
        return spans_from(self._table(f"select {SPAN_COLUMNS} {_spans_of(keys)} {chosen}"))

    def sizes(self, keys: FirstBatches, until: int) -> Counter[str]:
        if not keys:
            return Counter()
        counts = self.cursor.execute(f"""
            select coalesce(run_id, trace_id), count(*) {_spans_of(keys)} and batch <= {until}
            group by all
        """)
        return Counter(dict(counts.fetchall()))

    def verdicts(self, subjects: Collection[str]) -> dict[Verdict, str]:
        """Each with the run that it is filed under."""
        if not (judged := self.directory.find([JUDGED + subject for subject in subjects])):
            return {}
        rows = self._table(f"""
            select subject, success, source, judged_by, judged_at, note, run_id
            from store.verdicts where batch >= {min(judged.values())}
                and subject in {_listed(key.removeprefix(JUDGED) for key in judged)}
        """).to_pylist()
        return {Verdict(*list(row.values())[:-1]): row["run_id"] for row in rows}

    def possible_echoes(self, calls: pa.Table) -> set[str]:
        """Stored traces that may repeat one of these model calls, or be repeated by one."""
        self._has_lone_calls = self._has_lone_calls or any(calls["is_lone"].to_pylist())
        if not self._has_lone_calls:
            return set()
        if not (starts := calls["started_at"].drop_null().cast(pa.int64()).to_pylist()):
            return set()
        hour = 3_600_000_000  # no request lasts longer, and the bounds let DuckDB skip the rest
        reach = f"(coalesce({{0}}.latency_ms, 0) * 1e3 + {SLACK_NS // 1000 + 1})"
        near = f"""
            old.is_lone <> new.is_lone
            and old.started_at between make_timestamptz({min(starts) - hour})
                and make_timestamptz({max(starts) + hour})
            and epoch_us(old.started_at) - epoch_us(new.started_at)
                between -{reach.format("old")} and {reach.format("new")}
        """
        self.cursor.register("incoming", calls)
        found = self._table(f"""
            select old.trace_id from store.model_calls old join incoming new using (response_id)
            where {near}
            union
            select old.trace_id from store.model_calls old join incoming new
                on old.input_tokens is not distinct from new.input_tokens
            where {near}
        """)
        return set(found["trace_id"].to_pylist())

    def append(self, table: str, rows: pa.Table) -> None:
        if rows:
            numbered = rows.add_column(0, "batch", pa.repeat(self.batch, len(rows)))
            self.cursor.from_arrow(numbered).insert_into(f"store.{table}")

    def delete(self, table: str, column: str, keys: Collection[str], since: int) -> None:
        if keys:
            self.cursor.execute(
                f"delete from store.{table} where batch >= {since} and {column} in {_listed(keys)}"
            )

    def refile(self, run_of: dict[str, str]) -> None:
        """File the verdicts on each of these subjects under another run."""
        if run_of:
            self.cursor.register(
                "incoming", pa.table({"subject": [*run_of], "run": [*run_of.values()]})
            )
            self.cursor.execute("""
                update store.verdicts set run_id = run from incoming
                where verdicts.subject = incoming.subject
            """)

    def _table(self, sql: str) -> pa.Table:
        return self.cursor.sql(sql).to_arrow_table()


def _stale(after: int) -> str:
    """The runs that later spans have changed, and their traces, each with the run's first batch.

    The spans cannot tell that: those that a run was derived from may all have been replaced.
    """
    return f"""
        select unnest([run_id, trace_id]) as key, first_batch
        from (select run_id, unnest(trace_ids) as trace_id, first_batch from store.runs)
        where trace_id in (select trace_id from store.spans where batch > {after})
    """


def _spans_of(keys: FirstBatches) -> str:
    listed = _listed(keys)
    return f"""
        from store.spans
        where batch >= {min(keys.values())} and (trace_id in {listed} or run_id in {listed})
    """


def _listed(keys: Iterable[str]) -> str:
    """As literals, which DuckDB can push into a scan; it cannot do that with a list parameter."""
    quoted = ("'" + key.replace("'", "''").replace("\0", "' || chr(0) || '") + "'" for key in keys)
    return f"({', '.join(quoted)})"
