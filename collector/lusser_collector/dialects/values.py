"""Reads attribute values, which may have any type. A value that does not fit gives None."""

import ast
import json
import math
import warnings
from contextlib import suppress
from typing import Any

from lusser_collector.common import quick_json
from lusser_collector.common.records import Json
from lusser_collector.content.expanding import SplitText

_MAX_COUNT = 2**31 - 1
_MAX_LITERAL = 100_000  # characters; its syntax tree takes a hundred times the room


def first(attributes: Json, *names: str) -> Any:
    for name in names:
        if (value := attributes.get(name)) is not None:
            return value
    return None


def text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return str(value) if type(value) is SplitText else quick_json.dumps(value).decode()


def number(value: Any) -> float | None:
    if type(value) not in (float, int, str):
        return None
    try:
        result = float(value)
    except ValueError:
        return None
    return result if 0 <= result < 1e12 else None


def finite_float(value: Any) -> float | None:
    """Unlike `number`, this accepts values of any size and sign."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def count(value: Any) -> int | None:
    if type(value) is not int:
        if value is None or (value := number(value)) is None:
            return None
        value = int(value)
    return value if 0 <= value <= _MAX_COUNT else None


def boolean(value: Any) -> bool | None:
    if value is None or type(value) is bool:
        return value
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())


def parsed(value: Any) -> Any:
    """Parses JSON text. Any other value is returned as it is."""
    if type(value) is SplitText:
        value = str(value)
    if type(value) is str:
        try:
            return quick_json.loads(value)
        except ValueError:
            pass
    return value


def python_literal(written: str) -> Any:
    """Parses a value that Python printed, if JSON could hold it. Other text stays as it is."""
    if len(written) < _MAX_LITERAL:
        with (
            suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            return json.loads(json.dumps(ast.literal_eval(written)))
    return written


def canonical_json(value: Any) -> str | None:
    """JSON text that is equal for equal values, whether they came as structure or as text."""
    if value is None:
        return None
    try:
        structure = quick_json.loads(str(value)) if type(value) in (str, SplitText) else value
        return quick_json.dumps_sorted(structure).decode()
    except ValueError:
        return quick_json.dumps(text(value)).decode()


def names(value: Any) -> list[str] | None:
    """A list of names. Jaeger and Zipkin turn lists into JSON text."""
    if value is None:
        return None
    items = parsed(value)
    return [str(item) for item in items] if isinstance(items, list) else [str(value)]


def listed(value: Any) -> list[Any]:
    """The items of a list. The list and each item may be JSON text."""
    items = parsed(value)
    return [parsed(item) for item in items] if isinstance(items, list) else []


def dig(value: Any, *path: Any) -> Any:
    """The value at a path through objects, lists and JSON text, or None."""
    for key in path:
        if type(value) is SplitText and (items := value.list_at(key)):
            value = items
            continue
        try:
            value = parsed(value)
            value = value[key] if isinstance(value, dict | list) else None
        except (KeyError, IndexError, TypeError):
            return None
    return value


def unflatten(attributes: Json, prefix: str) -> list[Json]:
    """The list of objects that was flattened into `prefix.0.name`, `prefix.1.name` and so on."""
    items: dict[int, Json] = {}
    start = prefix + "."
    for key, value in attributes.items():
        if key.startswith(start):
            index, _, rest = key[len(start) :].partition(".")
            if index.isdecimal() and len(index) < 10:
                items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]
