"""What the collector and its clients agree on beyond OTLP."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from lusser_collector.errors import BadInput

ARROW = "application/vnd.apache.arrow.stream"
JSON = "application/json"
PROTOBUF = "application/x-protobuf"

Params = Sequence[Any] | Mapping[str, Any] | None

# A value that JSON has no type for travels as {"$datetime": "2026-01-31T09:00:00+00:00"}.
# datetime comes before date, of which it is a subclass.
_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, time.isoformat, time.fromisoformat),
    "$timedelta": (
        timedelta,
        lambda value: value // timedelta.resolution,
        lambda count: count * timedelta.resolution,
    ),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
}


def encode_query(query: Mapping[str, Any]) -> bytes:
    # The standard library's JSON, because it keeps NaN and integers of any size.
    return json.dumps(query, default=_tag).encode()


def decode_query(body: bytes) -> Any:
    try:
        return json.loads(body, object_hook=_untag)
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise BadInput(f'The query cannot be read ({error}). Send {{"sql": "..."}}.') from None


def _tag(value: Any) -> Any:
    for tag, (kind, write, _) in _TAGS.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise BadInput(
        f"A query parameter cannot be a {type(value).__name__}. "
        "Pass text, numbers, times, or lists of them."
    )


def _untag(found: dict[str, Any]) -> Any:
    if len(found) == 1 and (tag := next(iter(found))) in _TAGS:
        return _TAGS[tag][2](found[tag])
    return found
