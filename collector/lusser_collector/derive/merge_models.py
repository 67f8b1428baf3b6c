"""A model request is counted once, however many spans describe it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from lusser_collector.common.records import Span
from lusser_collector.derive.tree import Node, encloses, overlap, scope_of
from lusser_collector.dialects import ModelCall

Call = Node[ModelCall]
T = TypeVar("T")

SLACK_NS = 50_000_000  # an application may record a request just after a framework traced it
_CLOCK_NS = 2_000_000  # JavaScript starts its spans on whole milliseconds

_FACTS = (
    "model",
    "provider",
    "response_id",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "finish_reason",
)


def merge_model_calls(calls: list[Call]) -> list[Call]:
    calls = _merge_nested(calls)
    if len({scope_of(call.span) for call in calls}) < 2:
        return calls
    kept: list[Call] = []
    latest: dict[object, int] = {}
    for call in calls:
        known_by = [*marks(call.meaning), "the one before"]
        places = (latest[mark] for mark in known_by if mark in latest)
        place = next((place for place in places if is_same(kept[place], call)), len(kept))
        kept[place : place + 1] = [_merged(kept[place], call) if place < len(kept) else call]
        latest.update(dict.fromkeys(known_by, place))
    return kept


def marks(call: ModelCall) -> list[object]:
    """What two descriptions of one request are likely to share."""
    tokens = (call.input_tokens, call.output_tokens) if call.input_tokens else "no tokens"
    return [mark for mark in (call.response_id, tokens) if mark]


def is_same(one: Call, other: Call) -> bool:
    """For calls that share a mark. Ids repeat behind proxies, so a mark alone proves nothing."""
    if not overlap(one.span, other.span, SLACK_NS) or scope_of(one.span) == scope_of(other.span):
        return False
    a, b = one.meaning, other.meaning
    if a.response_id and b.response_id:
        return a.response_id == b.response_id
    if a.input_tokens and b.input_tokens:
        return (a.input_tokens, a.output_tokens) == (b.input_tokens, b.output_tokens)
    # A request that failed, or was streamed without its usage, can be told only by its time.
    short, long = sorted([a.model or "", b.model or ""], key=len)
    return (
        short in long
        and bool(a.fault) == bool(b.fault)
        and (encloses(one.span, other.span, _CLOCK_NS) or encloses(other.span, one.span, _CLOCK_NS))
    )


def _merge_nested(calls: list[Call]) -> list[Call]:
    """The innermost spans are the requests. A wrapper around several only sums them."""
    inside = Counter(
        call.owner for call in calls if call.owner and type(call.owner.meaning) is ModelCall
    )
    if not inside:
        return calls
    merged = []
    for call in calls:
        if call not in inside:
            while call.owner and inside.get(call.owner) == 1:
                call = _merged(call.owner, call)
            merged.append(call)
    return merged


def _merged(outer: Call, inner: Call) -> Call:
    """The outer span's place, with the inner one's facts, as it is nearer to the provider."""
    known = {name: fact for name in _FACTS if (fact := getattr(inner.meaning, name)) is not None}

    def either(first: Callable[[Span], T], second: Callable[[Span], T]) -> Callable[[Span], T]:
        return lambda _: first(outer.span) or second(inner.span)

    meaning = replace(
        outer.meaning,
        fault=inner.meaning.fault or outer.meaning.fault,
        asked=either(outer.meaning.asked, inner.meaning.asked),
        answered=either(outer.meaning.answered, inner.meaning.answered),
        instructions=either(outer.meaning.instructions, inner.meaning.instructions),
        tools=either(outer.meaning.tools, inner.meaning.tools),
        **known,
    )
    return replace(outer, meaning=meaning, merged=outer.sources + inner.sources)
