"""One run, told in order: its agents, model calls and steps, and the conversation between them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lusser.rules import conventions
from lusser_collector.analysis.content import call_rows, document_rows, readable
from lusser_collector.analysis.timeline_rows import MAX_TEXT, TimelineBuilder
from lusser_collector.common.records import Json, Span
from lusser_collector.content.expanding import SplitText
from lusser_collector.content.references import REFERENCE
from lusser_collector.derive.run import AssembledRun, assemble
from lusser_collector.derive.steps import cut
from lusser_collector.derive.tree import Node, duration_ms, group_into_runs, in_order, started_at
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.values import text
from lusser_collector.errors import BadInput
from lusser_collector.store.reading.spans import spans_of_run

if TYPE_CHECKING:
    from lusser_collector.client import Connection

MAX_SPANS = 20_000

_TIME = pa.timestamp("us", "UTC")
_TIMELINE = pa.schema(
    {
        "kind": pa.string(),
        "depth": pa.int32(),
        "name": pa.string(),
        "role": pa.string(),
        "text": pa.string(),
        "step": pa.int32(),
        "span_id": pa.string(),
        "started_at": _TIME,
        "duration_ms": pa.float64(),
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
        "cost_usd": pa.float64(),
        "error": pa.string(),
        "score": pa.float64(),
    }
)
_CONTENT = pa.schema(
    {**dict.fromkeys(("kind", "name", "role", "text"), pa.string()), "score": pa.float64()}
)
_CALL_SPANS = pa.schema(
    {
        "step": pa.int32(),
        **dict.fromkeys(("span_ids", "approval_ids"), pa.list_(pa.string())),
        "first_error": pa.string(),
    }
)
_SPANS = pa.schema(
    {
        **dict.fromkeys(("trace_id", "span_id", "parent_span_id", "name"), pa.string()),
        "depth": pa.int32(),
        "parent_missing": pa.bool_(),
        "started_at": _TIME,
        "duration_ms": pa.float64(),
        **dict.fromkeys(("status", "status_message", "attributes", "events"), pa.string()),
        **dict.fromkeys(("links", "resource", "scope"), pa.string()),
    }
)


def read_spans(connection: "Connection", run_id: str) -> pa.Table:
    """The run's spans, each after its parent, with long values cut."""
    spans = _load(connection, run_id)
    present = {(span.trace_id, span.span_id) for span in spans}
    rows = [
        {
            "trace_id": span.trace_id,
            "span_id": span.span_id,
            "parent_span_id": span.parent_span_id,
            "name": span.name,
            "depth": node.depth,
            "parent_missing": bool(span.parent_span_id)
            and (span.trace_id, span.parent_span_id) not in present,
            "started_at": started_at(span),
            "duration_ms": duration_ms(span),
            "status": ("unset", "ok", "error")[span.status_code],
            "status_message": cut(span.status_message, MAX_TEXT),
            **{
                name: text(_bounded(getattr(span, name)))
                for name in ("attributes", "events", "links", "resource", "scope")
            },
        }
        for node in _as_tree(group_into_runs(spans)[0].get(run_id, []))
        for span in [node.span]
    ]
    return pa.Table.from_pylist(rows, _SPANS)


def read_timeline(connection: "Connection", run_id: str, *, full: bool = False) -> pa.Table:
    """`kind` is agent, model, step, message, retrieval, plan, or gap for a span that is missing.

    A full timeline also has tools (their names, when they change), tool, and document.
    """
    spans = _load(connection, run_id)
    run = assemble(run_id, group_into_runs(spans)[0].get(run_id, []))
    if run is None:
        return _TIMELINE.empty_table()
    rows = [*_gaps(run, spans), *TimelineBuilder(run, connection.query, full=full).rows()]
    return pa.Table.from_pylist(
        [row | {"text": _plain(row.get("text"))} for row in rows], _TIMELINE
    )


def read_content(connection: "Connection", run_id: str, entry: int | str) -> pa.Table:
    step, span_id = (entry, None) if isinstance(entry, int) else (None, entry)
    nodes = group_into_runs(_load(connection, run_id))[0].get(run_id, [])
    run = assemble(run_id, nodes)
    steps, calls = (run.steps, run.model_calls) if run else ([], [])
    if step is not None and not 1 <= step <= len(steps):
        raise BadInput(f"Run {run_id!r} has no step {step}. `lusser show` lists its steps.")
    named = [n for n in (*calls, *steps, *nodes) if any(s.span_id == span_id for s in n.sources)]
    node: Node[Any] | None = steps[step - 1] if step else next(iter(named), None)
    if node is None:
        raise BadInput(f"Run {run_id!r} has no span {span_id!r}. Its timeline has their ids.")
    rows = call_rows(run, node) if run and node in calls else []
    if node in steps and node.meaning.result is not None:
        rows.append({"kind": "result", "text": node.meaning.result})
    rows += document_rows(node.span)
    whole = [row | {"text": readable(connection.query, row["text"])} for row in rows]
    return pa.Table.from_pylist(whole, _CONTENT)


def read_call_spans(connection: "Connection", run_id: str) -> pa.Table:
    """A call has several spans if it waited, was repeated, or was traced by two instrumentors."""
    run = assemble(run_id, group_into_runs(_load(connection, run_id))[0].get(run_id, []))
    calls: list[tuple[int | None, Node[Any]]] = []
    if run:
        calls += [*enumerate(run.steps, 1), *((None, call) for call in run.model_calls)]
    rows = []
    for step, call in calls:
        spans = sorted(call.sources, key=in_order)
        faults = (fault for span in spans if (fault := read_fault(span)) and not fault.is_pause)
        ids = (text(span.attributes.get(conventions.APPROVAL_ID)) for span in spans)
        first = next(faults, None)
        rows.append(
            {
                "step": step,
                "span_ids": [span.span_id for span in spans],
                "approval_ids": list(dict.fromkeys(filter(None, ids))),
                "first_error": first and cut(_plain(str(first)), MAX_TEXT),
            }
        )
    return pa.Table.from_pylist(rows, _CALL_SPANS)


def _load(connection: "Connection", run_id: str) -> list[Span]:
    return spans_of_run(connection.query, run_id, MAX_SPANS)


def _plain(abridged: str | None) -> str | None:
    return abridged and REFERENCE.sub("…", abridged)


def _bounded(value: Any) -> Any:
    if type(value) is SplitText:
        value = value.value()
    if isinstance(value, dict):
        return {key: _bounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_bounded(item) for item in value[:1000]]
    return cut(_plain(value), MAX_TEXT) if isinstance(value, str) else value


def _as_tree(nodes: list[Node[Any]]) -> Iterator[Node[Any]]:
    children: dict[Node[Any] | None, list[Node[Any]]] = {}
    for node in reversed(nodes):
        children.setdefault(node.parent, []).append(node)
    pending = children.get(None, [])
    while pending:
        yield (node := pending.pop())
        pending += children.get(node, [])


def _gaps(run: AssembledRun, spans: list[Span]) -> list[Json]:
    parents = {node.span.parent_span_id for node in run.nodes if node.parent is None}
    missing = sorted(filter(None, parents - {span.span_id for span in spans}))
    note = "This parent span has not arrived."
    gaps = [{"kind": "gap", "depth": 0, "span_id": parent, "text": note} for parent in missing]
    if len(spans) == MAX_SPANS:
        gaps.append({"kind": "gap", "depth": 0, "text": f"Only the first {MAX_SPANS:,} spans."})
    return gaps
