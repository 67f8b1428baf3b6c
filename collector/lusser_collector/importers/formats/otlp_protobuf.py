"""OTLP protobuf: a request, several end to end, or each after its length, as the OpenTelemetry
Collector's file exporter writes them. It is read a resource at a time."""

import io
import re
from collections.abc import Iterator

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from lusser_collector.importers.files import Content
from lusser_collector.importers.records import Encoded, Item, Problem

MAX_RESOURCE_BYTES = 256 * 1024 * 1024

_RESOURCE_TAG = b"\n"
_START = re.compile(rb"(?:[\0-\x09]...)?\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12]", re.DOTALL)
_SCOPE_TAG = b"\x12"  # text may begin with blank lines too, but never holds this


def read(content: Content) -> Iterator[Item] | None:
    if _START.match(content.head) and _SCOPE_TAG in content.head:
        return _resources(io.BufferedReader(content))
    return None


def _resources(stream: io.BufferedIOBase) -> Iterator[Item]:
    offset = 0
    while tag := stream.read(1):
        place = f"byte {offset}"
        if tag < _RESOURCE_TAG:
            offset += 1 + len(stream.read(3))  # the next request's length
            continue
        size, width = _varint(stream)
        if tag == _RESOURCE_TAG and size > MAX_RESOURCE_BYTES:
            limit = f"{MAX_RESOURCE_BYTES >> 20} MiB"
            yield Problem(place, f"A batch is over the limit of {limit}. Export smaller batches.")
            return
        if tag != _RESOURCE_TAG or len(data := stream.read(size)) < size:
            yield Problem(place, "The protobuf is damaged or cut short from here. Copy it again.")
            return
        offset += 1 + width + size
        try:
            yield Encoded(place, ResourceSpans.FromString(data))
        except DecodeError:
            yield Problem(place, "This batch is not valid OTLP trace protobuf. Export it again.")


def _varint(stream: io.BufferedIOBase) -> tuple[int, int]:
    """Its value and its width. One that is cut short asks for a byte that is not there."""
    value = 0
    for width in range(1, 11):
        if not (byte := stream.read(1)):
            return value or 1, width
        value |= (byte[0] & 0x7F) << 7 * (width - 1)
        if byte[0] < 0x80:
            break
    return value, width
