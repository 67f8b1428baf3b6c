"""Turns any Python object into JSON's types."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from lusser.redaction.patterns import MARK

CUT = "…[truncated]"
MAX_DEPTH = 64
MAX_ITEMS = 1_000_000

dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def to_plain(value: Any, sensitive: Collection[str] = (), max_items: int = MAX_ITEMS) -> Any:
    """A copy that `dumps` accepts, with `sensitive` fields masked. It consumes no iterator."""
    if not sensitive and _is_flat(value, max_items):
        return value if type(value) is str else value.copy()
    parents: set[int] = set()

    def convert(value: Any, depth: int) -> Any:
        nonlocal max_items
        max_items -= 1
        kind = type(value)
        if kind is str or kind is bool or value is None:
            return value
        if kind is int:
            return value if value.bit_length() < 2048 else f"<int of {value.bit_length()} bits>"
        if kind is float:
            return value if math.isfinite(value) else json.dumps(value)
        if id(value) in parents:
            return "<cycle>"
        if depth >= MAX_DEPTH:
            return CUT
        parents.add(id(value))
        try:
            if kind is dict:
                return fields(value.items(), depth + 1)
            if kind is list:
                return items(value, depth + 1)
            return convert(_simplify(value), depth + 1)
        except Exception:  # the object's own code raised, or another thread changed it
            return f"<{kind.__name__}>"
        finally:
            parents.discard(id(value))

    def fields(pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, item in pairs:
            if max_items <= 0:
                return {**copy, "…": CUT}
            if type(key) is not str and not isinstance(key := convert(key, depth), str):
                key = dumps(key)
            copy[key] = MARK if key in sensitive else convert(item, depth)
        return copy

    def items(values: list[Any], depth: int) -> list[Any]:
        nonlocal max_items
        if len(values) <= max_items and is_vector(values):
            max_items -= len(values)
            return values.copy()
        copy: list[Any] = []
        for item in values:
            if max_items <= 0:
                return [*copy, CUT]
            copy.append(convert(item, depth))
        return copy

    return convert(value, 0)


def is_vector(value: Any) -> bool:
    """Whether this is a list of finite floats, such as an embedding."""
    return (
        type(value) is list and {float}.issuperset(map(type, value)) and math.isfinite(sum(value))
    )


def _is_flat(value: Any, max_items: int) -> bool:
    """Whether the value has no nesting. Most arguments and results are flat, and copy quickly."""
    if type(value) is list:
        return len(value) < max_items and {str}.issuperset(map(type, value))
    if type(value) is not dict or len(value) >= max_items:
        return type(value) is str
    for key, item in value.items():
        kind = type(item)
        if type(key) is not str or not (kind is str or (kind is int and item.bit_length() < 64)):
            return False
    return True


def _simplify(value: Any) -> Any:
    """One step towards JSON's types, keeping field names so that they can be judged."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return f"<{len(value)} bytes>"
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    # A field that its class keeps out of its repr is kept out of the record too.
    if dataclasses.is_dataclass(type(value)):
        return {
            field.name: getattr(value, field.name, None) if field.repr else MARK
            for field in dataclasses.fields(value)
        }
    if hasattr(type(value), "model_dump"):
        dumped = value.model_dump(warnings=False)
        for name, field in getattr(type(value), "model_fields", {}).items():
            if not field.repr and name in dumped:
                dumped[name] = MARK
        return dumped
    return repr(value)
