"""Finished spans as OTLP requests.

The exporter's own encoder builds every message apart and then copies it, which costs several
times as much, and it loses a whole batch to one string that is not Unicode.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, TracesData

from lusser.rules.conventions import GUARDS

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.trace import SpanContext

_MAX_SPANS = 512
_MAX_BYTES = 2**20
_SHORT = 64  # characters
_LOCAL = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def encode(spans: Sequence[ReadableSpan]) -> Iterator[bytes]:
    """Requests of at most 1 MB each, unless a single span is larger."""
    if len(spans) <= _MAX_SPANS:
        payload = _request(spans)
        if len(payload) <= _MAX_BYTES or len(spans) == 1:
            yield payload
            return
    yield from encode(spans[: len(spans) // 2])
    yield from encode(spans[len(spans) // 2 :])


def count_spans(payloads: list[bytes]) -> int | None:
    try:
        data = TracesData.FromString(b"".join(payloads))
    except DecodeError:
        return None
    return sum(len(scope.spans) for group in data.resource_spans for scope in group.scope_spans)


def split_request(request: bytes) -> list[bytes]:
    """A request for each span. Bytes that are no request stay as they are."""
    if not count_spans([request]):
        return [request]
    singles = []
    for group in TracesData.FromString(request).resource_spans:
        for scoped in group.scope_spans:
            for span in scoped.spans:
                single = TracesData()
                outer = single.resource_spans.add(resource=group.resource)
                outer.scope_spans.add(scope=scoped.scope, spans=[span])
                singles.append(single.SerializeToString())
    return singles


def _request(spans: Sequence[ReadableSpan]) -> bytes:
    request = TracesData()  # the same bytes as an ExportTraceServiceRequest
    groups: dict[tuple[int, int], Any] = {}
    for span in spans:
        resource, scope = span.resource, span.instrumentation_scope
        key = (id(resource), id(scope))
        if key not in groups:
            outer = request.resource_spans.add(schema_url=resource.schema_url)
            _put_all(outer.resource.attributes, resource.attributes)
            groups[key] = inner = outer.scope_spans.add()
            if scope:
                inner.scope.name, inner.scope.version = scope.name, scope.version or ""
                inner.schema_url = scope.schema_url or ""
                _put_all(inner.scope.attributes, scope.attributes)
        _add_span(groups[key].spans, span)
    return request.SerializeToString()


def _add_span(spans: Any, span: ReadableSpan) -> None:
    context, parent, status = span.context, span.parent, span.status
    message = spans.add(
        trace_id=context.trace_id.to_bytes(16),
        span_id=context.span_id.to_bytes(8),
        trace_state=context.trace_state.to_header() if context.trace_state else None,
        parent_span_id=parent.span_id.to_bytes(8) if parent else None,
        flags=_flags(parent),
        name=_unicode(span.name),
        kind=span.kind.value + 1,  # OTLP keeps 0 for "unspecified".
        start_time_unix_nano=_time(span.start_time),
        end_time_unix_nano=_time(span.end_time),
    )
    message.status.code = status.status_code.value
    if status.description:
        message.status.message = _unicode(status.description)
    _put_span_attributes(message, span.attributes or {})
    for event in span.events:
        added = message.events.add(name=_unicode(event.name), time_unix_nano=_time(event.timestamp))
        _put_all(added.attributes, event.attributes)
    for link in span.links:
        added = message.links.add(
            trace_id=link.context.trace_id.to_bytes(16),
            span_id=link.context.span_id.to_bytes(8),
            flags=_flags(link.context),
        )
        _put_all(added.attributes, link.attributes)


def _put_span_attributes(message: Span, attributes: Any) -> None:
    # The copy is a plain dict, which is much quicker to walk than the SDK's mapping.
    for key, value in attributes.copy().items():
        kind = type(value)
        is_short = kind in (int, bool) or (kind is str and len(value) < _SHORT)
        if is_short or (key == GUARDS and kind is tuple and {*map(type, value)} == {str}):
            message.MergeFromString(_repeated_attribute(key, value))
        else:
            _put(message.attributes.add(key=_unicode(key)).value, value)


@lru_cache(maxsize=1024, typed=True)
def _repeated_attribute(key: str, value: Any) -> bytes:
    """An encoded span with this one attribute. Most short ones recur on every step of a run."""
    span = Span()
    _put(span.attributes.add(key=_unicode(key)).value, value)
    return span.SerializeToString()


def _put_all(target: Any, attributes: Mapping[str, Any] | None) -> None:
    for key, value in (attributes or {}).items():
        pair = target.add()
        pair.key = _unicode(key)
        _put(pair.value, value)


def _put(target: AnyValue, value: Any) -> None:
    if isinstance(value, str):
        target.string_value = _unicode(value)
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        if -(2**63) <= value < 2**63:
            target.int_value = value
        else:
            target.string_value = str(value) if value.bit_length() < 2048 else hex(value)
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, bytes):
        target.bytes_value = value
    elif isinstance(value, Mapping):
        target.kvlist_value.SetInParent()
        _put_all(target.kvlist_value.values, value)
    elif isinstance(value, Sequence):
        target.array_value.SetInParent()
        for item in value:
            _put(target.array_value.values.add(), item)
    else:
        target.SetInParent()


def _unicode(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _time(nanoseconds: float | None) -> int:
    return min(max(int(nanoseconds or 0), 0), 2**64 - 1)


def _flags(context: SpanContext | None) -> int:
    return _REMOTE if context and context.is_remote else _LOCAL
