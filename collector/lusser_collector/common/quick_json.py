"""JSON through msgspec, which is several times as fast as the standard library."""

from operator import methodcaller
from typing import Any

import msgspec

MAX_DEPTH = 250  # leaves room on the stack for code that walks the value

_whole = methodcaller("value")  # encodes a `SplitText`, the only non-JSON type in a span

dumps = msgspec.json.Encoder(enc_hook=_whole).encode
dumps_sorted = msgspec.json.Encoder(enc_hook=_whole, order="sorted").encode
_decode = msgspec.json.Decoder().decode


def loads(text: str | bytes) -> Any:
    """Raises ValueError for whatever is not JSON, or is nested too deeply."""
    try:
        value = _decode(text)
    except msgspec.DecodeError as error:  # which is no ValueError in msgspec 0.19
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if len(text) > 2 * MAX_DEPTH and _may_be_deep(text) and is_deep(value, MAX_DEPTH):
        raise ValueError("nested too deeply")
    return value


def _may_be_deep(text: str | bytes) -> bool:
    if isinstance(text, str):
        return text.count("[") + text.count("{") > MAX_DEPTH
    return text.count(b"[") + text.count(b"{") > MAX_DEPTH


def is_deep(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            item
            for outer in level
            for item in (outer.values() if type(outer) is dict else outer)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return False
    return True
