"""What was not understood, by name."""

from collections.abc import Callable, Collection

import pyarrow as pa

from lusser_collector.common.records import Json

_NAMED = 5

_UNREAD = f"""
    select name, sum(count)::bigint as count, min(trace_id) as trace_id,
        (sum(sum(count)) over ())::bigint as total
    from whole.unread {{where}} group by name order by 2 desc, name limit {_NAMED}
"""
_TRACES = "select distinct trace_id from whole.unread"

Query = Callable[[str, list[list[str]] | None], pa.Table]


def unread(query: Query, among: Collection[str] | None = None) -> list[Json]:
    """The commonest names, each with its count and a trace. `total` counts those of every name."""
    where, params = "", None
    if among is not None:
        traces = [it for it in query(_TRACES, None)["trace_id"].to_pylist() if it in among]
        where, params = "where trace_id in (select unnest(?::varchar[]))", [traces]
    rows: list[Json] = query(_UNREAD.format(where=where), params).to_pylist()
    return rows


def in_words(rows: list[Json]) -> str:
    total = rows[0]["total"]
    names = [f"{row['name']} ({row['count']:,})" for row in rows]
    if rest := total - sum(row["count"] for row in rows):
        names.append(f"and {rest:,} more")
    what = "span or message looks" if total == 1 else "spans or messages look"
    return (
        f"{total:,} {what} like a call and could not be read, so steps or tokens may be "
        f"missing: {', '.join(names)}."
    )


def with_example(rows: list[Json]) -> str:
    return f"{in_words(rows)} For an example, see trace {rows[0]['trace_id']} in `spans`."
