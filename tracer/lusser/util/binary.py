"""Keeps binary data out of the text that a model reads, where it would only cost tokens."""

import json
import re
from contextlib import suppress
from typing import Any

from lusser.util.values import to_json, to_text

NOT_SHOWN = "bytes of binary data, not shown]"
_SHORTEST = 256  # characters; less than this costs no more than a sentence or two
_BASE64 = re.compile(r"(data:[^,\s]*;base64,)?([A-Za-z0-9+/_\r\n-]+)=*\s*")
# How MCP, the model APIs and the frameworks mark a block of encoded data, and name that data.
_MARKS = ("base64", "mimeType", "mime_type", "media_type", "file_data")
_FIELDS = ("data", "base64", "blob", "file_data")


def without_binary(value: Any) -> str:
    """As `to_text`, with a note in place of bytes, data URLs and the data of media blocks."""
    text = to_text(value)
    if len(text) < _SHORTEST or not any(mark in text for mark in _MARKS):
        return text
    with suppress(ValueError, RecursionError):
        plain = value if isinstance(value, str) else json.loads(to_json(value))
        return to_text(_replaced(plain, is_data=False))
    return text


def _replaced(value: Any, *, is_data: bool) -> Any:
    if isinstance(value, list):
        return [_replaced(item, is_data=False) for item in value]
    if isinstance(value, dict):
        marked = value.get("type") == "base64" or any(mark in value for mark in _MARKS)
        return {
            name: _replaced(item, is_data=marked and name in _FIELDS)
            for name, item in value.items()
        }
    if isinstance(value, str) and len(value) >= _SHORTEST:
        found = _BASE64.fullmatch(value)
        if found and (found[1] or is_data):
            return f"[{len(found[2]) * 3 // 4:,} {NOT_SHOWN}"
    return value
