"""Reading JSON of any shape. A value that does not fit becomes text, an empty list or None."""

import json
from collections.abc import Mapping
from typing import Any

from lusser_collector.common.quick_json import is_deep
from lusser_collector.dialects.values import python_literal
from lusser_collector.importers.disk_list import DiskList

MAX_NESTING = 200


def check_nesting(value: Any) -> None:
    """Raise RecursionError for a value so deep that later code could not walk it."""
    if is_deep(value, MAX_NESTING):
        raise RecursionError


def parse_json(text: str) -> Any:
    """The parsed JSON, or the text itself if it is not JSON."""
    try:
        check_nesting(value := json.loads(text))
    except (ValueError, RecursionError):
        return text
    return value


def parse_literal(value: Any) -> Any:
    """Read a dict in Python syntax, as the csv module and pandas write one."""
    return python_literal(value) if isinstance(value, str) and value.startswith("{'") else value


def listed(value: Any) -> list[Any] | DiskList:
    return value if isinstance(value, list | DiskList) else []


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first(fields: Mapping[str, Any], *keys: str) -> Any:
    """The first of these fields that has a value."""
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)


def to_text(value: Any) -> str | None:
    """Text as it is, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value
    return json_text(value)


def json_text(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=list)
    except ValueError:  # NaN and infinity are not JSON
        return json_text(json.loads(json.dumps(value, default=list), parse_constant=lambda _: None))
