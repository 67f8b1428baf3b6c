"""The stored record, a page at a time, so that no answer and no export has to fit in memory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lusser_collector.client import Denied
from lusser_collector.derive.tree import group_into_runs
from lusser_collector.errors import BadInput
from lusser_collector.export.outgoing import for_viewers, verdict_span
from lusser_collector.records import Span, Verdict
from lusser_collector.store.rows import SPAN_COLUMNS, spans_from

Query = Callable[[str, Any], pa.Table]

PAGE_SPANS = 4000

_MAX_PARTS = 4096
_BATCHES_AHEAD = 1000
_VERDICTS = "select subject, success, source, judged_by, judged_at, note, run_id"
_LISTED = "(select unnest($ids::varchar[]))"


@dataclass
class Page:
    spans: list[Span] = field(default_factory=list)
    verdicts: list[Span] = field(default_factory=list)
    agents: dict[str, str | None] = field(default_factory=dict)  # by run id and by trace id
    runs: dict[tuple[str, str], str] = field(default_factory=dict)  # by trace id and span id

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
    sql = f"select {SPAN_COLUMNS} from store.spans where {batches}"
    for table in in_parts(query, sql, "span_id"):
        if table:
            # A run is derived after its spans are stored, and at most these few hold them.
            runs = query(
                f"""
                select run_id, trace_ids, agent from store.runs
                where batch > {after} and first_batch <= {until} and list_has_any(trace_ids, $ids)
                order by started_at desc""",
                {"ids": table["trace_id"].unique().to_pylist()},
            )
            agents = _agents(runs.to_pylist())
            for start in range(0, len(table), PAGE_SPANS):
                yield Page(spans_from(table.slice(start, PAGE_SPANS)), agents=agents)
    yield from _verdict_pages(query, batches, None)


def pages_of_runs(query: Query, run_ids: pa.ChunkedArray | None) -> Iterator[Page]:
    """Whole traces, oldest first. With None, everything: traces that are no run as well."""
    if run_ids is None:
        yield from _trace_pages(query, _all_traces(query), None)
        yield from _verdict_pages(query, "true", None)
        return
    chosen = set(run_ids.to_pylist())
    yield from _trace_pages(query, _traces_of(query, run_ids), chosen)
    for ids in _chunks(run_ids):
        yield from _verdict_pages(query, f"run_id in {_LISTED}", {"ids": ids})


def _chunks(run_ids: pa.ChunkedArray) -> Iterator[list[str]]:
    size = 10_000  # a query's parameters are limited too
    return (run_ids.slice(start, size).to_pylist() for start in range(0, len(run_ids), size))


def _all_traces(query: Query) -> list[pa.Table]:
    sql = """
        select trace_id, min(batch) as first, max(batch) as last, count(*) as spans
        from store.spans group by trace_id"""
    return [*in_parts(query, sql, "trace_id")]


def _traces_of(query: Query, run_ids: pa.ChunkedArray) -> list[pa.Table]:
    sql = f"""
        select unnest(trace_ids) as trace_id, first_batch as first, batch as last,
            (1 + total_steps + total_model_calls)::bigint as spans
        from store.runs where run_id in {_LISTED}"""
    return [query(sql, {"ids": ids}) for ids in _chunks(run_ids)]


def _trace_pages(
    query: Query, listings: list[pa.Table], chosen: Collection[str] | None
) -> Iterator[Page]:
    totals = [("first", "min"), ("last", "max"), ("spans", "sum")]
    traces = pa.concat_tables(listings).group_by("trace_id").aggregate(totals)
    group: list[dict[str, Any]] = []
    size = 0
    for part in traces.sort_by([("first_min", "ascending"), ("trace_id", "ascending")]).to_batches(
        PAGE_SPANS
    ):
        for trace in part.to_pylist():
            group.append(trace)
            if (size := size + trace["spans_sum"]) >= PAGE_SPANS:
                yield _trace_page(query, group, chosen)
                group, size = [], 0
    if group:
        yield _trace_page(query, group, chosen)


def _trace_page(query: Query, traces: list[dict[str, Any]], chosen: Collection[str] | None) -> Page:
    first, last = min(one["first_min"] for one in traces), max(one["last_max"] for one in traces)
    ids = {"ids": [trace["trace_id"] for trace in traces]}
    sql = f"""
        select {SPAN_COLUMNS} from store.spans
        where batch between {first} and {last} and trace_id in {_LISTED}"""
    spans = [span for table in in_parts(query, sql, "span_id", ids) for span in spans_from(table)]
    runs = query(
        f"""
        select run_id, trace_ids, agent from store.runs
        where batch >= {first} and first_batch <= {last} and list_has_any(trace_ids, $ids)
        order by started_at desc""",
        ids,
    ).to_pylist()
    page, known = Page(agents=_agents(runs)), {run["run_id"] for run in runs}
    by_trace = defaultdict(list)
    for run_id, nodes in group_into_runs(spans)[0].items():
        if chosen is None or run_id in chosen:  # a trace may hold other runs too
            for node in nodes:
                by_trace[node.span.trace_id].append(node.span)
                if run_id in known:
                    page.runs[node.span.trace_id, node.span.span_id] = run_id
    page.spans = [span for members in by_trace.values() for span in members]
    return page


def _agents(runs: list[dict[str, Any]]) -> dict[str, str | None]:
    """Given the latest run first, a trace gets the agent of its earliest."""
    by_trace = {trace_id: run["agent"] for run in runs for trace_id in run["trace_ids"]}
    return by_trace | {run["run_id"]: run["agent"] for run in runs}


def _verdict_pages(query: Query, condition: str, params: Any) -> Iterator[Page]:
    sql = f"{_VERDICTS} from store.verdicts where {condition}"
    for table in in_parts(query, sql, "subject", params):
        for part in table.to_batches(PAGE_SPANS):
            runs = query(
                f"select run_id, trace_ids, agent from store.runs where run_id in {_LISTED}",
                {"ids": part["run_id"].unique().to_pylist()},
            )
            page = Page(agents=_agents(runs.to_pylist()))
            for row in part.to_pylist():
                run_id = row.pop("run_id")
                span = verdict_span(Verdict(row.pop("subject"), **row), page.agents.get(run_id))
                page.verdicts.append(span)
                page.runs[span.trace_id, span.span_id] = run_id
            yield page
