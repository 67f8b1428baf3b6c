"""The rows of `messages`: a run's conversation, with each message once."""

from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

from msgspec import Struct

from lusser_collector.derive import conversation
from lusser_collector.derive.outcome import own_nodes
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.transcript import Entry, Transcript, entries_of
from lusser_collector.derive.tree import ModelNode, Node, ToolNode, scope_of
from lusser_collector.dialects import IMPORT_SCOPE, ToolCall
from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.messages import Message, ToolRequest


class MessageRow(TypedDict):
    run_id: str
    position: int
    role: str
    content: str


class Exchange(Struct):
    """What one model call added to the conversation."""

    call: ModelNode
    inputs: list[Entry]
    outputs: list[Entry]


def message_rows(run_id: str, entries: list[Entry]) -> list[MessageRow]:
    return [
        {"run_id": run_id, "position": position, "role": entry.role, "content": entry.content}
        for position, entry in enumerate(entries, 1)
    ]


def exchanges(calls: Iterable[ModelNode]) -> Iterator[Exchange]:
    transcript = Transcript()
    for call in calls:
        model, span = call.meaning, call.span
        inputs = transcript.add_instructions(model.instructions(span))
        if is_imported(call):  # an imported call holds only what is new
            inputs += entries_of(model.input_messages(span))
            yield Exchange(call, inputs, entries_of(model.output_messages(span)))
        else:
            inputs += transcript.add_input(call.owner, model.input_messages(span))
            yield Exchange(
                call, inputs, transcript.add_output(call.owner, model.output_messages(span))
            )


def whole_conversation(run: AssembledRun, turns: list[Exchange]) -> list[Entry]:
    if turns and is_imported(turns[0].call):
        entries = _with_steps(turns, run.steps, always=True)
        for agent in run.agents[:1]:  # An import keeps its last messages in the run's own span.
            entries += entries_of(agent.meaning.input_messages(agent.span))
        return entries
    inputs = [entry for turn in turns for entry in turn.inputs]
    steps = []
    if any(entry.role != "system" for entry in inputs) or any(turn.outputs for turn in turns):
        result_ids = {entry.ids[0] for entry in inputs if entry.role == "tool" and entry.ids}
        result_ids.discard(None)
        steps = [s for s in run.steps if not is_nested(s) and s.meaning.call_id not in result_ids]
    entries = _with_steps(turns, steps, always=False)
    return _with_input_and_output(
        run, entries, has_request=any(entry.role == "user" for entry in inputs)
    )


def _with_steps(turns: list[Exchange], steps: list[ToolNode], *, always: bool) -> list[Entry]:
    """Takes from the steps each tool result that is in no model call's input.

    Results are missing at the end of a run, in an import, and where a sender cut the input short.
    """
    entries: list[Entry] = []
    for at, following in enumerate(steps_after([turn.call for turn in turns], steps)):
        entries += turns[at].inputs + turns[at].outputs
        if following and (always or not any(turn.inputs for turn in turns[at + 1 : at + 2])):
            if not turns[at].outputs:
                calls = [ToolRequest(None, s.meaning.tool, s.meaning.arguments) for s in following]
                entries += entries_of([Message("assistant", requests=calls)])
            entries += _results(following)
    return entries


def _with_input_and_output(
    run: AssembledRun, entries: list[Entry], *, has_request: bool
) -> list[Entry]:
    """Adds the run's input and output, unless a model call holds them."""
    own = own_nodes(run)
    if not has_request and (request := conversation.request(run, own)):
        place = next((at for at, entry in enumerate(entries) if entry.role != "system"), None)
        entries.insert(
            len(entries) if place is None else place, *entries_of([Message("user", request)])
        )
    if entries and entries[-1].role == "assistant" and not entries[-1].ids:
        return entries
    answer = conversation.answer(run, own)
    if answer and not any(e.role == "assistant" and e.content == answer for e in entries):
        entries += entries_of([Message("assistant", answer)])
    return entries


def is_imported(node: Node[Any]) -> bool:
    return scope_of(node.span) == IMPORT_SCOPE


def is_nested(step: ToolNode) -> bool:
    """Whether a tool made this call itself. No model then chose it, or reads its result."""
    return step.owner is not None and type(step.owner.meaning) is ToolCall


def steps_after(calls: list[ModelNode], steps: list[ToolNode]) -> list[list[ToolNode]]:
    """For each model call, the steps between it and the next."""
    groups: list[list[ToolNode]] = [[] for _ in calls]
    at = 0
    for step in steps:
        while at + 1 < len(calls) and _precedes(calls[at + 1], step):
            at += 1
        groups[at].append(step)
    return groups


def _precedes(call: ModelNode, step: ToolNode) -> bool:
    return (call.span.start_ns, call.span.end_ns) <= (step.span.start_ns, step.span.end_ns) or (
        call.span.start_ns < step.span.end_ns and not is_imported(step)
    )


def _results(steps: Iterable[ToolNode]) -> Iterator[Entry]:
    for step in steps:
        call = step.meaning
        result = call.fault.message if call.result is None and call.fault else call.result
        if result is not None and not call.waiting:
            yield Entry("tool", without_binary(result))
