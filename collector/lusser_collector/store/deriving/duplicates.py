"""Finding traces that may repeat another trace's model call, so that both are derived together."""

from collections.abc import Sequence

import pyarrow as pa

from lusser_collector.derive.merge_models import SLACK_NS
from lusser_collector.store.sql import listed
from lusser_collector.store.writing.tables import Tables

_HOUR = 3_600_000_000  # no request lasts longer, and such bounds let DuckDB skip the rest
_REACH = f"(coalesce({{0}}.latency_ms, 0) * 1e3 + {SLACK_NS // 1000 + 1})"
_COLUMNS = "trace_id, started_at, latency_ms, input_tokens, response_id, is_lone, instrumentor"


def possible(tables: Tables, tasks: Sequence[dict[str, pa.Table]], keys: set[str]) -> set[str]:
    """The traces, stored or in another task, that may repeat a model call in these tasks' rows."""
    each = [rows["model_calls"] for rows in tasks if rows.get("model_calls")]
    if not each:
        return set()
    cursor = tables.cursor
    calls = pa.concat_tables(
        rows.append_column("task", pa.repeat(task, len(rows))) for task, rows in enumerate(each)
    )
    if any(calls["is_lone"].to_pylist()):
        tables.has_lone_calls = True
    elif tables.has_lone_calls is None:
        tables.has_lone_calls = bool(tables.table("from store.model_calls where is_lone limit 1"))
    if not tables.has_lone_calls:
        return set()
    if not (starts := calls["started_at"].drop_null().cast(pa.int64()).to_pylist()):
        return set()
    near = f"""
        (old.is_lone or new.is_lone) and old.instrumentor <> new.instrumentor
        and old.task <> new.task
        and epoch_us(old.started_at) - epoch_us(new.started_at)
            between -{_REACH.format("old")} and {_REACH.format("new")}"""
    cursor.register("incoming", calls)
    found = cursor.execute(f"""
        with old as (
            select {_COLUMNS}, task from incoming
            union all
            select {_COLUMNS}, -1 from store.model_calls
            where trace_id not in {listed(keys)}
                and started_at between make_timestamptz({min(starts) - _HOUR})
                    and make_timestamptz({max(starts) + _HOUR})
        )
        select old.trace_id from old join incoming new using (response_id) where {near}
        union
        select old.trace_id from old join incoming new
            on old.input_tokens is not distinct from new.input_tokens
        where {near}
    """).fetchall()
    cursor.unregister("incoming")
    return {trace_id for (trace_id,) in found}
