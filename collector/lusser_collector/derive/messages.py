"""The rows of `messages`: a run's conversation, with each message once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypedDict

from lusser_collector.derive import conversation
from lusser_collector.derive.outcome import own_nodes
from lusser_collector.derive.run import Run
from lusser_collector.derive.transcript import Entry, Transcript, entries_of
from lusser_collector.derive.tree import Node, scope_of
from lusser_collector.dialects import ModelCall, ToolCall
from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.messages import Message, ToolRequest

IMPORT_SCOPE = "lusser.import"


class MessageRow(TypedDict):
    run_id: str
    position: int
    role: str
    content: str


@dataclass(slots=True)
class Exchange:
    """What one model call added to the conversation."""

    call: Node[ModelCall]
    heard: list[Entry] = field(default_factory=list)
    said: list[Entry] = field(default_factory=list)


def message_rows(run: Run) -> list[MessageRow]:
    return [
        {"run_id": run.run_id, "position": position, "role": entry.role, "content": entry.content}
        for position, entry in enumerate(_entries(run), 1)
    ]


def exchanges(calls: Iterable[Node[ModelCall]]) -> Iterator[Exchange]:
    transcript = Transcript()
    for call in calls:
        model, span = call.meaning, call.span
        heard = transcript.instruct(model.instructions(span))
        if is_imported(call):  # an imported call holds only what is new
            heard += entries_of(model.asked(span))
            yield Exchange(call, heard, entries_of(model.answered(span)))
        else:
            heard += transcript.hear(call.owner, model.asked(span))
            yield Exchange(call, heard, transcript.say(call.owner, model.answered(span)))


def _entries(run: Run) -> list[Entry]:
    turns = list(exchanges(run.model_calls))
    if turns and is_imported(turns[0].call):
        entries = _with_steps(turns, run.steps, always=True)
        for agent in run.agents[:1]:  # an import keeps the closing words in the run's own span
            entries += entries_of(agent.meaning.asked(agent.span))
        return entries
    heard = [entry for turn in turns for entry in turn.heard]
    steps = []
    if any(entry.role != "system" for entry in heard) or any(turn.said for turn in turns):
        answered = {entry.ids[0] for entry in heard if entry.role == "tool" and entry.ids}
        answered.discard(None)
        steps = [step for step in _own_steps(run) if step.meaning.call_id not in answered]
    entries = _with_steps(turns, steps, always=False)
    return _framed(run, entries, has_request=any(entry.role == "user" for entry in heard))


def _with_steps(turns: list[Exchange], steps: list[Node[ToolCall]], *, always: bool) -> list[Entry]:
    """Steps stand in for the results that no request shows.

    That is so at the end of a run, in an import, and where a sender dropped the history's end.
    """
    entries: list[Entry] = []
    for at, following in enumerate(steps_after([turn.call for turn in turns], steps)):
        entries += turns[at].heard + turns[at].said
        if following and (always or not any(turn.heard for turn in turns[at + 1 : at + 2])):
            if not turns[at].said:
                calls = [ToolRequest(None, s.meaning.tool, s.meaning.arguments) for s in following]
                entries += entries_of([Message("assistant", requests=calls)])
            entries += _results(following)
    return entries


def _framed(run: Run, entries: list[Entry], *, has_request: bool) -> list[Entry]:
    """With the run's input and output, where no model call holds them."""
    own = own_nodes(run)
    if not has_request and (request := conversation.request(run, own)):
        place = next((at for at, entry in enumerate(entries) if entry.role != "system"), None)
        entries.insert(len(entries) if place is None else place, *_spoken("user", request))
    if entries and entries[-1].role == "assistant" and not entries[-1].ids:
        return entries
    answer = conversation.answer(run, own)
    if answer and not any(e.role == "assistant" and e.content == answer for e in entries):
        entries += _spoken("assistant", answer)
    return entries


def _spoken(role: str, said: str) -> list[Entry]:
    return entries_of([Message(role, said)])


def is_imported(node: Node[Any]) -> bool:
    return scope_of(node.span) == IMPORT_SCOPE


def _own_steps(run: Run) -> list[Node[ToolCall]]:
    """Without the calls that a tool made itself, whose results no model was meant to read."""
    return [s for s in run.steps if not (s.owner and type(s.owner.meaning) is ToolCall)]


def steps_after(
    calls: list[Node[ModelCall]], steps: list[Node[ToolCall]]
) -> list[list[Node[ToolCall]]]:
    """For each model call, the steps between it and the next."""
    groups: list[list[Node[ToolCall]]] = [[] for _ in calls]
    at = 0
    for step in steps:
        while at + 1 < len(calls) and _precedes(calls[at + 1], step):
            at += 1
        groups[at].append(step)
    return groups


def _precedes(call: Node[ModelCall], step: Node[ToolCall]) -> bool:
    return (call.span.start_ns, call.span.end_ns) <= (step.span.start_ns, step.span.end_ns) or (
        call.span.start_ns < step.span.end_ns and not is_imported(step)
    )


def _results(steps: Iterable[Node[ToolCall]]) -> Iterator[Entry]:
    for step in steps:
        call = step.meaning
        result = call.fault.message if call.result is None and call.fault else call.result
        if result is not None and not call.waiting:
            yield Entry("tool", without_binary(result))
