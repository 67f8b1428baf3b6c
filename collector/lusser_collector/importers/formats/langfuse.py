"""Langfuse: a trace's download, or the observations, traces and scores of its API and exports.

The agent is the one that the spans name, or else the trace's name. The version is `version` or
`release`. Corrections are not scores, and are left out.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from lusser_collector.common.records import Json, Span
from lusser_collector.dialects import Invocation, ToolCall, describe
from lusser_collector.dialects.values import count
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.json_values import dig, first, listed, parse_json, to_text
from lusser_collector.importers.observations import (
    Kind,
    Observation,
    fields,
    hex_id,
    is_tool_message,
    label_attributes,
    model_attributes,
    scores,
    structure,
    token_usage,
)
from lusser_collector.importers.runs import digest
from lusser_collector.importers.value_parsing import ValueParser, column_name, label

_KINDS: dict[str | None, Kind] = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}
_OBSERVATION = {"id", "trace_id", "type", "start_time"}
_SCORE = {"trace_id", "name", "data_type", "source"}
_TRACE = {"id", "timestamp", "user_id", "session_id", "release"}


def _fits(columns: Collection[str]) -> bool:
    return any(needed.issubset(columns) for needed in (_OBSERVATION, _SCORE, _TRACE))


def _recognises(value: Mapping[str, Any]) -> bool:
    is_download = "observations" in value and ("trace" in value or "timestamp" in value)
    return is_download or (("id" in value or "source" in value) and _fits(_row(value)))


def _row(value: Any) -> Json:
    """The API writes `traceId` where the exports write `trace_id`."""
    return {column_name(key): item for key, item in fields(value).items()}


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    row = _row(record.value)
    if row.keys() >= _OBSERVATION:
        yield _observation(row, parser).spans(record.place, "langfuse")
    elif row.keys() >= _SCORE:
        yield from _score(None, parser, record)
    else:
        yield from _trace(record, _row(row.get("trace")) or row, row, parser)


def _trace(record: Record, trace: Json, holder: Json, parser: ValueParser) -> Iterator[Item]:
    trace_id = hex_id(trace.get("id"), 32)
    given = holder.get("observations") or trace.get("observations")
    found: list[Observation] = []

    def collect(one: Record) -> list[Item]:
        found.append(_observation(_row(one.value) | {"trace_id": trace["id"]}, parser))
        return []

    # A list of traces has only the ids of their observations and scores.
    yield from each(record.within("observation", _objects(given)), collect)
    start = parser.time_ns(trace.get("timestamp"), "timestamp")
    whole = Observation(
        trace_id=trace_id,
        span_id=digest(trace_id)[:16],
        parent_id=None,
        name=label(trace.get("name")),
        kind=None,
        start_ns=start,
        end_ns=max((one.end_ns or 0 for one in found), default=None) or start,
        input=_content(trace.get("input")),
        output=_content(trace.get("output")),
        labels=_labels(trace, fields(trace.get("metadata"))),
    )
    roots = [one for one in found if one.parent_id is None]
    if len(roots) == 1 and roots[0].kind not in ("model", "tool"):
        [root] = roots
        root.labels |= {key: value for key, value in whole.labels.items() if value is not None}
        root.input, root.output = root.input or whole.input, root.output or whole.output
    else:
        found = [whole, *(replace(one, parent_id=one.parent_id or whole.span_id) for one in found)]
    yield from (one.spans(record.place, "langfuse") for one in found)
    judged = record.within("score", _objects(holder.get("scores") or trace.get("scores")))
    yield from each(judged, partial(_score, trace["id"], parser))


def _objects(items: Any) -> list[Any]:
    return [item for item in listed(structure(items)) if isinstance(item, dict)]


def _observation(row: Json, parser: ValueParser) -> Observation:
    metadata, parent = fields(row.get("metadata")), label(row.get("parent_observation_id"))
    failed = row.get("level") == "ERROR"
    one = Observation(
        trace_id=hex_id(row["trace_id"], 32),
        span_id=hex_id(row.get("id"), 16),
        parent_id=parent and hex_id(parent, 16),
        name=label(row.get("name")),
        kind=_KINDS.get(label(row.get("type"))),
        start_ns=parser.time_ns(row.get("start_time"), "startTime"),
        end_ns=parser.time_ns(row.get("end_time"), "endTime"),
        input=_content(row.get("input")),
        output=_content(row.get("output")),
        error=(label(row.get("status_message")) or "error") if failed else None,
        labels=_labels(row, {} if parent else metadata),
    )
    if one.kind == "model":
        cost = fields(row.get("cost_details")).get("total")
        one.model = model_attributes(
            first(row, "model", "provided_model_name"),
            _usage(fields(row.get("usage_details")) or fields(row.get("usage"))),
            cost=cost or first(row, "total_cost", "calculated_total_cost"),
        )
        if isinstance(one.input, list):  # Its LangChain handler lists the tools as messages.
            one.input = [item for item in one.input if dig(item, "content", "type") != "function"]
    elif one.kind == "agent" and "langgraph_node" in metadata:
        one.kind = None
    elif is_tool_message(one.output):  # Before it had the type TOOL, a tool call was a SPAN.
        one.kind = "tool"
    _use_original(one, metadata)
    return one


def _use_original(one: Observation, metadata: Json) -> None:
    """Of a span that came by OTLP, Langfuse keeps the attributes. They may say more."""
    given, scope = fields(metadata.get("attributes")), fields(metadata.get("scope"))
    parent, name = one.parent_id, one.name or ""
    meaning = describe(Span("", "", parent, name, 1, 0, 0, 0, None, given, [], [], {}, scope, None))
    if isinstance(meaning, ToolCall) and one.kind != "model":
        one.kind, one.name, one.call_id = "tool", meaning.tool, meaning.call_id
        one.input = one.input or meaning.arguments or one.input
        one.output = one.output if one.output not in (None, {}) else meaning.result or one.output
    elif isinstance(meaning, Invocation) and one.kind == "agent":
        one.name = meaning.agent or one.name


def _content(value: Any) -> Any:
    """A download has JSON text, and sometimes JSON text of that."""
    for _ in range(2):
        value = parse_json(value) if isinstance(value, str) else value
    return None if value == "" else value


def _usage(details: Json) -> Json:
    """Langfuse counts each kind of token apart. Older SDKs left the kinds in `input` as well."""
    counts = {key.lower(): tokens for key, it in details.items() if (tokens := count(it))}

    def total(*words: str) -> int | None:
        return sum(it for key, it in counts.items() if any(word in key for word in words)) or None

    read, written = counts.get("input"), counts.get("output")
    if (read or 0) + (written or 0) != counts.get("total"):
        read, written = total("input", "prompt"), total("output", "completion")
    return token_usage(
        read, written, total("cache_read", "cached"), total("cache_creation", "cache_write")
    )


def _labels(row: Json, metadata: Json) -> Json:
    return label_attributes(
        user=row.get("user_id"),
        conversation=row.get("session_id") or metadata.get("thread_id"),
        version=first(row, "version", "release"),
        environment=None if row.get("environment") == "default" else row.get("environment"),
        metadata=metadata | {"tags": to_text(structure(row.get("tags")) or None)},
    )


def _score(trace: Any, parser: ValueParser, record: Record) -> Iterator[Item]:
    row = _row(record.value)
    span, kind = label(row.get("observation_id")), row.get("data_type")
    is_text = kind in ("CATEGORICAL", "TEXT")
    if kind != "CORRECTION":  # a better answer, which measures nothing
        yield from scores(
            row.get("name"),
            None if is_text and row.get("string_value") else row.get("value"),
            word=row.get("string_value") if is_text else None,
            comment=row.get("comment"),
            trace_id=hex_id(trace or row.get("trace_id"), 32),
            span_id=span and hex_id(span, 16),
            source="person" if row.get("source") == "ANNOTATION" else "program",
            scored_by=row.get("author_user_id"),
            at_ns=parser.time_ns(first(row, "timestamp", "created_at"), "timestamp"),
        )


FORMAT = Format(_recognises, _read, fits_header=_fits)
