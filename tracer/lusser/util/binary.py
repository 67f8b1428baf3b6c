"""Keeps binary data out of the text that a model reads, where it would only cost tokens."""

import base64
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

_SHORTEST_UNMARKED = 4096  # characters; a shorter run may be a key or a token that the model needs
_DIGIT, _BREAK = "[A-Za-z0-9+/_-]", r"(?:\r?\n|(?:\\++r)?\\++n)"  # JSON escapes a line break
_LINES = "|".join(rf"(?:{_DIGIT}{{{n}}}{_BREAK}){{50,}}+{_DIGIT}{{0,{n}}}" for n in (60, 64, 76))
_RUN = re.compile(
    rf"(?:(?<!{_DIGIT})(?<!\\)|(?<=\\n))(?:{_LINES}|{_DIGIT}{{{_SHORTEST_UNMARKED},}}+)=*"
)
_EVERY_KIND = [re.compile(kind) for kind in ("[A-Z]", "[a-z]", "[0-9+/_-]")]


def without_binary(value: Any) -> str:
    """As `to_text`, with a note in place of bytes, media blocks' data and long binary base64."""
    text = to_text(value)
    if len(text) >= _SHORTEST and any(mark in text for mark in _MARKS):
        with suppress(ValueError, RecursionError):
            plain = value if isinstance(value, str) else json.loads(to_json(value))
            text = to_text(_replaced(plain, is_data=False))
    # Looking for a stretch without a space spares most texts the far slower pattern.
    half = _SHORTEST_UNMARKED // 2
    if any(text.find(" ", at, at + half) < 0 for at in range(0, len(text) - half, half)):
        return _RUN.sub(_note_if_binary, text)
    return text


def _note_if_binary(found: re.Match[str]) -> str:
    """Hexadecimal numbers and gene sequences fit the pattern, but lack a kind of character."""
    digits = re.sub(_BREAK, "", found[0]).rstrip("=")
    if not all(kind.search(digits) for kind in _EVERY_KIND):
        return found[0]
    try:
        base64.b64decode(digits.replace("-", "+").replace("_", "/") + "==").decode()
    except ValueError:
        return _note(digits)
    return found[0]


def _note(digits: str) -> str:
    return f"[{len(digits) * 3 // 4:,} {NOT_SHOWN}"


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
            return _note(found[2])
    return value
