"""The calls that a model asked for, matched with their spans.

One that never got a span, as when its arguments were refused, is a step all the same.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from typing import Any

from lusser.rules import conventions
from lusser_collector.common.records import Json
from lusser_collector.derive.merge_tools import number_of
from lusser_collector.derive.tree import Node, start_known
from lusser_collector.dialects import ModelCall, Phase, ToolCall
from lusser_collector.dialects.failures import Fault, fault_in
from lusser_collector.dialects.genai import offered_tools
from lusser_collector.dialects.messages import Message, ToolReply, ToolRequest

Step = Node[ToolCall]
Call = Node[ModelCall]

UNNAMED = "(not recorded)"
_REFUSALS = ("invalid_arguments", "unknown_tool")


@dataclass(slots=True)
class _Turn:
    call: Call
    following: Call | None  # the same agent's next call, which is where the results show
    requests: list[ToolRequest]
    steps: list[Step | None]  # for each request


def with_unspanned_calls(steps: list[Step], calls: list[Call]) -> list[Step]:
    turns = _turns(calls, steps)
    if not turns:
        return steps
    # A step that waited for approval has the time at which it ran, long after it was asked for.
    approved = {s.meaning.call_id for s in steps if conventions.APPROVAL_ID in s.span.attributes}
    found: list[Step] = []
    for turn, place in _match(turns, steps):
        call_id = turn.requests[place].call_id
        if not (call_id and call_id in approved) and (step := _step(turn, place)):
            turn.steps[place] = step
            found.append(step)
    if found:
        steps = sorted([*steps, *found], key=lambda step: step.span.start_ns)
    return _as_asked(steps, [turn for turn in turns if len(turn.steps) > 1])


def _turns(calls: list[Call], steps: list[Step]) -> list[_Turn]:
    later: dict[Node[Any] | None, Call] = {}
    turns = []
    for call in reversed(calls):
        following, later[call.owner] = later.get(call.owner), call
        if call.span.scope.get("name") == conventions.SCOPE:
            continue  # The tracer gives each step a span. Other calls are plans or samples.
        answer = call.meaning.answered(call.span) or _repeated_answer(call, following)
        requests = (
            [r for said in answer for r in said.requests] if answer else _refused(call, steps)
        )
        if requests:
            turns.append(_Turn(call, following, requests, [None] * len(requests)))
    return turns[::-1]


def _repeated_answer(call: Call, following: Call | None) -> list[Message]:
    """Where only inputs are recorded, the next request's history has it."""
    if not following or call.meaning.finish_reason != "tool_calls":
        return []
    if "dropped_attributes_count" in (following.span.extras or ()):  # the history's end is lost
        return []
    return [said for said in following.meaning.asked(following.span) if said.requests][-1:]


def _refused(call: Call, steps: list[Step]) -> list[ToolRequest]:
    """With content switched off, the turn's error is all that is left of a call."""
    fault = _turn_fault(call)
    if not fault or fault.kind(UNNAMED) not in _REFUSALS:
        return []
    explained = any(step.meaning.fault and step.parent is call.parent for step in steps)
    return [] if explained else [ToolRequest(None, fault.tool() or UNNAMED, None)]


def _turn_fault(call: Call) -> Fault | None:
    turn = call.parent.meaning if call.parent else None
    return turn.fault if type(turn) is Phase and not call.meaning.fault else None


def _match(turns: list[_Turn], steps: list[Step]) -> list[tuple[_Turn, int]]:
    """Gives requests their steps, and returns those that have none.

    The surest pairs of the whole run go first, so that no agent takes its sub-agent's step.
    """
    by_time = sorted(steps, key=lambda step: step.span.start_ns)
    starts = [step.span.start_ns for step in by_time]
    taken: set[Step] = set()

    def take(turn: _Turn, place: int, likeness: int) -> bool:
        request = turn.requests[place]
        end = bisect_right(starts, turn.following.span.start_ns) if turn.following else len(starts)
        for at in range(bisect_left(starts, turn.call.span.start_ns), end):
            step = by_time[at]
            if step not in taken and _is_like(request, step.meaning, likeness):
                taken.add(step)
                turn.steps[place] = step
                if step.meaning.arguments is None and likeness > 1 and number_of(step) is None:
                    step.meaning.arguments = request.arguments
                return True
        return False

    left = [(turn, place) for turn in turns for place in range(len(turn.requests))]
    for likeness in (4, 3, 2, 1):
        left = [(turn, place) for turn, place in left if not take(turn, place, likeness)]
    return left


def _is_like(request: ToolRequest, call: ToolCall, likeness: int) -> bool:
    if likeness == 4:
        return bool(request.call_id) and request.call_id == call.call_id
    if likeness == 1:  # a hand-off, say, whose span is named otherwise
        return not (request.call_id and call.call_id) and request.tool != UNNAMED
    if likeness == 2 or request.tool != call.tool:
        return request.tool == call.tool
    return call.identity == ToolCall("", None, request.arguments, None, None).identity


def _as_asked(steps: list[Step], turns: list[_Turn]) -> list[Step]:
    """Calls that ran side by side began in a chance order, so they take the model's."""
    places = {step: place for place, step in enumerate(steps)} if turns else {}
    for turn in turns:
        asked = [step for step in turn.steps if step]
        if asked and all(number_of(step) is None for step in asked):
            start, *rest = sorted(places[step] for step in asked)
            if rest and rest[-1] - start == len(rest):  # or a sub-agent's steps lie between
                steps[start : start + len(asked)] = asked
    return steps


def _step(turn: _Turn, place: int) -> Step | None:
    """None without a sign that anything answered: a final structured reply looks like a call."""
    call, request, reply = turn.call, turn.requests[place], _reply(turn, place)
    fault = _turn_fault(call) if reply is None or fault_in(reply.text) else None
    if reply:
        fault = fault or _reply_fault(reply, request, call)
    elif not fault and call.owner and call.owner.meaning.fault:  # the agent gave up at this call
        fault = _not_offered(request, call, None)
    if not reply and not fault:
        return None
    given: Json = {
        conventions.DURATION_UNKNOWN: True,
        conventions.START_UNKNOWN: not start_known(call.span),
    }
    if fault and fault.kind(request.tool) in _REFUSALS:
        given[conventions.ATTEMPTS] = 0
    span = replace(call.span, start_ns=call.span.end_ns, attributes=given)
    result = (reply.text or None) if reply else None
    meaning = ToolCall(request.tool, request.call_id, request.arguments, result, fault)
    sources = turn.following.sources if turn.following else ()
    return Node(span, meaning, call.run_id, call.parent, call.owner, call.depth, sources)


def _reply_fault(reply: ToolReply, request: ToolRequest, call: Call) -> Fault | None:
    fault = Fault(None, reply.text) if reply.failed else fault_in(reply.text)
    if reply.text and not fault:
        return None
    return _not_offered(request, call, reply.text or None) or fault


def _not_offered(request: ToolRequest, call: Call, message: str | None) -> Fault | None:
    offered = offered_tools(call.span)
    return Fault("unknown_tool", message) if offered and request.tool not in offered else None


def _reply(turn: _Turn, place: int) -> ToolReply | None:
    if not turn.following:
        return None
    call_id = turn.requests[place].call_id
    replies: list[ToolReply] = []
    repeated = False
    for message in turn.following.meaning.asked(turn.following.span):
        if message.role == "assistant":
            replies = []
            repeated = repeated or any(asked.call_id == call_id for asked in message.requests)
        replies += message.replies
    if any(reply.call_id for reply in replies):
        found = next((reply for reply in reversed(replies) if reply.call_id == call_id), None)
        # The Responses API has two ids for a call, and some record one here and the other there.
        if found or not repeated or len(replies) != len(turn.requests):
            return found
    return replies[place - len(turn.requests)] if len(replies) >= len(turn.requests) else None
