"""Stored spans as `Span`s, through any connection's `query`."""

from collections.abc import Iterator

import pyarrow as pa

from lusser.rules.conventions import RUN_ID
from lusser_collector.common.records import Span
from lusser_collector.content.expanding import Expander
from lusser_collector.content.packing import Packer
from lusser_collector.content.references import MARK
from lusser_collector.derive.tree import group_into_runs
from lusser_collector.errors import BadInput
from lusser_collector.store import contents
from lusser_collector.store.contents import Query
from lusser_collector.store.rows import SPAN_COLUMNS, packed_texts, spans_from

SpanKey = tuple[str, str]  # (trace id, span id)

PAGE_SPANS = 4000
PAGE_BYTES = 16 * 2**20  # of whole spans


def whole_spans(query: Query, rows: pa.Table | pa.RecordBatch) -> Iterator[list[Span]]:
    """Spans as they were sent, a page at a time.

    A span that is larger than a page has one to itself.
    """
    start, size = 0, 0
    for end, more in enumerate(rows["size"].to_pylist(), 1):
        if (size := size + more) >= PAGE_BYTES or end - start == PAGE_SPANS or end == len(rows):
            page = rows.slice(start, end - start)
            bodies = contents.load(query, packed_texts(page), limit=2 * size + contents.MAX_BYTES)
            yield spans_from(page, Expander(bodies))
            start, size = end, 0


def abridged_spans(query: Query, rows: pa.Table) -> list[Span]:
    """Spans with only the start of each long text. Repeated messages share their memory."""
    bodies = contents.load(query, packed_texts(rows), rests=False)
    return spans_from(rows, Expander(bodies), lazy=True)


def whole_text(query: Query, abridged: str) -> str:
    """A text from an abridged span, with its rest in the place of the reference to it."""
    if MARK not in abridged:
        return abridged
    # A rest that is inside a JSON string needs escaping, which packing notes.
    text, bodies, _ = Packer().text(abridged)
    return Expander(bodies | contents.load(query, [text, *bodies.values()])).text(text)


def spans_of_run(query: Query, run_id: str, limit: int) -> list[Span]:
    """The first spans of a run's traces, abridged."""
    sql = "select trace_ids, first_batch, batch from whole.runs where run_id = ?"
    if not (found := query(sql, [run_id]).to_pylist()):
        raise BadInput(f"There is no run {run_id!r}. `lusser runs` lists them.")
    traces, first, last = found[0].values()
    rows = query(
        f"""
        select {SPAN_COLUMNS} from whole.packed_spans
        where batch between {first} and {last} and trace_id in ({", ".join("?" * len(traces))})
        order by start_ns limit {limit}""",
        traces,
    )
    return abridged_spans(query, rows)


def runs_of_spans(rows: pa.Table) -> dict[SpanKey, str]:
    """The run of each span of these whole traces, run by run, and in order of time within one."""
    columns = ("trace_id", "span_id", "parent_span_id", "start_ns", "end_ns", "run_id")
    outlines = [
        Span(trace, own, parent, "", 0, start, end, 0, None, {RUN_ID: run}, [], [], {}, {}, None)
        for trace, own, parent, start, end, run in zip(
            *(rows[it].to_pylist() for it in columns), strict=True
        )
    ]
    return {
        (node.span.trace_id, node.span.span_id): run_id
        for run_id, nodes in group_into_runs(outlines)[0].items()
        for node in nodes
    }
