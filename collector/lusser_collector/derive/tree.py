"""Spans as trees, and the run that each belongs to."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.dialects import Meaning, ModelCall, Phase, ToolCall, describe
from lusser_collector.dialects.values import boolean, text

M = TypeVar("M", covariant=True)

log = logging.getLogger("lusser.collector")
in_order = attrgetter("start_ns", "end_ns", "trace_id", "span_id")
_UNVISITED, _VISITING = -1, -2  # a node's depth until it is linked


@dataclass(slots=True, eq=False)
class Node(Generic[M]):
    span: Span
    meaning: M
    run_id: str | None
    parent: "Node[Any] | None" = None
    owner: "Node[Any] | None" = None  # the nearest agent, tool call or model call above it
    depth: int = _UNVISITED
    merged: tuple[Span, ...] = ()  # the spans behind `meaning`, if not just `span`

    @property
    def sources(self) -> tuple[Span, ...]:
        """The spans that its meaning was read from, the most trusted first."""
        return self.merged or (self.span,)

    @property
    def is_work(self) -> bool:
        return self.meaning is not None and type(self.meaning) is not Phase


ToolNode = Node[ToolCall]
ModelNode = Node[ModelCall]


def explicit_run_id(span: Span) -> str | None:
    return text(span.attributes.get(conventions.RUN_ID)) or None


def start_known(span: Span) -> bool:
    return span.start_ns > 0 and not boolean(span.attributes.get(conventions.START_UNKNOWN))


def duration_known(span: Span) -> bool:
    timed = span.end_ns >= span.start_ns and span.end_ns > 0
    return timed and not boolean(span.attributes.get(conventions.DURATION_UNKNOWN))


def started_at(span: Span) -> int | None:
    """In microseconds, which is how Arrow takes a timestamp."""
    return span.start_ns // 1000 if start_known(span) else None


def duration_ms(span: Span) -> float | None:
    return (span.end_ns - span.start_ns) / 1e6 if duration_known(span) else None


def overlap(one: Span, other: Span, slack_ns: int = 0) -> bool:
    return one.start_ns <= other.end_ns + slack_ns and other.start_ns <= one.end_ns + slack_ns


def encloses(outer: Span, inner: Span, slack_ns: int = 0) -> bool:
    return outer.start_ns <= inner.start_ns + slack_ns and inner.end_ns <= outer.end_ns + slack_ns


def scope_of(span: Span) -> object:
    return span.scope.get("name")


def group_into_runs(spans: Iterable[Span]) -> tuple[dict[str, list[Node[Any]]], dict[str, str]]:
    """Each run's nodes in order of time, and the run of each trace that names exactly one."""
    traces: dict[str, dict[str, Node[Any]]] = defaultdict(dict)
    nodes = [
        Node(span, _meaning(span), explicit_run_id(span)) for span in sorted(spans, key=in_order)
    ]
    for node in nodes:
        traces[node.span.trace_id][node.span.span_id] = node
    only_runs = {}
    for trace_id, trace in traces.items():
        named = {node.run_id for node in trace.values()} - {None}
        if len(named) == 1:
            only_runs[trace_id] = str(named.pop())
        _link(trace, only_runs.get(trace_id, trace_id))
    runs = defaultdict(list)
    for node in nodes:
        runs[str(node.run_id)].append(node)
    return runs, only_runs


def _meaning(span: Span) -> Meaning | None:
    try:
        return describe(span)
    except Exception:
        log.exception("Could not read span %s. It is stored as it came.", span.span_id)
        return None


def _link(trace: dict[str, Node[Any]], default_run: str) -> None:
    """Sets each node's parent, owner, depth and run. A trace may be very deep, or have a cycle."""
    for start in trace.values():
        path = []
        above: Node[Any] | None = start
        while above and above.depth == _UNVISITED:
            above.depth = _VISITING
            path.append(above)
            above = trace.get(above.span.parent_span_id or "")
        if above and above.depth == _VISITING:
            above = None
        for node in reversed(path):
            node.depth = 0
            node.run_id = node.run_id or (above.run_id if above else default_run)
            if above and above.run_id == node.run_id:
                node.parent, node.depth = above, above.depth + 1
                node.owner = above if above.is_work else above.owner
            above = node
