"""Jaeger's own JSON, as its UI downloads it and its API returns it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.importers.formats.tagged import nanoseconds, padded, split_tags
from lusser_collector.importers.items import Format, Item, Record, Spans
from lusser_collector.importers.json_values import dig, listed
from lusser_collector.importers.runs import attributes
from lusser_collector.importers.value_parsing import ValueParser


def _recognises(value: Mapping[str, Any]) -> bool:
    return "spans" in value and ("traceID" in value or "processes" in value)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    trace = record.value
    spans = (
        (number, *_span(span if isinstance(span, dict) else {}, trace))
        for number, span in enumerate(listed(trace["spans"]), 1)
    )
    for (process, resource, scope), group in groupby(spans, key=lambda entry: entry[1:4]):
        number, *_, leader = next(group)
        service = {"service.name": dig(process, "serviceName")}
        resource = resource or {
            "attributes": attributes({**_tags(dig(process, "tags")), **service})
        }
        rest = (entry[4] for entry in group)  # noqa: B031
        yield Spans(record.place, resource, scope, chain([leader], rest), number)


def _span(span: Json, trace: Json) -> tuple[Any, Json | None, Json, Json]:
    """Its process, its resource if a tag has it, its scope, and itself."""
    trace_id = padded(span.get("traceID") or trace.get("traceID"), 32)
    references = [
        {
            "traceId": padded(dig(reference, "traceID"), 32) or trace_id,
            "spanId": padded(dig(reference, "spanID"), 16),
        }
        for reference in sorted(
            listed(span.get("references")), key=lambda one: dig(one, "refType") != "CHILD_OF"
        )
    ]
    parent = next((one for one in references if one["traceId"] == trace_id), None)
    parent_id = parent["spanId"] if parent else padded(span.get("parentSpanID"), 16)
    tags = _tags(span.get("tags"))
    kind = tags.pop("span.kind", None)
    resource, scope, tagged = split_tags(tags)
    start = nanoseconds(span.get("startTime"))
    process = span.get("process") or dig(trace, "processes", str(span.get("processID")))
    fields = {
        "traceId": trace_id,
        "spanId": padded(span.get("spanID"), 16),
        "parentSpanId": None if parent_id == "0" * 16 else parent_id,
        "name": span.get("operationName"),
        "kind": kind,
        "startTimeUnixNano": start,
        "endTimeUnixNano": start + nanoseconds(span.get("duration")),
        "events": [_event(log) for log in listed(span.get("logs"))],
        "links": [reference for reference in references if reference is not parent],
    }
    return process, resource, scope, fields | tagged


def _event(log: Any) -> Json:
    fields = _tags(dig(log, "fields"))
    name = fields.pop("event", None)
    time = nanoseconds(dig(log, "timestamp"))
    return {"name": name, "timeUnixNano": time, "attributes": attributes(fields)}


def _tags(tags: Any) -> dict[str, Any]:
    return {str(tag["key"]): _value(tag) for tag in listed(tags) if dig(tag, "key") is not None}


def _value(tag: Json) -> Any:
    """JavaScript cannot hold every int64, so numbers may come as text; and it writes 1.0 as 1."""
    value = tag.get("value")
    with suppress(ValueError, TypeError, OverflowError):
        match tag.get("type"):
            case "int64":
                return int(tag["value"]) if isinstance(value, str) else value
            case "float64":
                return None if value is None else float(value)
            case "bool":
                return value in (True, "true")
    return value


FORMAT = Format(_recognises, _read, frozenset({"spans"}))
