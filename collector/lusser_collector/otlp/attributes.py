"""OTLP attributes as plain JSON, redacted and packed."""

import base64
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from lusser.redaction import Redactor
from lusser_collector.common import quick_json
from lusser_collector.common.records import Json
from lusser_collector.content.cache import Cache
from lusser_collector.content.packing import Packed, Packer, pack_numbers
from lusser_collector.content.references import MARK, Bodies, without_marks
from lusser_collector.content.splitting import MIN_LENGTH
from lusser_collector.dialects import IDENTIFIERS
from lusser_collector.dialects.labels import PRINCIPAL
from lusser_collector.errors import BadInput

MAX_DEPTH = 24
TOO_DEEP = f"an attribute is corrupt or nested more than {MAX_DEPTH} deep; send it as JSON text"

_DOUBLE = b"\x0a\x09\x21"  # on the wire, before the eight bytes of each double in an array
_MARK = MARK.encode()
_MIN_NUMBERS = 64  # in an array that counts as an embedding

_packer = lru_cache(maxsize=1)(lambda redactor: Packer(redactor.text))
_items: Cache[bytes, bytes] = Cache(8 * 2**20)  # the JSON of each item of a long array


class Attributes(dict[bytes, tuple[str, Any]]):
    """Reads encoded key-value pairs, each distinct one once: most repeat within a request.

    With a redactor, it also packs long values, and gathers their contents in `bodies`.
    """

    def __init__(self, redactor: Redactor | None) -> None:
        self._redactor = redactor
        self.redacted: set[bytes] = set()
        self.bodies: Bodies = {}

    def read(self, encoded: Sequence[bytes]) -> Json:
        return dict(map(self.__getitem__, encoded))

    def __missing__(self, encoded: bytes) -> tuple[str, Any]:
        pair = KeyValue.FromString(encoded)
        key, holder, redactor = pair.key, pair.value, self._redactor
        if not redactor:
            self[encoded] = result = (key, holder.string_value or plain(holder))
            return result
        if len(encoded) > MIN_LENGTH and (packed := _packed(key, holder, redactor)):
            value, bodies, is_redacted = packed
            self.bodies.update(bodies)
        else:
            exact = holder.string_value or plain(holder)
            if key in IDENTIFIERS and isinstance(exact, str):
                value = redactor.user(exact) if key in PRINCIPAL else redactor.identifier(exact)
            else:
                value = redactor.field(key, exact)
            is_redacted = value != exact
            if _MARK in encoded:
                key, value = without_marks([key, value])
        if is_redacted:
            self.redacted.add(encoded)
        self[encoded] = result = (_redacted_key(key, redactor), value)
        return result


def _packed(key: str, holder: AnyValue, redactor: Redactor) -> Packed | None:
    """None for a value that must stay where it is, or that goes whole because of its key."""
    if key in IDENTIFIERS or _is_secret(key, redactor):
        return None
    packer: Packer = _packer(redactor)
    if text := holder.string_value:
        return packer.text(text)
    match holder.WhichOneof("value"):
        case "bytes_value":
            return packer.text(plain(holder))
        case "array_value" if numbers := _embedding(holder):
            return pack_numbers(quick_json.dumps(numbers).decode())
        case "array_value":
            items = b",".join(map(_item_json, holder.array_value.values))
            return packer.structure(f"[{items.decode()}]")
        case "kvlist_value":
            return packer.structure(quick_json.dumps(plain(holder)).decode())
    return None


@lru_cache(maxsize=1024)
def _redacted_key(key: str, redactor: Redactor) -> str:
    return redactor.text(key)


@lru_cache(maxsize=1024)
def _is_secret(key: str, redactor: Redactor) -> bool:
    return bool(redactor.field(key, "text") != "text")


def _embedding(holder: AnyValue) -> list[float] | None:
    """The numbers of a long array of doubles, read at once rather than one by one."""
    count = len(holder.array_value.values)
    encoded = holder.array_value.SerializeToString() if count >= _MIN_NUMBERS else b""
    if not encoded or any(
        encoded[at::11] != bytes([tag]) * count for at, tag in enumerate(_DOUBLE)
    ):
        return None
    numbers = [number for (number,) in struct.iter_unpack("<3xd", encoded)]
    return numbers if math.isfinite(sum(numbers)) else None


def _item_json(item: AnyValue) -> bytes:
    encoded = item.SerializeToString()
    if (json := _items.get(encoded)) is None:
        json = quick_json.dumps(plain(item, depth=1))
        _items.put(encoded, json, 2 * len(encoded) + 200)
    return json


def plain(holder: AnyValue, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise BadInput(TOO_DEEP)
    match kind := holder.WhichOneof("value"):
        case "int_value" | "bool_value" | "string_value":
            return getattr(holder, kind)
        case "double_value":
            number = holder.double_value
            return number if math.isfinite(number) else str(number)  # JSON has no NaN
        case "array_value":
            return [plain(item, depth + 1) for item in holder.array_value.values]
        case "kvlist_value":
            return {pair.key: plain(pair.value, depth + 1) for pair in holder.kvlist_value.values}
        case "bytes_value":
            try:  # as text where it is text, so that a secret in it can be seen and removed
                return holder.bytes_value.decode()
            except UnicodeDecodeError:
                return base64.b64encode(holder.bytes_value).decode()
    return None
