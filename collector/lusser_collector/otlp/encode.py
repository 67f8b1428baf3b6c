"""Spans as OTLP, in protobuf and in JSON."""

from base64 import b64decode
from collections.abc import Iterable
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
    KeyValueList,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from lusser_collector.common import quick_json
from lusser_collector.common.records import Json, Span
from lusser_collector.otlp.wire import FlatRequest

_IDS = ("traceId", "spanId", "parentSpanId")


def to_protobuf(spans: Iterable[Span]) -> bytes:
    """One request. Requests laid end to end are one request too."""
    request, pairs = FlatRequest(), _Pairs()
    resources: dict[bytes, Any] = {}
    scopes: dict[tuple[bytes, bytes], Any] = {}
    for span in spans:
        key = quick_json.dumps(span.resource), quick_json.dumps(span.scope)
        if key[0] not in resources:
            resource = Resource(attributes=_key_values(span.resource))
            resources[key[0]] = request.resource_spans.add(resource=resource.SerializeToString())
        if key not in scopes:
            scopes[key] = resources[key[0]].scope_spans.add(
                scope=_scope(span.scope), schema_url=span.scope.get("schema_url", "").encode()
            )
        _add(scopes[key].spans, span, pairs)
    return bytes(request.SerializeToString())


def to_json_resources(spans: Iterable[Span]) -> list[Json]:
    """The items of `resourceSpans`. Unlike protobuf's own JSON, OTLP's has ids in hex."""
    request = TracesData.FromString(to_protobuf(spans))
    resources: list[Json] = MessageToDict(request, use_integers_for_enums=True)["resourceSpans"]
    for span in (s for one in resources for scope in one["scopeSpans"] for s in scope["spans"]):
        for holder in (span, *span.get("links", ())):
            holder |= {name: b64decode(holder[name]).hex() for name in _IDS if name in holder}
    return resources


def to_json_attributes(attributes: Json) -> list[Json]:
    return [*map(MessageToDict, _key_values(attributes))]


def _any_value(value: Any) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case list():
            return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
        case dict():
            return AnyValue(kvlist_value=KeyValueList(values=_key_values(value)))
    return AnyValue()


def _key_values(attributes: Json) -> list[KeyValue]:
    return [KeyValue(key=key, value=_any_value(value)) for key, value in attributes.items()]


class _Pairs(dict[tuple[str, type, Any], bytes]):
    """Encodes each distinct attribute once: most repeat within a request."""

    def of(self, attributes: Json) -> list[bytes]:
        return [
            _encode(key, value) if type(value) in (list, dict) else self[key, type(value), value]
            for key, value in attributes.items()
        ]

    def __missing__(self, pair: tuple[str, type, Any]) -> bytes:
        self[pair] = encoded = _encode(pair[0], pair[2])
        return encoded


def _encode(key: str, value: Any) -> bytes:
    return KeyValue(key=key, value=_any_value(value)).SerializeToString()


def _scope(scope: Json) -> bytes:
    return InstrumentationScope(
        name=scope.get("name") or "",
        version=scope.get("version") or "",
        attributes=_key_values(scope.get("attributes", {})),
    ).SerializeToString()


def _add(spans: Any, span: Span, pairs: _Pairs) -> None:
    message = spans.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_span_id or ""),
        name=span.name.encode(),
        kind=span.kind,
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
        attributes=pairs.of(span.attributes),
        **_rest(span.extras or {}),
    )
    if span.status_code or span.status_message:
        message.status.code = span.status_code
        message.status.message = (span.status_message or "").encode()
    for event in span.events or ():
        message.events.add(
            name=event["name"].encode(),
            time_unix_nano=event["time_ns"],
            attributes=pairs.of(event["attributes"]),
            **_rest(event),
        )
    for link in span.links or ():
        message.links.add(
            trace_id=bytes.fromhex(link["trace_id"]),
            span_id=bytes.fromhex(link["span_id"]),
            attributes=pairs.of(link["attributes"]),
            **_rest(link),
        )


def _rest(stored: Json) -> Json:
    """The seldom-set fields, which are stored under OTLP's own names."""
    return {
        name: value.encode() if name == "trace_state" else value
        for name, value in stored.items()
        if name in ("trace_state", "flags") or name.startswith("dropped_")
    }
