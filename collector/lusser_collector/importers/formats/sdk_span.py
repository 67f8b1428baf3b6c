"""A span as OpenTelemetry's Python SDK writes it: its console exporter, and `span.to_json()`.

Other printed lines are bad records, and more than four before the first span hide the format.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.importers.formats.tagged import padded
from lusser_collector.importers.items import Format, Item, Record, Spans
from lusser_collector.importers.json_values import dig, first, listed
from lusser_collector.importers.observations import fields
from lusser_collector.importers.runs import attributes
from lusser_collector.importers.value_parsing import ValueParser, label


def _recognises(value: Mapping[str, Any]) -> bool:
    context = value.get("context")
    return isinstance(context, dict) and "span_id" in context and "start_time" in value


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    yield read_span(record.place, record.value, parser)


def read_span(place: str, span: Json, parser: ValueParser) -> Spans:
    resource, status = fields(span.get("resource")), fields(span.get("status"))
    start, end = (parser.time_ns(span.get(key), key) for key in ("start_time", "end_time"))
    converted = {
        **_ids(span.get("context")),
        "parentSpanId": _id(span.get("parent_id") or dig(span, "parent", "span_id"), 16),
        "name": span.get("name"),
        "kind": _member(span.get("kind")) or "internal",
        "startTimeUnixNano": start,
        "endTimeUnixNano": end,
        "status": {
            "code": _member(status.get("status_code")),
            "message": status.get("description"),
        },
        "attributes": attributes(fields(span.get("attributes"))),
        "events": read_events(span.get("events"), parser),
        "links": [_ids(dig(link, "context")) for link in listed(span.get("links"))],
    }
    own = {"attributes": attributes(fields(resource.get("attributes", resource)))}
    scope = {key: dig(span, "instrumentation_scope", key) for key in ("name", "version")}
    return Spans(place, own, scope, [converted], first=None)


def read_events(events: Any, parser: ValueParser) -> list[Json]:
    return [
        {
            "name": event.get("name"),
            "timeUnixNano": parser.time_ns(first(event, "timestamp", "time_unix_nano"), "event"),
            "attributes": attributes(fields(event.get("attributes"))),
        }
        for event in map(fields, listed(events))
    ]


def _ids(context: Any) -> Json:
    return {
        "traceId": _id(dig(context, "trace_id"), 32),
        "spanId": _id(dig(context, "span_id"), 16),
    }


def _id(value: Any, digits: int) -> Any:
    """The SDK holds an id as an integer, and writes it as 0x and hex digits."""
    if type(value) is int:
        value = f"{value:x}"
    return padded(value.removeprefix("0x"), digits) if isinstance(value, str) else value


def _member(value: Any) -> str | None:
    """Such as CLIENT, from SpanKind.CLIENT."""
    return (label(value) or "").rpartition(".")[2] or None


FORMAT = Format(_recognises, _read)
