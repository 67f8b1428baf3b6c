"""Spans for tests, written briefly. Times are in milliseconds from the start of the test run."""

import time
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.content.expanding import Expander
from lusser_collector.store.rows import rows_of, spans_from

START = time.time_ns() - 60 * 10**9
TABLES = ("spans", "steps", "model_calls", "messages", "runs", "verdicts", "scores")


@dataclass
class Made:
    id: int
    parent: int | None
    at: float
    attributes: dict
    lasts: float = 1
    trace: int = 1
    scope: str = "test"
    kind: int = 1
    error: str | None = None
    name: str = "span"
    events: dict = field(default_factory=dict)


def span(id, parent, at, more=None, **how):
    return Made(id, parent, at, more or {}, **how)


def agent(id, parent, at, more=None, *, lasts=1000, **how):
    given = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    return Made(id, parent, at, given | (more or {}), lasts, **how)


def tool(id, parent, at, name="search", arguments="{}", result="ok", more=None, **how):
    given = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return Made(id, parent, at, given | (more or {}), **how)


def chat(id, parent, at, tokens=10, more=None, **how):
    given = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": tokens and 1,
    }
    return Made(id, parent, at, given | (more or {}), **how)


def trace_id(number):
    return f"{number:032x}"


def message(*spans):
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    for made in spans:
        scope = resource.scope_spans.add()
        scope.scope.name = made.scope
        out = scope.spans.add(
            trace_id=made.trace.to_bytes(16),
            span_id=made.id.to_bytes(8),
            parent_span_id=made.parent.to_bytes(8) if made.parent else b"",
            name=made.name,
            kind=made.kind,
            start_time_unix_nano=START + int(made.at * 1e6),
            end_time_unix_nano=START + int((made.at + made.lasts) * 1e6),
        )
        if made.error is not None:
            out.status.code, out.status.message = 2, made.error
        put(out, made.attributes)
        for name, given in made.events.items():
            put(out.events.add(name=name), given)
    return request


def expanded(batch):
    """A decoded batch's spans, as deriving gets them from the store."""
    stored = rows_of(batch)
    return spans_from(stored.spans, Expander(stored.bodies), lazy=True)


def encode(*spans):
    return message(*spans).SerializeToString()


def put(target, attributes):
    for key, value in attributes.items():
        if value is not None:
            fill(target.attributes.add(key=key).value, value)


def fill(holder, value):
    if isinstance(value, list):
        holder.array_value.SetInParent()
        for item in value:
            fill(holder.array_value.values.add(), item)
    elif isinstance(value, dict):
        for key, item in value.items():
            fill(holder.kvlist_value.values.add(key=key).value, item)
    else:
        kinds = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}
        setattr(holder, f"{kinds[type(value)]}_value", value)


def rows(store, sql):
    return [tuple(row.values()) for row in store.query(sql).to_pylist()]


# These columns of `runs` depend on the other runs of the history, and on when it was learned.
LEARNED = "risk, risk_reasons, suspect_step, finding, finding_tool, finding_argument"


def all_of(table):
    """A query for what two histories with the same spans and verdicts have in common."""
    columns = f"* exclude ({LEARNED})" if table == "runs" else "*"
    return f"select {columns} from {table} order by all"


def everything(store):
    return {table: rows(store, all_of(table)) for table in TABLES}
