"""A tool call is one step, however many spans describe it."""

from collections import defaultdict, deque
from dataclasses import replace
from operator import attrgetter

from lusser.rules import conventions
from lusser_collector.derive.tree import ToolNode, encloses, in_order, overlap, scope_of
from lusser_collector.dialects import ToolCall
from lusser_collector.dialects.values import boolean, count

_MAX_PARALLEL = 64  # how many calls of one tool may be open at once and still be told apart


def number_of(call: ToolNode) -> int | None:
    """The step's number, where Lusser's tracer or an importer gave it one."""
    return count(call.span.attributes.get(conventions.STEP))


def merge_tool_calls(calls: list[ToolNode]) -> list[ToolNode]:
    groups = _join_repeats(_join_siblings(_join_nested(calls)))
    steps = [group[0] if len(group) == 1 else _merged(group) for group in groups]
    for step in steps:
        if not step.merged:
            step.meaning.fault = step.meaning.fault or step.meaning.fault_if_alone
    numbers = {number_of(step) for step in steps}
    if None not in numbers and len(numbers) == len(steps):
        steps.sort(key=lambda step: number_of(step) or 0)
    return steps


def _join_nested(calls: list[ToolNode]) -> list[list[ToolNode]]:
    """Groups nested spans, such as a guard's inside a framework's, or an MCP server's."""
    if not any(call.owner and type(call.owner.meaning) is ToolCall for call in calls):
        return [[call] for call in calls]
    groups: list[list[ToolNode]] = []
    group_of: dict[ToolNode, list[ToolNode]] = {}
    for call in sorted(calls, key=attrgetter("depth")):
        group = group_of.get(call.owner) if call.owner else None
        if not (group and call.owner and _wraps(call.owner, call) and _may_join(group, [call])):
            groups.append(group := [])
        group.append(call)
        group_of[call] = group
    return sorted(groups, key=lambda group: in_order(group[0].span))


def _wraps(outer: ToolNode, inner: ToolNode) -> bool:
    if outer.meaning.call_id and outer.meaning.call_id == inner.meaning.call_id:
        return True
    if outer.meaning.is_wrapper and outer.meaning.tool == inner.meaning.tool:
        return True
    # Clients prefix a server's tools. One instrumentor calling the same tool again is recursion.
    return outer.meaning.tool.endswith(inner.meaning.tool) and (
        scope_of(outer.span) != scope_of(inner.span) or outer.span.kind != inner.span.kind
    )


def _may_join(group: list[ToolNode], others: list[ToolNode]) -> bool:
    return len({number_of(call) for call in (*group[:_MAX_PARALLEL], *others)} - {None}) < 2


def _join_siblings(groups: list[list[ToolNode]]) -> list[list[ToolNode]]:
    """Groups the spans of two instrumentors that traced one call, neither inside the other."""
    if len({scope_of(group[0].span) for group in groups}) < 2:
        return groups
    kept = []
    recent: dict[str, deque[list[ToolNode]]] = defaultdict(lambda: deque(maxlen=_MAX_PARALLEL))
    for group in groups:
        near = recent[group[0].meaning.tool]
        if duplicate := next((other for other in near if _are_duplicates(other, group)), None):
            duplicate += group
        else:
            near.append(group)
            kept.append(group)
    return kept


def _are_duplicates(group: list[ToolNode], others: list[ToolNode]) -> bool:
    one, other = group[0].meaning, others[0].meaning
    together = overlap(group[0].span, others[0].span) or _marks_pause(others[0], group[0])
    if not together or not _may_join(group, others):
        return False
    alike = [call for call in group if scope_of(call.span) == scope_of(others[0].span)]
    if alike and not _is_retry(others[0], alike[-1], group[0]):
        return False
    if one.call_id and other.call_id:
        return one.call_id == other.call_id
    # LangChain sends a lone argument without its name, so only objects can be compared.
    objects = {json for json in (one.identity, other.identity) if json and json.startswith("{")}
    return len(objects) < 2


def _marks_pause(call: ToolNode, step: ToolNode) -> bool:
    """A framework may open an empty span for a call once Lusser has said that it must wait."""
    return step.meaning.waiting and call.parent is step.parent and call.meaning.result is None


def _is_retry(call: ToolNode, before: ToolNode, step: ToolNode) -> bool:
    """A framework traces each attempt of a step that Lusser retries."""
    return (
        before.meaning.fault is not None
        and before.span.end_ns <= call.span.start_ns
        and number_of(step) is not None
        and encloses(step.span, call.span)
    )


def _join_repeats(groups: list[list[ToolNode]]) -> list[list[ToolNode]]:
    """Groups the spans of a call that waited and then ran, or that a resumed run repeated."""
    kept = []
    earlier: dict[tuple[object, str], list[ToolNode]] = {}
    for group in groups:
        call = group[0] if len(group) == 1 else _primary(group)
        key = (number_of(call) or call.meaning.call_id, call.meaning.tool)
        if key[0] and key in earlier and _resumes(call, _primary(earlier[key])):
            earlier[key] += group
        else:
            earlier[key] = group
            kept.append(group)
    return kept


def _resumes(call: ToolNode, earlier: ToolNode) -> bool:
    return (
        earlier.meaning.waiting
        or _is_unsettled(earlier)
        or _is_replay(call)
        or conventions.APPROVAL_ID in call.span.attributes
    )


def _is_replay(call: ToolNode) -> bool:
    return bool(boolean(call.span.attributes.get(conventions.REPLAYED)))


def _is_unsettled(call: ToolNode) -> bool:
    return call.span.attributes.get(conventions.ERROR_TYPE) == "outcome_unknown"


def _primary(group: list[ToolNode]) -> ToolNode:
    """The span that represents the step: Lusser's own if there is one, from when the tool ran."""
    numbered = [call for call in group if number_of(call) is not None]
    primary, *rest = numbered or group
    for call in rest:
        if primary.meaning.waiting or (
            numbered
            and not call.meaning.waiting
            and (_is_unsettled(primary) or not _is_replay(call))
        ):
            primary = call
    return primary


def _merged(group: list[ToolNode]) -> ToolNode:
    primary = _primary(group)
    meaning = replace(primary.meaning)
    if number_of(primary) is None:
        # The last of the innermost spans decides the error, since earlier ones were retried.
        inner = max(group, key=lambda call: (call.depth, call.span.end_ns)).meaning
        if inner.fault and (inner.fault.message or not meaning.fault):
            meaning.fault = inner.fault
        for call in group:
            if meaning.arguments is None:
                meaning.arguments = call.meaning.arguments
            meaning.result = meaning.result or call.meaning.result
    meaning.call_id = next((call.meaning.call_id for call in group if call.meaning.call_id), None)
    others = [call.span for call in group if call is not primary]
    return replace(primary, meaning=meaning, merged=(primary.span, *others))
