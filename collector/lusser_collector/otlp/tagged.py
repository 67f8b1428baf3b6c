"""Spans as Jaeger's JSON and Zipkin's.

Both count in microseconds and have flat tags. What they cannot hold goes in one more tag, EXACT,
which only Lusser's importer reads.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

from lusser_collector.common import quick_json
from lusser_collector.common.records import SERVICE, STATUS_ERROR, Json, Span
from lusser_collector.dialects.values import text

EXACT = "lusser.otlp"
ESCAPE = "lusser.otlp."  # before an attribute whose name has a meaning of its own as a tag
KINDS = (None, "internal", "server", "client", "producer", "consumer")
STATUSES = (None, "OK", "ERROR")

_JAEGER_TYPES = {str: "string", bool: "bool", int: "int64", float: "float64"}
_RESERVED = ("error", "span.kind", "otel.status_code", "otel.status_description", EXACT)
_RESERVED_PREFIXES = ("otel.scope.", "otel.library.", ESCAPE)


def to_jaeger(spans: Iterable[Span]) -> list[Json]:
    """The items of `data`: a trace each."""
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return [_jaeger_trace(trace_id, members) for trace_id, members in traces.items()]


def to_zipkin(spans: Iterable[Span]) -> list[Json]:
    return [_zipkin_span(span) for span in spans]


def _jaeger_trace(trace_id: str, spans: list[Span]) -> Json:
    ids: dict[bytes, str] = {}
    processes, written = {}, []
    for span in spans:
        process_id = ids.setdefault(quick_json.dumps(span.resource), f"p{len(ids) + 1}")
        if process_id not in processes:
            others = {key: value for key, value in span.resource.items() if key != SERVICE}
            processes[process_id] = {"serviceName": service_of(span), "tags": _typed(others)}
        written.append(_jaeger_span(span) | {"processID": process_id})
    return {"traceID": trace_id, "spans": written, "processes": processes}


def _jaeger_span(span: Span) -> Json:
    nested = any(type(value) not in _JAEGER_TYPES for value in span.resource.values())
    tags = _tags(span, _JAEGER_TYPES, with_resource=nested or SERVICE not in span.resource)
    tags |= {"span.kind": KINDS[span.kind], "error": span.status_code == STATUS_ERROR or None}
    parents = [("CHILD_OF", span.trace_id, span.parent_span_id)] if span.parent_span_id else []
    links = [("FOLLOWS_FROM", link["trace_id"], link["span_id"]) for link in span.links or ()]
    return {
        "traceID": span.trace_id,
        "spanID": span.span_id,
        "operationName": span.name,
        "references": [
            {"refType": kind, "traceID": trace_id, "spanID": span_id}
            for kind, trace_id, span_id in parents + links
        ],
        "startTime": span.start_ns // 1000,
        "duration": _duration(span),
        "tags": _typed(tags),
        "logs": [
            {
                "timestamp": event["time_ns"] // 1000,
                "fields": _typed(event["attributes"] | {"event": event["name"]}),
            }
            for event in span.events or ()
        ],
    }


def _zipkin_span(span: Span) -> Json:
    tags = _tags(span, [str], with_resource=True)
    if span.status_code == STATUS_ERROR:
        tags["error"] = span.status_message or "true"
    fields = {
        "traceId": span.trace_id,
        "id": span.span_id,
        "parentId": span.parent_span_id,
        "name": span.name,
        "kind": str(KINDS[span.kind]).upper() if span.kind > 1 else None,
        "timestamp": span.start_ns // 1000 or None,
        "duration": max(1, _duration(span)),  # Zipkin takes 0 for a span that has not ended
        "localEndpoint": {"serviceName": service_of(span)},
        "tags": {key: text(value) for key, value in tags.items() if value is not None},
        "annotations": [
            {
                "timestamp": event["time_ns"] // 1000,
                "value": text({event["name"]: event["attributes"]}),
            }
            for event in span.events or ()
        ],
    }
    return {name: value for name, value in fields.items() if value is not None}


def _tags(span: Span, native: Container[type], *, with_resource: bool) -> Json:
    given = {
        ESCAPE + key if key in _RESERVED or key.startswith(_RESERVED_PREFIXES) else key: value
        for key, value in span.attributes.items()
    }
    as_json = {
        key: quick_json.dumps(value).decode()
        for key, value in given.items()
        if type(value) not in native
    }
    exact = {
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "kind": None if span.kind else 0,
        # A link is no parent.
        "parentSpanId": "" if span.links and not span.parent_span_id else None,
        "json": [*as_json] or None,
        "resource": span.resource if with_resource else None,
    }
    return {
        **given,
        **as_json,
        "otel.scope.name": span.scope.get("name"),
        "otel.scope.version": span.scope.get("version"),
        "otel.status_code": STATUSES[span.status_code],
        "otel.status_description": span.status_message,
        EXACT: text({name: value for name, value in exact.items() if value is not None}),
    }


def _typed(tags: Json) -> list[Json]:
    return [_typed_tag(key, value) for key, value in tags.items() if value is not None]


def _typed_tag(key: str, value: Any) -> Json:
    kind = _JAEGER_TYPES.get(type(value))
    return {"key": key, "type": kind or "string", "value": value if kind else text(value)}


def service_of(span: Span) -> str:
    return text(span.resource.get(SERVICE)) or "unknown_service"


def _duration(span: Span) -> int:
    return max(0, span.end_ns // 1000 - span.start_ns // 1000)
