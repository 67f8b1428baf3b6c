"""Calls that a model asked for and that never got a span, as when their arguments were refused."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from typing import Any

from lusser import conventions
from lusser_collector.derive.tree import Node, start_known
from lusser_collector.dialects import ModelCall, Phase, ToolCall
from lusser_collector.dialects.failures import Fault, fault_in
from lusser_collector.dialects.messages import ToolReply, ToolRequest
from lusser_collector.records import Json

Step = Node[ToolCall]
Call = Node[ModelCall]


def with_unspanned_calls(steps: list[Step], calls: list[Call]) -> list[Step]:
    asking = [
        (call, following, requests)
        for call, following in _with_following(calls)
        if (requests := _requests(call))
    ]
    if not asking:
        return steps
    by_time = sorted(steps, key=lambda step: step.span.start_ns)
    starts = [step.span.start_ns for step in by_time]
    # A step that waited for approval has the time at which it ran, long after it was asked for.
    approved = {s.meaning.call_id for s in steps if conventions.APPROVAL_ID in s.span.attributes}
    taken: set[Step] = set()
    found: list[Step] = []
    for call, following, requests in asking:
        end = bisect_right(starts, following.span.start_ns) if following else None
        between = by_time[bisect_left(starts, call.span.start_ns) : end]
        for request in _unmatched(requests, between, taken):
            if request.call_id and request.call_id in approved:
                continue
            if step := _step(request, requests, call, following):
                found.append(step)
    return sorted([*steps, *found], key=lambda step: step.span.start_ns) if found else steps


def _requests(call: Call) -> list[ToolRequest]:
    return [request for said in call.meaning.answered(call.span) for request in said.requests]


def _with_following(calls: list[Call]) -> list[tuple[Call, Call | None]]:
    """Each call with the next one of the same agent, which is where the tools' results show."""
    later: dict[Node[Any] | None, Call] = {}
    pairs = []
    for call in reversed(calls):
        pairs.append((call, later.get(call.owner)))
        later[call.owner] = call
    return pairs[::-1]


def _unmatched(
    requests: list[ToolRequest], steps: list[Step], taken: set[Step]
) -> list[ToolRequest]:
    def take(request: ToolRequest, likeness: int) -> bool:
        for step in steps:
            if step not in taken and _likeness(request, step.meaning) >= likeness:
                taken.add(step)
                return True
        return False

    for likeness in (4, 3, 2, 1):
        requests = [request for request in requests if not take(request, likeness)]
    return requests


def _likeness(request: ToolRequest, call: ToolCall) -> int:
    if request.call_id and call.call_id:
        return 4 if request.call_id == call.call_id else 2 * (request.tool == call.tool)
    if request.tool != call.tool:
        return 1  # a hand-off, say, whose span is named otherwise
    return 2 + (call.identity == ToolCall("", None, request.arguments, None, None).identity)


def _step(
    request: ToolRequest, requests: list[ToolRequest], call: Call, following: Call | None
) -> Step | None:
    """None without a sign that anything answered: a final structured reply looks like a call."""
    reply = _reply(request, requests, following) if following else None
    turn = call.parent.meaning if call.parent else None
    fault = turn.fault if type(turn) is Phase and (reply is None or fault_in(reply.text)) else None
    if reply:
        fault = fault or (Fault(None, reply.text) if reply.failed else fault_in(reply.text))
    elif not fault:
        return None
    given: Json = {
        conventions.DURATION_UNKNOWN: True,
        conventions.START_UNKNOWN: not start_known(call.span),
    }
    if fault and fault.kind(request.tool) in ("invalid_arguments", "unknown_tool"):
        given[conventions.ATTEMPTS] = 0
    span = replace(call.span, start_ns=call.span.end_ns, attributes=given)
    result = reply.text if reply else None
    meaning = ToolCall(request.tool, request.call_id, request.arguments, result, fault)
    return Node(span, meaning, call.run_id, call.parent, call.owner, call.depth)


def _reply(request: ToolRequest, requests: list[ToolRequest], following: Call) -> ToolReply | None:
    replies: list[ToolReply] = []
    for message in following.meaning.asked(following.span):
        if message.role == "assistant":
            replies = []
        replies += message.replies
    if any(reply.call_id for reply in replies):
        return next(
            (reply for reply in reversed(replies) if reply.call_id == request.call_id), None
        )
    return (
        replies[-len(requests) :][requests.index(request)]
        if len(replies) >= len(requests)
        else None
    )
