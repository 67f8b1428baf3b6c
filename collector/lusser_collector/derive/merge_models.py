"""A model request is counted once, however many spans describe it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from lusser_collector.common.records import Span
from lusser_collector.derive.tree import ModelNode, encloses, overlap, scope_of
from lusser_collector.dialects import ModelCall

T = TypeVar("T")

SLACK_NS = 50_000_000  # an application may record a request just after a framework traced it
_CLOCK_NS = 2_000_000  # JavaScript starts its spans on whole milliseconds

_FIGURES = (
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


def merge_model_calls(calls: list[ModelNode]) -> list[ModelNode]:
    calls = _merge_nested(calls)
    if len({scope_of(call.span) for call in calls}) < 2:
        return calls
    kept: list[ModelNode] = []
    latest: dict[object, int] = {}
    for call in calls:
        keys = [*match_keys(call.meaning), "previous call"]
        places = (latest[key] for key in keys if key in latest)
        place = next((place for place in places if is_same(kept[place], call)), len(kept))
        kept[place : place + 1] = [_merged(kept[place], call) if place < len(kept) else call]
        latest.update(dict.fromkeys(keys, place))
    return kept


def match_keys(call: ModelCall) -> list[object]:
    """Values that two spans of one request are likely to share."""
    tokens = (call.input_tokens, call.output_tokens) if call.input_tokens else "no tokens"
    return [key for key in (call.response_id, tokens) if key]


def is_same(one: ModelNode, other: ModelNode) -> bool:
    """Whether two spans are one request. Proxies reuse response ids, so times must overlap."""
    if not overlap(one.span, other.span, SLACK_NS) or scope_of(one.span) == scope_of(other.span):
        return False
    a, b = one.meaning, other.meaning
    if a.response_id and b.response_id:
        return a.response_id == b.response_id
    if a.input_tokens and b.input_tokens:
        return (a.input_tokens, a.output_tokens) == (b.input_tokens, b.output_tokens)
    # A request that failed, or was streamed without its usage, is matched by its time.
    short, long = sorted([a.model or "", b.model or ""], key=len)
    return (
        short in long
        and bool(a.fault) == bool(b.fault)
        and (encloses(one.span, other.span, _CLOCK_NS) or encloses(other.span, one.span, _CLOCK_NS))
    )


def _merge_nested(calls: list[ModelNode]) -> list[ModelNode]:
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


def _merged(outer: ModelNode, inner: ModelNode) -> ModelNode:
    """Keeps the outer span, and prefers the inner one's figures, which are the provider's."""
    known = {name: fact for name in _FIGURES if (fact := getattr(inner.meaning, name)) is not None}

    def either(first: Callable[[Span], T], second: Callable[[Span], T]) -> Callable[[Span], T]:
        return lambda _: first(outer.span) or second(inner.span)

    meaning = replace(
        outer.meaning,
        fault=inner.meaning.fault or outer.meaning.fault,
        input_messages=either(outer.meaning.input_messages, inner.meaning.input_messages),
        output_messages=either(outer.meaning.output_messages, inner.meaning.output_messages),
        instructions=either(outer.meaning.instructions, inner.meaning.instructions),
        tools=either(outer.meaning.tools, inner.meaning.tools),
        **known,
    )
    return replace(outer, meaning=meaning, merged=outer.sources + inner.sources)
