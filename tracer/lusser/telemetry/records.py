"""The spool's file format: payloads one after another, each framed so that damage stays local.

A record is the bytes FF 4C 53 50, then the payload's length and CRC-32 (32 bits each,
little-endian), and then the payload, which is an OTLP `ExportTraceServiceRequest`. A damaged record
is skipped and counted, and the records around it are kept.
"""

import struct
import zlib

VERSION = 1
_MAGIC = b"\xffLSP"  # 0xFF is in no UTF-8 text, so a span's content cannot pass for a record
_HEADER = struct.Struct("<4sII")  # magic, length, CRC-32


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, len(payload), zlib.crc32(payload)) + payload


def unframe(data: bytes) -> tuple[list[bytes], int]:
    """The whole payloads, and how many bytes belonged to none."""
    payloads, damaged, position = [], len(data), 0
    while 0 <= (position := data.find(_MAGIC, position)) <= len(data) - _HEADER.size:
        _, length, checksum = _HEADER.unpack_from(data, position)
        start = position + _HEADER.size
        payload = data[start : start + length]
        if len(payload) == length and zlib.crc32(payload) == checksum:
            payloads.append(payload)
            damaged -= _HEADER.size + length
            position = start + length
        else:
            position += 1
    return payloads, damaged
