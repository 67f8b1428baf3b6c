"""Whole traces by their ids, archived ones too, with what was derived from them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from lusser_collector.common.records import Json, Span
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.spans import (
    PAGE_BYTES,
    PAGE_SPANS,
    abridged_spans,
    runs_of_spans,
    whole_spans,
)
from lusser_collector.store.rows import SPAN_COLUMNS
from lusser_collector.store.schema.views import view_select
from lusser_collector.store.sql import listed

MAX_SPANS = 50_000  # of one trace
MAX_BYTES = 32 * 2**20  # of a trace that is read with its long texts

# The public view, with two more columns by which DuckDB can skip most rows.
RUNS = f"({view_select('runs', 'whole.').replace('select', 'select batch, last_span_at,', 1)})"

_RUN_COLUMNS = (
    "run_id, agent, outcome, verified, false_success, flags, signals, risk, risk_reasons, batch"
)
_IDS_A_QUERY = 1000


@dataclass
class Trace:
    trace_id: str
    total_spans: int
    is_abridged: bool  # whether its spans have only the start of each long text
    spans: list[Span] = field(default_factory=list)  # the first MAX_SPANS, in order of time
    # By span id. A run's row also has its `scores`, and its `steps` that have flags or scores.
    runs: dict[str, Json] = field(default_factory=dict)


def read_traces(query: Query, trace_ids: Sequence[str]) -> Iterator[Trace]:
    """Those that exist, in the order given. Only a page of them is in memory at a time."""
    outlines = query(
        f"""
        select trace_id, count(*) as spans, sum(size)::bigint as size,
            list(distinct batch) as batches, min(start_ns) as first, max(start_ns) as last
        from whole.packed_spans where trace_id in {listed(trace_ids)} group by trace_id""",
        None,
    )
    found = {row["trace_id"]: row for row in outlines.to_pylist()}
    page: list[Json] = []
    spans = size = 0
    for outline in filter(None, map(found.get, trace_ids)):
        spans, size = spans + outline["spans"], size + outline["size"]
        if page and (spans > PAGE_SPANS or size > PAGE_BYTES):
            yield from _read_page(query, page)
            page, spans, size = [], outline["spans"], outline["size"]
        page.append(outline)
    if page:
        yield from _read_page(query, page)


def span_rows(query: Query, condition: str, expected: int) -> pa.Table:
    """The first spans that meet a condition on narrow columns."""
    first = f"where {condition} order by start_ns limit {MAX_SPANS}"
    columns = f"{SPAN_COLUMNS}, run_id"
    # Finding the rows first spares DuckDB from decompressing every span that it passes.
    sql = (
        f"select {columns} from store.spans where rowid in (select rowid from store.spans {first})"
    )
    if len(rows := query(sql, None)) < min(expected, MAX_SPANS):
        rows = query(f"select {columns} from whole.packed_spans {first}", None)
    return rows.sort_by([("start_ns", "ascending"), ("end_ns", "ascending")])


def _read_page(query: Query, outlines: list[Json]) -> Iterator[Trace]:
    is_abridged = outlines[0]["size"] > MAX_BYTES  # such a trace has a page to itself
    traces = {it["trace_id"]: Trace(it["trace_id"], it["spans"], is_abridged) for it in outlines}
    rows = span_rows(
        query,
        f"""trace_id in {listed(traces)}
        and batch in {numbers({batch for it in outlines for batch in it["batches"]})}
        and start_ns >= {min(it["first"] for it in outlines)}
        and start_ns <= {max(it["last"] for it in outlines)}""",
        sum(it["spans"] for it in outlines),
    )
    run_ids = runs_of_spans(rows)
    runs = _runs(query, [*{*run_ids.values()}])
    for spans in [abridged_spans(query, rows)] if is_abridged else whole_spans(query, rows):
        for span in spans:
            traces[span.trace_id].spans.append(span)
            if run := runs.get(run_ids[span.trace_id, span.span_id]):
                traces[span.trace_id].runs[span.span_id] = run
    return (trace for trace in traces.values() if trace.spans)  # one may just have been erased


def _runs(query: Query, run_ids: list[str]) -> dict[str, Json]:
    runs: dict[str, Json] = {}
    for start in range(0, len(run_ids), _IDS_A_QUERY):
        runs |= _some_runs(query, run_ids[start : start + _IDS_A_QUERY])
    return runs


def _some_runs(query: Query, run_ids: list[str]) -> dict[str, Json]:
    def ask(sql: str) -> pa.Table:
        return query(sql, {"ids": run_ids})

    chosen = "run_id in (select unnest($ids::varchar[]))"
    batches = pc.unique(ask(f"select batch from whole.runs where {chosen}")["batch"]).to_pylist()
    if not batches:
        return {}
    # A run's steps are written in the same batch as the run.
    nearby = f"batch in {numbers(batches)} and {chosen}"
    scores: dict[tuple[str, int | None], Json] = defaultdict(dict)
    sql = f"from scores where latest and {chosen} order by scored_at"
    for score in ask(sql).to_pylist():
        scores[score["run_id"], score["step"]][score["name"]] = score
    runs = {
        run["run_id"]: run | {"scores": scores.get((run["run_id"], None), {}), "steps": []}
        for run in ask(f"select {_RUN_COLUMNS} from {RUNS} where {nearby}").to_pylist()
    }
    sql = f"select run_id, step, trace_id, span_id, flags from whole.steps where {nearby}"
    for step in ask(sql).to_pylist():
        scored = scores.get((step["run_id"], step["step"]), {})
        if (step["flags"] or scored) and step["run_id"] in runs:
            runs[step["run_id"]]["steps"].append(step | {"scores": scored})
    return runs


def numbers(values: Collection[int]) -> str:
    return f"({', '.join(map(str, values))})"
