"""Matches the tool calls that a model asked for with their spans.

A call that has no span, for example because its arguments were refused, becomes an inferred step.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from lusser.rules import conventions
from lusser_collector.common.records import Json
from lusser_collector.derive.merge_tools import number_of
from lusser_collector.derive.tree import ModelNode, Node, ToolNode, scope_of, start_known
from lusser_collector.dialects import Phase, ToolCall
from lusser_collector.dialects.failures import Fault, fault_in
from lusser_collector.dialects.genai import offered_tools
from lusser_collector.dialects.messages import Message, ToolReply, ToolRequest
from lusser_collector.dialects.values import canonical_json

UNNAMED = "(not recorded)"
_REFUSALS = ("invalid_arguments", "unknown_tool")


@dataclass(slots=True)
class _Turn:
    call: ModelNode
    following: ModelNode | None  # the same agent's next model call, whose input holds the results
    requests: list[ToolRequest]
    steps: list[ToolNode | None]  # the step of each request


def with_inferred_steps(steps: list[ToolNode], calls: list[ModelNode]) -> list[ToolNode]:
    turns = _turns(calls, steps)
    if not turns:
        return steps
    # A step that waited for approval has the time at which it ran, long after it was asked for.
    approved = {s.meaning.call_id for s in steps if conventions.APPROVAL_ID in s.span.attributes}
    found: list[ToolNode] = []
    for turn, place in _match(turns, steps):
        call_id = turn.requests[place].call_id
        if not (call_id and call_id in approved) and (step := _step(turn, place)):
            turn.steps[place] = step
            found.append(step)
    if found:
        steps = sorted([*steps, *found], key=lambda step: step.span.start_ns)
    return _in_requested_order(steps, [turn for turn in turns if len(turn.steps) > 1])


def _turns(calls: list[ModelNode], steps: list[ToolNode]) -> list[_Turn]:
    later: dict[Node[Any] | None, ModelNode] = {}
    turns = []
    for call in reversed(calls):
        following, later[call.owner] = later.get(call.owner), call
        if scope_of(call.span) == conventions.SCOPE:
            continue  # The tracer gives each step a span, so a call without one never ran.
        answer = call.meaning.output_messages(call.span) or _repeated_answer(call, following)
        requests = (
            [r for message in answer for r in message.requests]
            if answer
            else _refused_requests(call, steps)
        )
        if requests:
            turns.append(_Turn(call, following, requests, [None] * len(requests)))
    return turns[::-1]


def _repeated_answer(call: ModelNode, following: ModelNode | None) -> list[Message]:
    """When outputs are not recorded, the next model call's input repeats the answer."""
    if not following or call.meaning.finish_reason != "tool_calls":
        return []
    if "dropped_attributes_count" in (following.span.extras or ()):  # The input was cut short.
        return []
    return [
        message for message in following.meaning.input_messages(following.span) if message.requests
    ][-1:]


def _refused_requests(call: ModelNode, steps: list[ToolNode]) -> list[ToolRequest]:
    """When content is not recorded, only the turn's error shows that a call was refused."""
    fault = _turn_fault(call)
    if not fault or fault.kind(UNNAMED) not in _REFUSALS:
        return []
    explained = any(step.meaning.fault and step.parent is call.parent for step in steps)
    return [] if explained else [ToolRequest(None, fault.tool() or UNNAMED, None)]


def _turn_fault(call: ModelNode) -> Fault | None:
    turn = call.parent.meaning if call.parent else None
    return turn.fault if type(turn) is Phase and not call.meaning.fault else None


def _match(turns: list[_Turn], steps: list[ToolNode]) -> list[tuple[_Turn, int]]:
    """Gives each request its step, and returns the requests that have none.

    Each rule is tried on the whole run before a weaker one, so that an agent's request does not
    take its sub-agent's step.
    """
    by_time = sorted(steps, key=lambda step: step.span.start_ns)
    starts = [step.span.start_ns for step in by_time]
    taken: set[ToolNode] = set()

    def take(turn: _Turn, place: int, matches: Callable[[ToolRequest, ToolCall], bool]) -> bool:
        request = turn.requests[place]
        end = bisect_right(starts, turn.following.span.start_ns) if turn.following else len(starts)
        for at in range(bisect_left(starts, turn.call.span.start_ns), end):
            step = by_time[at]
            if step not in taken and matches(request, step.meaning):
                taken.add(step)
                turn.steps[place] = step
                is_certain = matches is not _may_be_renamed
                if step.meaning.arguments is None and is_certain and number_of(step) is None:
                    step.meaning.arguments = request.arguments
                return True
        return False

    left = [(turn, place) for turn in turns for place in range(len(turn.requests))]
    for rule in (_same_id, _same_arguments, _same_tool, _may_be_renamed):
        left = [(turn, place) for turn, place in left if not take(turn, place, rule)]
    return left


def _same_id(request: ToolRequest, call: ToolCall) -> bool:
    return bool(request.call_id) and request.call_id == call.call_id


def _same_arguments(request: ToolRequest, call: ToolCall) -> bool:
    return _same_tool(request, call) and call.identity == canonical_json(request.arguments)


def _same_tool(request: ToolRequest, call: ToolCall) -> bool:
    return request.tool == call.tool


def _may_be_renamed(request: ToolRequest, call: ToolCall) -> bool:
    """A span may have another name than its request, as a hand-off's span does."""
    return not (request.call_id and call.call_id) and request.tool != UNNAMED


def _in_requested_order(steps: list[ToolNode], turns: list[_Turn]) -> list[ToolNode]:
    """Parallel calls start in a random order, so list them in the order the model gave."""
    places = {step: place for place, step in enumerate(steps)} if turns else {}
    for turn in turns:
        requested = [step for step in turn.steps if step]
        if requested and all(number_of(step) is None for step in requested):
            start, *rest = sorted(places[step] for step in requested)
            if rest and rest[-1] - start == len(rest):  # No sub-agent's step lies between them.
                steps[start : start + len(requested)] = requested
    return steps


def _step(turn: _Turn, place: int) -> ToolNode | None:
    """None if the call has no result and no error: a final structured answer looks like that."""
    call, request, reply = turn.call, turn.requests[place], _reply(turn, place)
    fault = _turn_fault(call) if reply is None or fault_in(reply.text) else None
    if reply:
        fault = fault or _reply_fault(reply, request, call)
    elif not fault and call.owner and call.owner.meaning.fault:  # The agent failed at this call.
        fault = _not_offered(request, call, None)
    if not reply and not fault:
        return None
    attrs: Json = {
        conventions.DURATION_UNKNOWN: True,
        conventions.START_UNKNOWN: not start_known(call.span),
    }
    if fault and fault.kind(request.tool) in _REFUSALS:
        attrs[conventions.ATTEMPTS] = 0
    span = replace(call.span, start_ns=call.span.end_ns, attributes=attrs)
    result = (reply.text or None) if reply else None
    meaning = ToolCall(request.tool, request.call_id, request.arguments, result, fault)
    sources = turn.following.sources if turn.following else ()
    return Node(span, meaning, call.run_id, call.parent, call.owner, call.depth, sources)


def _reply_fault(reply: ToolReply, request: ToolRequest, call: ModelNode) -> Fault | None:
    fault = None if reply.failed is False else fault_in(reply.text)
    if reply.failed:
        fault = Fault(None, reply.error or reply.text)
    if reply.text and not fault:
        return None
    return _not_offered(request, call, reply.text or None) or fault


def _not_offered(request: ToolRequest, call: ModelNode, message: str | None) -> Fault | None:
    offered = offered_tools(call.span)
    return Fault("unknown_tool", message) if offered and request.tool not in offered else None


def _reply(turn: _Turn, place: int) -> ToolReply | None:
    if not turn.following:
        return None
    call_id = turn.requests[place].call_id
    replies: list[ToolReply] = []
    repeated = False
    for message in turn.following.meaning.input_messages(turn.following.span):
        if message.role == "assistant":
            replies = []
            repeated = repeated or any(each.call_id == call_id for each in message.requests)
        replies += message.replies
    if any(reply.call_id for reply in replies):
        found = next((reply for reply in reversed(replies) if reply.call_id == call_id), None)
        # The Responses API has two ids for a call, and a sender may mix them up.
        if found or not repeated or len(replies) != len(turn.requests):
            return found
    return replies[place - len(turn.requests)] if len(replies) >= len(turn.requests) else None
