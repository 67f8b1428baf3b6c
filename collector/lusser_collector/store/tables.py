"""The writer's statements. Each reads or writes a whole batch, never one row."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import pyarrow as pa

from lusser_collector.derive.merge_models import SLACK_NS
from lusser_collector.records import Json, Span, Verdict
from lusser_collector.store.database import Cursor
from lusser_collector.store.directory import Directory
from lusser_collector.store.rows import SPAN_COLUMNS, spans_from

DERIVED = ("steps", "model_calls", "runs")
JUDGED = "judged "  # before a run's or trace's id in the directory: it has verdicts


class Tables:
    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self._row_types = {
            name: pa.struct(
                self._table(f"select * exclude (batch) from store.{name} limit 0").schema
            )
            for name in ("spans", "verdicts", *DERIVED)
        }
        latest = " union all ".join(f"select max(batch) b from store.{t}" for t in self._row_types)
        self.batch: int = self._value(f"select coalesce(max(b), 0) from ({latest})")
        self._has_lone_calls = self._value("select bool_or(is_lone) from store.model_calls")
        self.directory = Directory()
        for keys, batches in self.all_keys():
            self.directory.add(zip(keys, batches, strict=True))

    def all_keys(self) -> Iterator[tuple[list[str], list[int]]]:
        """Every trace, named run and judged run, with its first batch; oldest first."""
        with self.cursor.cursor() as cursor:
            keys = cursor.sql(f"""
                select key, min(batch) as batch from (
                    select trace_id as key, batch from store.spans
                    union all select run_id, batch from store.spans where run_id is not null
                    union all select '{JUDGED}' || subject, batch from store.verdicts
                ) group by key order by batch
            """)
            for part in keys.to_arrow_reader(500):
                yield part["key"].to_pylist(), part["batch"].to_pylist()

    def spans(self, keys: Collection[str], since: int) -> list[Span]:
        """The spans of these traces, and those that name these runs."""
        listed = _listed(keys)
        return spans_from(
            self._table(f"""
                select {SPAN_COLUMNS} from store.spans
                where batch >= {since} and (trace_id in {listed} or run_id in {listed})
            """)
        )

    def verdicts(self, subjects: Collection[str], since: int) -> dict[Verdict, str]:
        """Each with the run that it is filed under."""
        rows = self._table(f"""
            select subject, success, source, judged_by, judged_at, note, run_id
            from store.verdicts where batch >= {since} and subject in {_listed(subjects)}
        """).to_pylist()
        return {Verdict(*list(row.values())[:-1]): row["run_id"] for row in rows}

    def possible_echoes(self, calls: list[Json]) -> set[str]:
        """Stored traces that may repeat one of these model calls, or be repeated by one."""
        self._has_lone_calls = self._has_lone_calls or any(call["is_lone"] for call in calls)
        calls = [call for call in calls if call["started_at"]] if self._has_lone_calls else []
        if not calls:
            return set()
        hour = 3_600_000_000  # no request lasts longer, and the bounds let DuckDB skip the rest
        starts = [call["started_at"] for call in calls]
        reach = f"(coalesce({{0}}.latency_ms, 0) * 1e3 + {SLACK_NS // 1000 + 1})"
        near = f"""
            old.is_lone <> new.is_lone
            and old.started_at between make_timestamptz({min(starts) - hour})
                and make_timestamptz({max(starts) + hour})
            and epoch_us(old.started_at) - epoch_us(new.started_at)
                between -{reach.format("old")} and {reach.format("new")}
        """
        self._register("model_calls", calls)
        found = self._table(f"""
            select old.trace_id from store.model_calls old join incoming new using (response_id)
            where {near}
            union
            select old.trace_id from store.model_calls old join incoming new using (input_tokens)
            where {near}
        """)
        return set(found["trace_id"].to_pylist())

    def append(self, table: str, rows: list[Json]) -> None:
        if rows:
            self._register(table, rows)
            self.cursor.execute(f"insert into store.{table} select {self.batch}, * from incoming")

    def delete(self, table: str, column: str, keys: Collection[str], since: int) -> None:
        if keys:
            self.cursor.execute(
                f"delete from store.{table} where batch >= {since} and {column} in {_listed(keys)}"
            )

    def refile(self, subject: str, run_id: str) -> None:
        statement = "update store.verdicts set run_id = ? where subject = ?"
        self.cursor.execute(statement, [run_id, subject])

    def _register(self, table: str, rows: list[Json]) -> None:
        columns = pa.RecordBatch.from_struct_array(pa.array(rows, self._row_types[table]))
        self.cursor.register("incoming", pa.Table.from_batches([columns]))

    def _table(self, sql: str) -> pa.Table:
        return self.cursor.sql(sql).to_arrow_table()

    def _value(self, sql: str) -> Any:
        return self.cursor.execute(sql).fetchall()[0][0]


def _listed(keys: Iterable[str]) -> str:
    """As literals, which DuckDB can push into a scan; it cannot do that with a list parameter."""
    quoted = ("'" + key.replace("'", "''").replace("\0", "' || chr(0) || '") + "'" for key in keys)
    return f"({', '.join(quoted)})"
