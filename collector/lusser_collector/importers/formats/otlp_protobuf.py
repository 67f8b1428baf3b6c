"""OTLP protobuf: a request, several end to end, or each after its length, as the OpenTelemetry
Collector's file exporter writes them. It is read a resource at a time."""

import io
import re
from collections.abc import Iterator

from lusser_collector.importers.files import FileContent
from lusser_collector.importers.items import Encoded, Item, Problem

MAX_RESOURCE_BYTES = 256 * 1024 * 1024

_RESOURCE_TAG = b"\n"
_START = re.compile(rb"(?:[\0-\x09]...)?\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12]", re.DOTALL)
_SCOPE_TAG = b"\x12"  # text may begin with blank lines too, but never holds this


def read(content: FileContent) -> Iterator[Item] | None:
    if _START.match(content.head) and _SCOPE_TAG in content.head[: 64 * 1024]:
        return _resources(io.BufferedReader(content))
    return None


def _resources(stream: io.BufferedIOBase) -> Iterator[Item]:
    offset = 0
    while tag := stream.read(1):
        place = f"byte {offset}"
        if tag < _RESOURCE_TAG:
            offset += 1 + len(stream.read(3))  # the next request's length
            continue
        length = _varint(stream)
        size = sum((byte & 0x7F) << 7 * position for position, byte in enumerate(length))
        if tag == _RESOURCE_TAG and size > MAX_RESOURCE_BYTES:
            limit = f"{MAX_RESOURCE_BYTES >> 20} MiB"
            yield Problem(place, f"A batch is over the limit of {limit}. Export smaller batches.")
            return
        if tag != _RESOURCE_TAG or not length or len(data := stream.read(size)) < size:
            yield Problem(place, "The protobuf is damaged or cut short from here. Copy it again.")
            return
        offset += 1 + len(length) + size
        yield Encoded(place, tag + length + data)


def _varint(stream: io.BufferedIOBase) -> bytes:
    encoded = b""
    while len(encoded) < 10 and (byte := stream.read(1)):
        encoded += byte
        if byte < b"\x80":
            break
    return encoded
