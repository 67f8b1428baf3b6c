"""Stored spans, verdicts and scores, a page at a time, so that an export fits in memory."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lusser_collector.common.records import Json, Score, Span, Verdict
from lusser_collector.derive.tree import explicit_run_id
from lusser_collector.errors import BadInput, Denied
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.spans import (
    PAGE_BYTES,
    PAGE_SPANS,
    SpanKey,
    runs_of_spans,
    whole_spans,
)
from lusser_collector.store.rows import SCORE_COLUMNS, SPAN_COLUMNS, score_from

_MAX_PARTS = 4096
_BATCHES_AHEAD = 1000
_IDS_A_QUERY = 10_000  # the size of a query's parameters is limited
_LISTED = "(select unnest($ids::varchar[]))"


@dataclass
class Page:
    spans: list[Span] = field(default_factory=list)
    verdicts: list[tuple[Verdict, str]] = field(default_factory=list)  # each with its run's id
    scores: list[tuple[Score, str]] = field(default_factory=list)  # likewise
    agents: dict[str, str | None] = field(default_factory=dict)  # by run id and by trace id
    runs: dict[SpanKey, str] = field(default_factory=dict)


def in_parts(query: Query, sql: str, key: str, params: Any = None) -> Iterator[pa.Table]:
    """Run a query. If the result is over the limits, fetch it in parts, split by `key`."""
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


def next_stop(query: Query, after: int, until: int, pages: int = 1) -> int:
    """The batch at which about this many pages end."""
    until = min(until, after + _BATCHES_AHEAD)
    [row] = query(
        f"""
        select min(batch) as batch from (
            select batch, sum(count(*)) over so_far as spans, sum(sum(size)) over so_far as size
            from store.spans where batch > {after} and batch <= {until} group by batch
            window so_far as (order by batch)
        ) where spans >= {pages * PAGE_SPANS} or size >= {pages * PAGE_BYTES}""",
        None,
    ).to_pylist()
    return int(row["batch"] or until)


def pages_of_batches(query: Query, after: int, until: int) -> Iterator[Page]:
    """What these commits stored, whichever runs it belongs to."""
    batches = f"batch > {after} and batch <= {until}"
    runs = f"(from store.runs where batch > {after})"  # a run is derived after its spans came
    sql = f"select {SPAN_COLUMNS} from store.spans where {batches}"
    for table in in_parts(query, sql, "span_id"):
        for spans in whole_spans(query, table):
            keys = {it for span in spans for it in (span.trace_id, explicit_run_id(span)) if it}
            yield Page(spans, agents=_agents(query, runs, keys))
    yield from _verdict_pages(query, f"store.verdicts where {batches}", runs, None)
    yield from _score_pages(query, f"store.scores where {batches}", runs, None)


def pages_of_runs(query: Query, run_ids: pa.ChunkedArray | None) -> Iterator[Page]:
    """Oldest first, archived ones too. With None, all traces, including those that are not runs."""
    conditions = [("true", None)] if run_ids is None else selecting(run_ids)
    chosen = None if run_ids is None else set(run_ids.to_pylist())
    listings = [table for each in conditions for table in _traces(query, *each)]
    for traces in _grouped(pa.concat_tables(listings)):
        yield from _trace_pages(query, traces, chosen)
    for condition, params in conditions:
        yield from _verdict_pages(query, f"whole.verdicts where {condition}", "whole.runs", params)
        yield from _score_pages(query, f"whole.scores where {condition}", "whole.runs", params)


def selecting(run_ids: pa.ChunkedArray, size: int = _IDS_A_QUERY) -> list[tuple[str, Any]]:
    """Conditions, with their parameters, that together select these runs."""
    starts = range(0, len(run_ids), size)
    chunks = (run_ids.slice(start, size).to_pylist() for start in starts)
    return [(f"run_id in {_LISTED}", {"ids": ids}) for ids in chunks]


def in_traces_of(runs: str) -> str:
    return f"trace_id in (select unnest(trace_ids) from whole.runs where {runs})"


def _traces(query: Query, of_runs: str, params: Any) -> Iterator[pa.Table]:
    sql = f"""
        select trace_id, min(start_ns) as first, max(start_ns) as last, count(*) as spans,
            sum(size)::bigint as size
        from whole.packed_spans where {in_traces_of(of_runs) if params else "true"}
        group by trace_id"""
    return in_parts(query, sql, "trace_id", params)


def _grouped(listed: pa.Table) -> Iterator[list[Json]]:
    """Traces that are near in time, so that DuckDB can skip most of the table for each page."""
    traces = listed.group_by(listed.column_names).aggregate([])  # two runs may share a trace
    ordered = traces.sort_by([("first", "ascending"), ("trace_id", "ascending")])
    group, spans, size = [], 0, 0
    for trace in (row for part in ordered.to_batches(PAGE_SPANS) for row in part.to_pylist()):
        group.append(trace)
        spans, size = spans + trace["spans"], size + trace["size"]
        if spans >= PAGE_SPANS or size >= PAGE_BYTES:
            yield group
            group, spans, size = [], 0, 0
    if group:
        yield group


def _trace_pages(
    query: Query, traces: list[Json], chosen: Collection[str] | None
) -> Iterator[Page]:
    sql = f"""
        select {SPAN_COLUMNS}, run_id from whole.packed_spans where trace_id in {_LISTED}
            and start_ns between {traces[0]["first"]} and {max(one["last"] for one in traces)}"""
    ids = {"ids": [trace["trace_id"] for trace in traces]}
    rows = pa.concat_tables(in_parts(query, sql, "span_id", ids))
    keys = zip(rows["trace_id"].to_pylist(), rows["span_id"].to_pylist(), strict=True)
    places = {key: place for place, key in enumerate(keys)}
    # A trace may hold other runs too.
    runs = {key: run for key, run in runs_of_spans(rows).items() if chosen is None or run in chosen}
    agents = _agents(query, "whole.runs", {*runs.values()})
    named = {key: run_id for key, run_id in runs.items() if run_id in agents}
    for spans in whole_spans(query, rows.take(pa.array([places[key] for key in runs], pa.int64()))):
        yield Page(spans, agents=agents, runs=named)


def _agents(query: Query, runs: str, keys: Collection[str]) -> dict[str, str | None]:
    """The agents of the runs with these ids or first traces.

    A trace gets the agent of its earliest run.
    """
    sql = f"""
        select run_id, trace_ids, agent from {runs}
        where run_id in {_LISTED} or trace_id in {_LISTED} order by started_at desc, run_id"""
    rows = query(sql, {"ids": [*keys]}).to_pylist()
    by_trace = {trace_id: run["agent"] for run in rows for trace_id in run["trace_ids"]}
    return by_trace | {run["run_id"]: run["agent"] for run in rows}


def _verdict_pages(query: Query, source: str, runs: str, params: Any) -> Iterator[Page]:
    # With run_id last, querying/old_clients.py would take this for a query of release 0.1.
    sql = f"select run_id, subject, success, source, judged_by, judged_at, note from {source}"
    for table in in_parts(query, sql, "subject", params):
        for start in range(0, len(table), PAGE_SPANS):
            rows = table.slice(start, PAGE_SPANS).to_pylist()
            run_ids = [row.pop("run_id") for row in rows]
            verdicts = [Verdict(row.pop("subject"), **row) for row in rows]
            agents = _agents(query, runs, {*run_ids})
            yield Page(verdicts=[*zip(verdicts, run_ids, strict=True)], agents=agents)


def _score_pages(query: Query, source: str, runs: str, params: Any) -> Iterator[Page]:
    sql = f"select {SCORE_COLUMNS}, run_id from {source}"
    for table in in_parts(query, sql, "subject", params):
        for start in range(0, len(table), PAGE_SPANS):
            rows = table.slice(start, PAGE_SPANS).to_pylist()
            agents = _agents(query, runs, {row["run_id"] for row in rows})
            yield Page(scores=[(score_from(row), row["run_id"]) for row in rows], agents=agents)
