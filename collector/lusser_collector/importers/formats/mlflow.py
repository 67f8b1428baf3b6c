"""MLflow: a trace as {info, data}, alone or in the `trace` column of `search_traces`.

The agent is the one that the spans name, or else the root's name. The version is the tag `version`.
Expectations are not scores, and are left out.
"""

from base64 import b64decode
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.dialects.usage import usage_in
from lusser_collector.errors import BadInput
from lusser_collector.importers.formats.sdk_span import read_events
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.json_values import dig, first, listed, parse_json
from lusser_collector.importers.observations import (
    Kind,
    Observation,
    fields,
    hex_id,
    label_attributes,
    model_attributes,
    scores,
    token_usage,
)
from lusser_collector.importers.value_parsing import ValueParser, label

_KINDS: dict[str | None, Kind] = {
    "LLM": "model",
    "CHAT_MODEL": "model",
    "TOOL": "tool",
    "AGENT": "agent",
}


def _is_table(columns: Collection[str]) -> bool:
    return {"trace", "request_time", "trace_metadata"}.issubset(columns)


def _recognises(value: Mapping[str, Any]) -> bool:
    info = value.get("info")
    has_id = isinstance(info, dict) and ("trace_id" in info or "request_id" in info)
    return (has_id and "data" in value) or _is_table(value)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    trace = fields(record.value["trace"]) if _is_table(record.value) else record.value
    info = fields(trace.get("info"))
    if not (spans := listed(dig(trace, "data", "spans"))):
        raise BadInput("This MLflow trace has no spans. Export it with its spans.")
    trace_id = hex_id(first(info, "trace_id", "request_id"), 32)
    about = fields(first(info, "trace_metadata", "request_metadata")) | fields(info.get("tags"))
    labels = label_attributes(
        user=about.get("mlflow.trace.user"),
        conversation=about.get("mlflow.trace.session"),
        version=first(about, "version", "app_version", "mlflow.modelId"),
        environment=about.get("environment"),
        metadata={key: value for key, value in about.items() if not key.startswith("mlflow.")},
    )
    yield from each(record.within("span", spans), partial(_span, trace_id, labels, parser))
    assessments = record.within("assessment", listed(info.get("assessments")))
    yield from each(assessments, partial(_assessment, trace_id, parser))


def _span(trace_id: str, labels: Json, parser: ValueParser, record: Record) -> Iterator[Item]:
    span = fields(record.value)
    given = {
        key.removeprefix("mlflow."): parse_json(value) if isinstance(value, str) else value
        for key, value in fields(span.get("attributes")).items()
    }
    parent = first(span, "parent_span_id", "parent_id")  # The second names are MLflow 2's.
    code = label(dig(span, "status", "code") or span.get("status_code")) or ""
    message = label(dig(span, "status", "message") or span.get("status_message"))
    one = Observation(
        trace_id=trace_id,
        span_id=_span_id(span.get("span_id") or dig(span, "context", "span_id")),
        parent_id=parent and _span_id(parent),
        name=label(span.get("name")),
        kind=_KINDS.get(label(given.get("spanType"))),
        start_ns=parser.time_ns(first(span, "start_time_unix_nano", "start_time"), "start time"),
        end_ns=parser.time_ns(first(span, "end_time_unix_nano", "end_time"), "end time"),
        input=given.get("spanInputs"),
        output=given.get("spanOutputs"),
        error=(message or "error") if code.endswith("ERROR") else None,
        labels={} if parent else labels,
        events=read_events(span.get("events"), parser),
    )
    if one.kind == "model":
        tokens = fields(given.get("chat.tokenUsage"))
        kinds = ("input", "output", "cache_read_input", "cache_creation_input")
        usage = token_usage(*(tokens.get(f"{kind}_tokens") for kind in kinds))
        one.model = model_attributes(
            given.get("llm.model") or dig(one.output, "model") or dig(one.input, "model"),
            usage if tokens else usage_in(fields(one.output)),
            cost=dig(given.get("llm.cost"), "total_cost"),
            provider=given.get("llm.provider"),
        )
    yield one.spans(record.place, "mlflow")


def _span_id(value: Any) -> str:
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        with suppress(ValueError):
            value = b64decode(value).hex()
    return hex_id(value, 16)


def _assessment(trace_id: str, parser: ValueParser, record: Record) -> Iterator[Item]:
    """An expectation is the right answer and no score, so it has no `feedback`."""
    given = fields(record.value)
    span = label(given.get("span_id"))
    if given.get("valid") is not False:  # An assessment that was overridden is not valid.
        yield from scores(
            first(given, "assessment_name", "name"),
            dig(given, "feedback", "value"),
            comment=given.get("rationale"),
            trace_id=trace_id,
            span_id=span and _span_id(span),
            source="person" if dig(given, "source", "source_type") == "HUMAN" else "program",
            scored_by=dig(given, "source", "source_id"),
            at_ns=parser.time_ns(first(given, "last_update_time", "create_time"), "create_time"),
        )


FORMAT = Format(_recognises, _read, fits_header=_is_table)
