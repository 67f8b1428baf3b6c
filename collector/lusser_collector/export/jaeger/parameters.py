"""The parameters of Jaeger's requests, with Jaeger's defaults."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from lusser_collector.common import quick_json
from lusser_collector.errors import BadInput
from lusser_collector.store.reading.trace_search import MAX_CANDIDATES, Search

Parameters = Sequence[tuple[str, str]]  # a name may be repeated

_DEFAULT_LIMIT = 100
_DAY = 86_400 * 10**9
_MAX_NANOSECONDS = 2**63 - 1
_MAX_TAGS = 32
_MICRO, _MILLI = 10**3, 10**6
_UNITS = {
    **{"ns": 1, "us": _MICRO, "\u00b5s": _MICRO, "\u03bcs": _MICRO, "ms": _MILLI},
    **{"s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9},
}
_AMOUNT = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_UNITS)})")


def read_search(parameters: Parameters) -> Search:
    given, now = {name: value for name, value in parameters if value}, time.time_ns()
    if "service" not in given:
        raise BadInput("The parameter 'service' is required. /api/services lists the services.")
    shortest, longest = _duration(given, "minDuration"), _duration(given, "maxDuration")
    if shortest and longest and longest < shortest:
        raise BadInput("maxDuration is less than minDuration. Swap them.")
    limit = _number(given, "limit", 1, _DEFAULT_LIMIT)
    return Search(
        service=given["service"],
        operation=given.get("operation"),
        since=_number(given, "start", _MICRO, now - 2 * _DAY),
        until=min(_number(given, "end", _MICRO, now) + _MICRO - 1, _MAX_NANOSECONDS),
        min_duration=shortest,
        max_duration=longest,
        tags=_tags(parameters),
        limit=min(limit or MAX_CANDIDATES, MAX_CANDIDATES),
    )


def read_period(parameters: Parameters) -> tuple[int, int]:
    """The start and the end of a request for dependencies, in nanoseconds."""
    given = {name: value for name, value in parameters if value}
    until = _number(given, "endTs", _MILLI, time.time_ns())
    return max(0, until - _number(given, "lookback", _MILLI, _DAY)), until


def read_trace_id(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{1,32}", text):
        raise BadInput(
            f"{text!r:.80} is not a trace id, which has up to 32 hex digits. "
            "To find a run by its id, search for the tag lusser.run.id."
        )
    return text.lower().zfill(32)


def _number(given: dict[str, str], name: str, unit: int, default: int) -> int:
    if name not in given:
        return default
    if not re.fullmatch("-?[0-9]{1,19}", given[name]):
        raise BadInput(f"{name} is {given[name]!r:.40}. Give a whole number.")
    return min(max(0, int(given[name]) * unit), _MAX_NANOSECONDS)


def _duration(given: dict[str, str], name: str) -> int | None:
    if (text := given.get(name, "0")) == "0":
        return None
    if _AMOUNT.sub("", text):
        raise BadInput(f"{name} is {text!r:.40}. Write it like 500us, 100ms, 1.5s or 1h30m.")
    total = sum(Decimal(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(text))
    return min(int(total), _MAX_NANOSECONDS)


def _tags(parameters: Parameters) -> dict[str, str]:
    tags = {}
    for name, text in parameters:
        if name == "tag":
            key, colon, value = text.partition(":")
            if not colon:
                raise BadInput(f"tag is {text!r:.40}. Write it like error:true.")
            tags[key] = value
        elif name == "tags" and text:
            tags |= _tag_object(text)
    if len(tags) > _MAX_TAGS:
        raise BadInput(f"A search takes up to {_MAX_TAGS} tags. Leave some out.")
    return tags


def _tag_object(text: str) -> dict[str, str]:
    with suppress(ValueError):
        tags = quick_json.loads(text)
        if isinstance(tags, dict) and all(isinstance(value, str) for value in tags.values()):
            return tags
    raise BadInput('tags is not a JSON object of strings. Write it like {"error": "true"}.')
