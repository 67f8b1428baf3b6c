"""The stored record, a page at a time, so that no answer and no export has to fit in memory."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lusser_collector.derive.tree import group_into_runs
from lusser_collector.errors import BadInput, Denied
from lusser_collector.export.outgoing import for_viewers, verdict_span
from lusser_collector.records import Json, Span, Verdict
from lusser_collector.store.backlog import SpanKey, key_of, keys_in
from lusser_collector.store.rows import SPAN_COLUMNS, spans_from

Query = Callable[[str, Any], pa.Table]

PAGE_SPANS = 4000

_MAX_PARTS = 4096
_BATCHES_AHEAD = 1000
_IDS_A_QUERY = 10_000  # its parameters are limited too
_LISTED = "(select unnest($ids::varchar[]))"


@dataclass
class Page:
    spans: list[Span] = field(default_factory=list)
    verdicts: list[Span] = field(default_factory=list)
    agents: dict[str, str | None] = field(default_factory=dict)  # by run id and by trace id
    runs: dict[SpanKey, str] = field(default_factory=dict)

    def for_viewers(self) -> list[Span]:
        return [for_viewers(span, self.agents) for span in self.spans] + self.verdicts


def in_parts(query: Query, sql: str, key: str, params: Any = None) -> Iterator[pa.Table]:
    """The answer; in parts that share no `key`, if it is past the limits of one query."""
    waiting = [(1, 0)]
    while waiting:
        parts, part = waiting.pop()
        try:
            table = query(f"from ({sql}) where hash({key}) % {parts} = {part}", params)
        except BadInput as error:
            if isinstance(error, Denied) or parts >= _MAX_PARTS:
                raise
            waiting += [(2 * parts, part + parts), (2 * parts, part)]
        else:
            yield table


def newest_batch(query: Query) -> int:
    """The last commit whose runs are derived."""
    return int(query("select derived_through from store.progress", None)[0][0].as_py())


def next_stop(query: Query, after: int, until: int, spans: int = PAGE_SPANS) -> int:
    """The batch at which a page of about this many spans ends."""
    until = min(until, after + _BATCHES_AHEAD)
    [row] = query(
        f"""
        select min(batch) as batch from (
            select batch, sum(count(*)) over (order by batch) as spans from store.spans
            where batch > {after} and batch <= {until} group by batch
        ) where spans >= {spans}""",
        None,
    ).to_pylist()
    return int(row["batch"] or until)


def pages_of_batches(query: Query, after: int, until: int) -> Iterator[Page]:
    """What these commits stored, whichever runs it belongs to."""
    batches = f"batch > {after} and batch <= {until}"
    runs = f"(from store.runs where batch > {after})"  # a run is derived after its spans came
    sql = f"select {SPAN_COLUMNS} from store.spans where {batches}"
    for table in in_parts(query, sql, "span_id"):
        for start in range(0, len(table), PAGE_SPANS):
            spans = spans_from(table.slice(start, PAGE_SPANS))
            yield Page(spans, agents=_agents(query, runs, keys_in(spans)))
    yield from _verdict_pages(query, f"store.verdicts where {batches}", runs, None)


def pages_of_runs(query: Query, run_ids: pa.ChunkedArray | None) -> Iterator[Page]:
    """Oldest first, archived ones too. With None, everything: traces that are no run as well."""
    conditions = [("true", None)] if run_ids is None else selecting(run_ids)
    chosen = None if run_ids is None else set(run_ids.to_pylist())
    listings = [table for each in conditions for table in _traces(query, *each)]
    for traces in _grouped(pa.concat_tables(listings)):
        yield _trace_page(query, traces, chosen)
    for condition, params in conditions:
        yield from _verdict_pages(query, f"whole.verdicts where {condition}", "whole.runs", params)


def selecting(run_ids: pa.ChunkedArray) -> list[tuple[str, Any]]:
    """Conditions, with their parameters, that together select these runs."""
    starts = range(0, len(run_ids), _IDS_A_QUERY)
    chunks = (run_ids.slice(start, _IDS_A_QUERY).to_pylist() for start in starts)
    return [(f"run_id in {_LISTED}", {"ids": ids}) for ids in chunks]


def in_traces_of(runs: str) -> str:
    return f"trace_id in (select unnest(trace_ids) from whole.runs where {runs})"


def _traces(query: Query, of_runs: str, params: Any) -> Iterator[pa.Table]:
    sql = f"""
        select trace_id, min(start_ns) as first, max(start_ns) as last, count(*) as spans
        from whole.spans where {in_traces_of(of_runs) if params else "true"} group by trace_id"""
    return in_parts(query, sql, "trace_id", params)


def _grouped(listed: pa.Table) -> Iterator[list[Json]]:
    """Traces that are near in time, so that DuckDB can skip most of the table for each page."""
    traces = listed.group_by(listed.column_names).aggregate([])  # two runs may share one
    ordered = traces.sort_by([("first", "ascending"), ("trace_id", "ascending")])
    group, size = [], 0
    for trace in (row for part in ordered.to_batches(PAGE_SPANS) for row in part.to_pylist()):
        group.append(trace)
        if (size := size + trace["spans"]) >= PAGE_SPANS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _trace_page(query: Query, traces: list[Json], chosen: Collection[str] | None) -> Page:
    sql = f"""
        select {SPAN_COLUMNS} from whole.spans where trace_id in {_LISTED}
            and start_ns between {traces[0]["first"]} and {max(one["last"] for one in traces)}"""
    tables = in_parts(query, sql, "span_id", {"ids": [trace["trace_id"] for trace in traces]})
    groups, _ = group_into_runs(span for table in tables for span in spans_from(table))
    page = Page(agents=_agents(query, "whole.runs", groups))
    for run_id, nodes in groups.items():
        if chosen is None or run_id in chosen:  # a trace may hold other runs too
            page.spans += [node.span for node in nodes]
            if run_id in page.agents:
                page.runs |= {key_of(node.span): run_id for node in nodes}
    return page


def _agents(query: Query, runs: str, keys: Collection[str]) -> dict[str, str | None]:
    """Of the runs with these ids or first traces. A trace gets the agent of its earliest run."""
    sql = f"""
        select run_id, trace_ids, agent from {runs}
        where run_id in {_LISTED} or trace_id in {_LISTED} order by started_at desc, run_id"""
    rows = query(sql, {"ids": [*keys]}).to_pylist()
    by_trace = {trace_id: run["agent"] for run in rows for trace_id in run["trace_ids"]}
    return by_trace | {run["run_id"]: run["agent"] for run in rows}


def _verdict_pages(query: Query, source: str, runs: str, params: Any) -> Iterator[Page]:
    sql = f"select subject, success, source, judged_by, judged_at, note, run_id from {source}"
    for table in in_parts(query, sql, "subject", params):
        for start in range(0, len(table), PAGE_SPANS):
            rows = table.slice(start, PAGE_SPANS).to_pylist()
            page = Page(agents=_agents(query, runs, {row["run_id"] for row in rows}))
            for row in rows:
                run_id = row.pop("run_id")
                span = verdict_span(Verdict(row.pop("subject"), **row))
                page.verdicts.append(span)
                page.runs[key_of(span)] = run_id
            yield page
