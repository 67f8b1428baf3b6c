"""A framework that tries a failed call again gives each attempt a span. They are one step."""

from bisect import bisect_right
from dataclasses import replace

from lusser.rules import conventions
from lusser_collector.derive.merge_tools import number_of
from lusser_collector.derive.tree import ModelNode, ToolNode
from lusser_collector.dialects.values import count


def join_retries(steps: list[ToolNode], calls: list[ModelNode]) -> list[ToolNode]:
    if not any(step.meaning.fault and number_of(step) is None for step in steps):
        return steps
    asked_at = [call.span.start_ns for call in calls]
    kept: list[ToolNode] = []
    places: dict[object, int] = {}
    for step in steps:
        call = step.meaning
        if call.call_id and number_of(step) is None:
            # Ids repeat from turn to turn with some models, so the turn is part of the key.
            turn = bisect_right(asked_at, step.span.start_ns)
            key = (call.call_id, call.tool, call.identity, turn)
            place = places.get(key)
            if place is not None and _failed_before(kept[place], step):
                kept[place] = _joined(kept[place], step)
                continue
            places[key] = len(kept)
        kept.append(step)
    return kept


def _failed_before(earlier: ToolNode, step: ToolNode) -> bool:
    return earlier.meaning.fault is not None and earlier.span.end_ns <= step.span.start_ns


def _joined(earlier: ToolNode, last: ToolNode) -> ToolNode:
    attempts = (count(earlier.span.attributes.get(conventions.ATTEMPTS)) or 1) + 1
    attrs = last.span.attributes | {conventions.ATTEMPTS: attempts}
    span = replace(last.span, start_ns=earlier.span.start_ns, attributes=attrs)
    return replace(last, span=span, merged=last.sources + earlier.sources)
