"""Python values as JSON text."""

import base64
import dataclasses
import json
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any


def _plain(value: Any) -> Any:
    """One step towards JSON. Never iterates an iterator, which would use it up."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump(by_alias=True)
    if hasattr(type(value), "tolist"):
        return value.tolist()
    return str(value)


def _exact(value: Any) -> Any:
    """As `_plain`, where what matters is that equal values, and only they, read the same."""
    if isinstance(value, Decimal):
        return str(value) if abs(value.adjusted()) > 100 else _without_trailing_zeros(value)
    if hasattr(type(value), "get_secret_value"):
        return value.get_secret_value()
    if hasattr(type(value), "model_dump"):
        return {name: item for name, item in value if name in value.model_fields_set}
    return _plain(value)


def _without_trailing_zeros(value: Decimal) -> str:
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _whole(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _lossless(value: Any) -> Any:
    """As `_plain`, for a result. Bytes that are not text become a data URL."""
    if not isinstance(value, bytes | bytearray | memoryview):
        return _plain(value)
    data = bytes(value)
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"


_lenient = json.JSONEncoder(default=_lossless, ensure_ascii=False).encode
_strict = json.JSONEncoder(default=_plain, ensure_ascii=False, allow_nan=False).encode
_sorted = json.JSONEncoder(default=_exact, sort_keys=True, separators=(",", ":")).encode
_WHOLE_FLOAT = re.compile(r"\.0[,\]}]|e\+\d")


def to_json(value: Any) -> str:
    """Any value at all as JSON. What cannot be taken apart becomes a description of itself."""
    try:
        return _lenient(value)
    except Exception:
        return _lenient(_describe(value))


def to_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_json(value)


def describe_error(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def _describe(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def strict_json(value: Any) -> str:
    """JSON that any parser reads back. Raises if there is none, as for NaN."""
    return _strict(value)


def canonical(value: Any) -> str:
    """The same text for equal arguments, whatever their order, and for 100 and 100.0."""
    text = _sorted(value)
    return _sorted(json.loads(text, parse_float=_whole)) if _WHOLE_FLOAT.search(text) else text
