"""Cuts redacted content to a number of UTF-8 bytes or of characters. JSON stays valid JSON."""

import json
from collections.abc import Callable
from typing import Any

from lusser.redaction.values import CUT, dumps

Measure = Callable[[str], int]  # `len` or `size_of`
_FEW_MEMBERS = 32
_SMALLEST_SHARE = 64  # enough for any number, or for an empty container with its mark
_MARK_BYTES = 32  # for the mark, with its quotes, separator and key


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def truncate(text: str, limit: int) -> str:
    """The text if it has at most `limit` bytes, or else a part of it that is marked as cut."""
    if size_of(text) <= limit:
        return text
    if text.lstrip().startswith(("{", "[")):
        try:
            return dumps(_fit(json.loads(text), limit, size_of))
        except (ValueError, RecursionError):
            pass  # It is not JSON, so it is cut as text.
    return _start_of(text, limit - size_of(CUT)) + CUT


def cut_text(text: str, limit: int) -> str:
    """At most `limit` characters, including the mark of a cut."""
    return text if len(text) <= limit else (text[: max(limit - len(CUT), 0)] + CUT)[:limit]


def cut_json(value: Any, limit: int) -> str:
    """JSON of at most `limit` characters, or only the mark of a cut if nothing else fits."""
    text = dumps(_fit(value, limit, len))
    return text if len(text) <= limit else dumps(CUT)


def _start_of(text: str, size: int) -> str:
    return text[:size].encode()[:size].decode(errors="ignore")


def _fit(value: Any, room: int, measure: Measure) -> Any:
    """A value whose JSON takes at most `room`."""
    if measure(dumps(value)) <= room:
        return value
    if isinstance(value, str):
        kept = value[:room] if measure is len else _start_of(value, room)
        while kept and (size := measure(dumps(kept + CUT))) > room:  # Escapes take extra room.
            kept = kept[: len(kept) * room // size]
        return kept + CUT
    if not isinstance(value, dict | list):
        return CUT
    members = value if isinstance(value, dict) else dict(enumerate(value))
    keys = {key: measure(dumps(key)) + 4 if isinstance(key, str) else 2 for key in members}
    shared = room - 2 - sum(keys.values())
    if len(members) <= _FEW_MEMBERS and shared >= len(members) * _SMALLEST_SHARE:
        fitted = _share_room(members, shared, measure)
    else:
        fitted = _first_members(members, keys, room - 2 - _MARK_BYTES, measure)
    return fitted if isinstance(value, dict) else [*fitted.values()]


def _share_room(members: dict[Any, Any], room: int, measure: Measure) -> dict[Any, Any]:
    """Small members stay whole, and the large ones share the room that is left."""
    fitted = dict(members)
    for done, key in enumerate(sorted(members, key=lambda key: measure(dumps(members[key])))):
        fitted[key] = _fit(members[key], room // (len(members) - done), measure)
        room -= measure(dumps(fitted[key]))
    return fitted


def _first_members(
    members: dict[Any, Any], keys: dict[Any, int], room: int, measure: Measure
) -> dict[Any, Any]:
    fitted = {}
    for key, value in members.items():
        room -= keys[key]
        if (size := measure(dumps(value))) > room:
            if room >= _SMALLEST_SHARE:
                fitted[key] = _fit(value, room, measure)
            break
        fitted[key], room = value, room - size
    return fitted | {"…": CUT}
