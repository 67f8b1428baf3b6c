"""One run, told in order: its agents, model calls and steps, and the conversation between them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lusser import conventions
from lusser_collector.derive import conversation
from lusser_collector.derive.model_calls import model_call_rows
from lusser_collector.derive.outcome import own_nodes
from lusser_collector.derive.run import Run, assemble
from lusser_collector.derive.steps import cut, step_rows
from lusser_collector.derive.tree import Node, duration_ms, group_into_runs, started_at
from lusser_collector.dialects import ModelCall
from lusser_collector.dialects.messages import Message, read_instructions
from lusser_collector.dialects.values import names, text
from lusser_collector.errors import BadInput
from lusser_collector.records import Json, Span
from lusser_collector.store.rows import SPAN_COLUMNS, spans_from

if TYPE_CHECKING:
    from lusser_collector.access import Connection

MAX_SPANS = 20_000
MAX_TEXT = 10_000
MAX_BYTES = 64 * 1024 * 1024

_Place = tuple[int, bool]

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


def read_timeline(connection: "Connection", run_id: str) -> pa.Table:
    """`kind` is agent, model, step, message, plan, or gap for a span that never arrived."""
    spans = _load(connection, run_id)
    run = assemble(run_id, group_into_runs(spans)[0].get(run_id, []))
    rows = [] if run is None else [*_gaps(run, spans), *_story(run)]
    return pa.Table.from_pylist(rows, _TIMELINE)


def _load(connection: "Connection", run_id: str) -> list[Span]:
    found = connection.query(
        "select trace_ids, first_batch, batch from whole.runs where run_id = ?", [run_id]
    ).to_pylist()
    if not found:
        raise BadInput(f"There is no run {run_id!r}. `lusser runs` lists them.")
    traces, first, last = found[0].values()
    # Past the budget, a span keeps the start of each attribute, which still says what it is.
    table = connection.query(
        f"""
        with ours as materialized (
            select * from whole.spans
            where batch between {first} and {last} and trace_id in ({", ".join("?" * len(traces))})
            order by start_ns limit {MAX_SPANS}
        ), sized as (
            select *, strlen(attributes) + coalesce(strlen(events), 0) as size,
                sum(size) over (order by size rows unbounded preceding) > {MAX_BYTES} as too_big
            from ours
        )
        select {SPAN_COLUMNS} from (
            select * replace (
                if(too_big, (
                    select json_group_object(
                        key, if(strlen(value) > 500, to_json(left(value, 500) || '…'), value)
                    )
                    from json_each(attributes)
                ), attributes) as attributes,
                if(too_big, null, events) as events
            ) from sized
        )
        """,
        traces,
    )
    return spans_from(table)


def _bounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _bounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_bounded(item) for item in value[:1000]]
    return cut(value, MAX_TEXT) if isinstance(value, str) else value


def _as_tree(nodes: list[Node[Any]]) -> Iterator[Node[Any]]:
    children: dict[Node[Any] | None, list[Node[Any]]] = {}
    for node in reversed(nodes):
        children.setdefault(node.parent, []).append(node)
    pending = children.get(None, [])
    while pending:
        yield (node := pending.pop())
        pending += children.get(node, [])


def _gaps(run: Run, spans: list[Span]) -> list[Json]:
    parents = {node.span.parent_span_id for node in run.nodes if node.parent is None}
    missing = sorted(filter(None, parents - {span.span_id for span in spans}))
    note = "This parent span has not arrived."
    gaps = [{"kind": "gap", "depth": 0, "span_id": parent, "text": note} for parent in missing]
    if len(spans) == MAX_SPANS:
        gaps.append({"kind": "gap", "depth": 0, "text": f"Only the first {MAX_SPANS:,} spans."})
    return gaps


def _story(run: Run) -> list[Json]:
    own = own_nodes(run)
    agents = [node for node in run.agents if not _is_wrapped(node)]
    shown = {node.span.span_id for node in (*agents, *run.steps)}
    entries: list[tuple[_Place, Json]] = []

    def add(at: _Place, node: Node[Any], row: Json) -> None:
        depth, owner = 0, node.owner
        while owner and depth < 50:
            depth, owner = depth + (owner.span.span_id in shown), owner.owner
        entries.append((at, {"depth": depth, "span_id": node.span.span_id} | row))

    for agent in agents:
        fault = agent.meaning.fault
        name = agent.meaning.agent or agent.span.name
        row = {
            "kind": "agent",
            "name": name,
            "error": None if not fault or fault.is_pause else str(fault),
        }
        add((agent.span.start_ns, False), agent, row | _times(agent.span))
    for call, row in zip(run.model_calls, model_call_rows(run), strict=True):
        for message in _new_messages(call, is_first=call is run.model_calls[0]):
            add(_place(call.span), call, _message(message.role, message.text))
        extra = {"kind": "model", "name": row["model"], "text": row["finish_reason"]}
        add(_place(call.span), call, row | extra | _times(call.span))
        for message in call.meaning.answered(call.span):
            if message.text:
                add(_place(call.span), call, _message("assistant", message.text))
    at = (0, False)
    for step, row in zip(run.steps, step_rows(run), strict=True):
        at = max(at, _place(step.span))  # a recorded step may claim to have begun earlier
        extra = {"kind": "step", "name": row["tool"], "text": row["result_preview"]}
        add(at, step, row | extra | _times(step.span))
    for node in run.nodes:
        for event in node.span.events or ():
            if event["name"] == conventions.PLAN:
                add((event["time_ns"], True), node, _plan(event["attributes"]))

    rows = [row for _, row in sorted(entries, key=lambda entry: entry[0])]
    if agents:  # the run's own line heads the story, even where a step claims to be earlier
        rows.insert(0, rows.pop([row["kind"] for row in rows].index("agent")))
    # A transcript may end on the user's word, which no model call was there to hear.
    closing = [
        said.text
        for agent in agents[:1]
        for said in agent.meaning.asked(agent.span)[-1:]
        if said.role == "user"
    ]
    return _framed(rows, conversation.request(run, own), conversation.answer(run, own), closing)


def _place(span: Span) -> _Place:
    """Of two that began in the same instant, one that took no time came first."""
    return span.start_ns, span.end_ns > span.start_ns


def _is_wrapped(node: Node[Any]) -> bool:
    """A second span for the same agent."""
    return node.owner is not None and getattr(node.owner.meaning, "agent", "") == node.meaning.agent


def _framed(
    rows: list[Json], request: str | None, answer: str | None, closing: list[str]
) -> list[Json]:
    """With the request first and the answer last, unless a model call has told them already."""
    told = [row for row in rows if row["kind"] == "message"]
    depth = int(bool(rows) and rows[0]["kind"] == "agent")

    def untold(role: str, said: str | None) -> list[Json]:
        start = (said or "").strip()[:1000].rstrip("…")
        if not said or any(row["role"] == role and start in row["text"] for row in told):
            return []
        told.append(_message(role, said) | {"depth": depth})
        return told[-1:]

    first = untold("user", request)
    last = untold("assistant", answer) + [row for said in closing for row in untold("user", said)]
    return [*rows[:depth], *first, *rows[depth:], *last]


def _new_messages(call: Node[ModelCall], *, is_first: bool) -> list[Message]:
    """A request holds the whole history; what follows the model's last turn is new."""
    messages = call.meaning.asked(call.span)
    if is_first and not any(said.role == "system" for said in messages[:1]):
        messages = [*read_instructions(call.meaning.instructions(call.span)), *messages]
    if not is_first:
        turns = [at for at, said in enumerate(messages) if said.role == "assistant" or said.replies]
        messages = messages[turns[-1] + 1 :] if turns else messages
    return [said for said in messages if said.text and (is_first or said.role != "system")]


def _message(role: str, said: str) -> Json:
    return {"kind": "message", "role": role, "text": cut(said, MAX_TEXT)}


def _plan(given: Json) -> Json:
    steps = names(given.get(conventions.PLAN_STEPS)) or []
    listed = "\n".join(f"{place}. {step}" for place, step in enumerate(steps, 1))
    reason = text(given.get(conventions.PLAN_REASON))
    return {"kind": "plan", "name": reason, "text": cut(listed, MAX_TEXT)}


def _times(span: Span) -> Json:
    return {"started_at": started_at(span), "duration_ms": duration_ms(span)}
