"""OTLP/JSON into protobuf messages.

`json_format.ParseDict` will not do: it reads hex ids as base64, loses the whole request to one odd
value, and is slow. Here an invalid value is left out, and the rest of the request is kept.
"""

import base64
import json
import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from lusser_collector.common import quick_json
from lusser_collector.errors import BadInput

Fields = dict[str, Any]  # a message, as its constructor's keyword arguments
Convert = Callable[[Any], Any]  # gives None for a value that is to be left out

MAX_NESTING = 28  # of attribute values; protobuf itself stops at 100 messages, three to a level
TOO_DEEP = "[nested too deeply]"

_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_UNUSABLE_ID = b"\0"  # has an invalid length, so the store refuses the span
_HEX = re.compile(r"(?:[0-9a-fA-F]{2})*")
_INT64 = range(-(2**63), 2**63)
_INTEGERS = {
    FieldDescriptor.TYPE_UINT64: range(2**64),
    FieldDescriptor.TYPE_FIXED64: range(2**64),
    FieldDescriptor.TYPE_UINT32: range(2**32),
    FieldDescriptor.TYPE_FIXED32: range(2**32),
    FieldDescriptor.TYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.TYPE_INT64: _INT64,
}
_OLD_NAMES = {"scope_spans": "instrumentationLibrarySpans", "scope": "instrumentationLibrary"}


def load(body: bytes) -> Any:
    """Raises ValueError or RecursionError for what is not JSON."""
    try:
        return quick_json.loads(body)
    except ValueError:
        # Parse leniently, so that half an emoji, a NaN or a stray byte does not lose other spans.
        return json.loads(body.decode("utf-8-sig", "replace"), strict=False)


def parse_into(message: Message, document: dict[str, Any]) -> None:
    """Fill an OTLP request, of traces or of logs, from its parsed JSON."""
    if not isinstance(document, dict):
        raise BadInput("An OTLP/JSON request is one object. Send it as the exporter wrote it.")
    for field in message.DESCRIPTOR.fields:
        for key in (field.json_name, field.name):
            if not isinstance(document.get(key), list | None):
                raise BadInput(f"{key} is not a list. Send OTLP/JSON as the exporter wrote it.")
    message.MergeFrom(type(message)(**_reader(message.DESCRIPTOR)(document)))


@cache
def _reader(descriptor: Any) -> Convert:
    if descriptor.name == "AnyValue":
        return _any_value
    if descriptor.name == "KeyValue":
        return _key_value
    plan: dict[str, tuple[str, Convert]] = {}
    for field in descriptor.fields:
        convert = _converter(field)
        # `label` gave way to `is_repeated` in protobuf 6.
        if getattr(field, "is_repeated", None) or getattr(field, "label", 0) == 3:
            convert = partial(_repeated, convert)
        for key in (field.json_name, field.name, _OLD_NAMES.get(field.name, field.name)):
            plan[key] = field.name, convert

    def read(item: Any) -> Fields:
        if not isinstance(item, dict):
            return {}  # an empty span has no ids, so the store refuses and counts it
        return {
            entry[0]: entry[1](value)
            for key, value in item.items()
            if value is not None and (entry := plan.get(key))
        }

    return read


def _converter(field: Any) -> Convert:
    if field.message_type:
        return _reader(field.message_type)
    if field.enum_type:
        return partial(_enum, {value.name: value.number for value in field.enum_type.values})
    if field.name in _ID_SIZES:
        return partial(_id, _ID_SIZES[field.name])
    if field.type in _INTEGERS:
        return partial(_integer, _INTEGERS[field.type])
    return _text if field.type == FieldDescriptor.TYPE_STRING else lambda value: None


def _repeated(convert: Convert, items: Any) -> list[Any]:
    return [converted for item in _listed(items) if (converted := convert(item)) is not None]


def _listed(items: Any) -> list[Any]:
    return items if isinstance(items, list) else [items]


def _id(size: int, value: Any) -> bytes:
    if not isinstance(value, str):
        return _UNUSABLE_ID
    if _HEX.fullmatch(value):
        return bytes.fromhex(value)
    # Base64 of either size ends in padding, so it cannot be confused with hex.
    decoded = _base64(value) if value.endswith("=") else None
    return decoded if decoded and len(decoded) == size else _UNUSABLE_ID


def _base64(text: str) -> bytes | None:
    try:
        standard = text.replace("-", "+").replace("_", "/")  # protobuf's JSON allows both alphabets
        return base64.b64decode(standard + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return None


def _enum(numbers: dict[str, int], value: Any) -> int | None:
    if isinstance(value, str):
        suffix = "_" + value.upper()
        for name, number in numbers.items():
            if f"_{name}".endswith(suffix):  # SPAN_KIND_SERVER, or just "server"
                return number
    known = _integer(_INT64, value)
    return known if known in numbers.values() else None


def _integer(allowed: range, value: Any) -> int | None:
    try:
        number = int(value)
    except (ValueError, TypeError, OverflowError):
        value = _double(value)  # "1.7e18"
        if value is None or not math.isfinite(value):
            return None
        number = int(value)
    if isinstance(value, float) and number != value:
        return None
    return number if number in allowed else None


def _double(value: Any) -> float | None:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return None


def _text(value: Any) -> str | None:
    if not isinstance(value, str):
        return str(value) if isinstance(value, int | float) else None
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # half a surrogate pair, as where JavaScript cut an emoji
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _key_value(item: Any, depth: int = 0) -> Fields | None:
    if not isinstance(item, dict) or (key := _text(item.get("key"))) is None:
        return None
    return {"key": key, "value": _any_value(item.get("value"), depth)}


def _any_value(item: Any, depth: int = 0) -> Fields:
    if depth > MAX_NESTING:
        return {"string_value": TOO_DEEP}
    if not isinstance(item, dict):
        return _bare_value(item, depth)
    for kind, value in item.items():
        if value is None:
            continue
        match kind:
            case "stringValue" | "string_value":
                return {"string_value": _text(value)}
            case "intValue" | "int_value":
                return _typed("int_value", _integer(_INT64, value), value, depth)
            case "doubleValue" | "double_value":
                return _typed("double_value", _double(value), value, depth)
            case "boolValue" | "bool_value":
                truth = {"true": True, "false": False}.get((_text(value) or "").lower())
                return _typed("bool_value", truth, value, depth)
            case "bytesValue" | "bytes_value":
                decoded = _base64(value) if isinstance(value, str) else None
                return _typed("bytes_value", decoded, value, depth)
            case "arrayValue" | "array_value":
                return _bare_value(_values(value), depth)
            case "kvlistValue" | "kvlist_value":
                pairs = _repeated(partial(_key_value, depth=depth + 1), _values(value))
                return {"kvlist_value": {"values": pairs}}
    return {}


def _typed(name: str, converted: Any, original: Any, depth: int) -> Fields:
    """A value that is not of its declared type is kept as what it is."""
    return _bare_value(original, depth) if converted is None else {name: converted}


def _values(holder: Any) -> list[Any]:
    return _listed((holder.get("values") if isinstance(holder, dict) else holder) or [])


def _bare_value(value: Any, depth: int) -> Fields:
    match value:
        case bool():
            return {"bool_value": value}
        case int() if value in _INT64:
            return {"int_value": value}
        case float():
            return {"double_value": value}
        case list():
            return {"array_value": {"values": [_any_value(item, depth + 1) for item in value]}}
    return {"string_value": _text(value)}
