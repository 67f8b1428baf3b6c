"""Zipkin's version 2 JSON: a list of spans, or a list of such lists."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.importers.formats.tagged import nanoseconds, padded, split_tags
from lusser_collector.importers.items import Format, Item, Record, Spans
from lusser_collector.importers.json_values import dig, listed, parse_json, to_text
from lusser_collector.importers.runs import attributes, digest
from lusser_collector.importers.value_parsing import ValueParser

# Every tag is text. These are the ones whose type Lusser's own figures depend on.
_TYPED = re.compile(
    r"lusser\.(step|success|confidence|confidence_threshold|low_confidence|attempts|replayed"
    r"|fallback|repairs|cost_usd|expected_tools|invalid_arguments|guards|run\.expires_at"
    r"|tool\.(polling|read_only)|\w+_unknown)"
    r"|gen_ai\.(usage\..+|response\.finish_reasons)|llm\.token_count\..+"
)


def _recognises(value: Mapping[str, Any]) -> bool:
    marks = ("id", "localEndpoint")
    return "traceId" in value and any(mark in value for mark in marks)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    span = record.value
    tags = span.get("tags") if isinstance(span.get("tags"), dict) else {}
    resource, scope, tagged = split_tags({key: _typed(key, value) for key, value in tags.items()})
    own, parent = padded(span.get("id"), 16), padded(span.get("parentId"), 16)
    if span.get("shared") and isinstance(own, str):  # a server's half, under its client's id
        own, parent = digest(own)[:16], own
    start = nanoseconds(span.get("timestamp"))
    fields = {
        "traceId": padded(span["traceId"], 32),
        "spanId": own,
        "parentSpanId": parent,
        "name": span.get("name"),
        "kind": span.get("kind") or "internal",
        "startTimeUnixNano": start,
        "endTimeUnixNano": start + nanoseconds(span.get("duration")),
        "events": [_event(annotation) for annotation in listed(span.get("annotations"))],
    }
    service = attributes({"service.name": dig(span, "localEndpoint", "serviceName")})
    resource = resource or {"attributes": service}
    yield Spans(record.place, resource, scope, [fields | tagged], first=None)


def _typed(key: str, value: Any) -> Any:
    if isinstance(value, str) and _TYPED.fullmatch(key):
        return parse_json(value.lower() if value in ("True", "False") else value)
    return value


def _event(annotation: Any) -> Json:
    """OpenTelemetry's exporters write an event as {"name": {attributes}}, some without braces."""
    name, values = to_text(dig(annotation, "value")), {}
    parsed = parse_json(name if name[0] == "{" else f"{{{name}}}") if name else None
    if isinstance(parsed, dict) and len(parsed) == 1:
        [(key, found)] = parsed.items()
        if isinstance(found, dict):
            name, values = key, found
    time = nanoseconds(dig(annotation, "timestamp"))
    return {"name": name, "timeUnixNano": time, "attributes": attributes(values)}


FORMAT = Format(_recognises, _read)
