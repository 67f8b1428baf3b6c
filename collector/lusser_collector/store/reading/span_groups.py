"""The stored spans in groups that share a name, a sender and an agent, for lists of services."""

from collections.abc import Iterator
from dataclasses import dataclass

from lusser_collector.common.records import SERVICE, Span
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.spans import abridged_spans
from lusser_collector.store.reading.traces import numbers, span_rows
from lusser_collector.store.sql import listed

MAX_GROUPS = 5000  # some programs put an id in each span's name

_SAMPLES_A_QUERY = 500
# Hashes, because joining millions of spans on text takes several times the time and memory.
_GROUPED = f"""
    with agents as (
        select hash(id) as owner, first(agent order by id <> run_id, started_at, run_id) as agent
        from (select unnest([run_id] || trace_ids) as id, run_id, agent, started_at from whole.runs)
        group by owner
    ),
    grouped as not materialized (
        select trace_id, span_id, parent_span_id, batch, start_ns, name, kind, agent,
            resource ->> '$."{SERVICE}"' as sender, hash(name, kind, scope, sender, agent) as id
        from whole.packed_spans left join agents on owner = hash(coalesce(run_id, trace_id))
    )"""


@dataclass(frozen=True)
class SpanGroup:
    id: int
    name: str
    kind: int
    agent: str | None
    sample: Span | None  # abridged; None where the sender has its agent's name


def span_groups(query: Query) -> Iterator[SpanGroup]:
    """The commonest groups of each sender and agent."""
    sql = f"""{_GROUPED}
        select id, name, kind, agent, coalesce(sender = agent, false) as is_plain,
            first({{'batch': batch, 'trace_id': trace_id, 'span_id': span_id}}) as sample
        from grouped group by id, name, kind, agent, sender
        order by row_number() over (partition by sender, agent order by count(*) desc, name)
        limit {MAX_GROUPS}"""
    rows = query(sql, None).to_pylist()
    wanted = [row["sample"] for row in rows if not row["is_plain"]]
    samples = {}
    for start in range(0, len(wanted), _SAMPLES_A_QUERY):
        some = wanted[start : start + _SAMPLES_A_QUERY]
        condition = f"""batch in {numbers({it["batch"] for it in some})}
            and trace_id || span_id in {listed(it["trace_id"] + it["span_id"] for it in some)}"""
        for span in abridged_spans(query, span_rows(query, condition, len(some))):
            samples[span.trace_id, span.span_id] = span
    for row in rows:
        sample = samples.get((row["sample"]["trace_id"], row["sample"]["span_id"]))
        if sample or row["is_plain"]:  # or else it has just been erased
            yield SpanGroup(row["id"], row["name"], row["kind"], row["agent"], sample)


def calls_between_groups(query: Query, since: int, until: int) -> list[tuple[int, int, int]]:
    """The parent's group, the child's, and how many; in traces with a span between those times."""
    sql = f"""{_GROUPED},
        chosen as materialized (
            select id, hash(trace_id, span_id) as span, hash(trace_id, parent_span_id) as above
            from grouped where hash(trace_id) in (
                select hash(trace_id) from whole.packed_spans
                where start_ns between {since} and {until}
            )
        )
        select parent.id as parent, child.id as child, count(*) as calls
        from chosen as parent join chosen as child on child.above = parent.span
        group by all order by calls desc limit {20 * MAX_GROUPS}"""
    return [(row["parent"], row["child"], row["calls"]) for row in query(sql, None).to_pylist()]
