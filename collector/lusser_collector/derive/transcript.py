"""Finds what is new in each request to a model, which repeats the conversation so far.

The messages form a tree, since a retry, a second sample or a sub-agent branches off. A request is
placed in that tree, and the messages that it adds there are the new ones.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct, field

from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.messages import Message, ToolRequest, read_instructions
from lusser_collector.dialects.values import parsed, text

_LOOK_BACK = 8  # how many equal answers, and messages before each, are compared to place a request


class Entry(Struct, frozen=True):
    role: str
    content: str
    ids: tuple[str | None, ...] = ()  # of the tool calls that it makes or answers
    is_text: bool = True  # false for a result, and for a turn that only calls tools


def entries_of(messages: Iterable[Message]) -> list[Entry]:
    """One for each tool result, and one for each other message that has text or calls."""
    entries = []
    for message in messages:
        for reply in message.replies:
            entries.append(Entry("tool", without_binary(reply.text), (reply.call_id,), False))
        if content := message.text or (message.requests and show_calls(message.requests)):
            ids = tuple([request.call_id for request in message.requests])
            entries.append(Entry(message.role, without_binary(content), ids, bool(message.text)))
    return entries


def show_calls(requests: Iterable[ToolRequest]) -> str:
    return "\n".join([f"{call.tool}({_arguments(call.arguments)})" for call in requests])


def _arguments(value: object) -> str:
    value = parsed(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else text(value) or ""


class _Position(Struct, eq=False):
    entry: Entry | None = None
    before: "_Position | None" = None
    after: "dict[Entry, _Position]" = field(default_factory=dict)
    answer: "_Position | None" = None  # the end of the model's latest answer at this point
    is_answer: bool = False


class _Request(Struct):
    messages: list[Message]
    end: _Position


class Transcript:
    def __init__(self) -> None:
        self._root = _Position()
        self._places: dict[Entry, deque[_Position]] = defaultdict(lambda: deque(maxlen=_LOOK_BACK))
        self._latest: dict[object, _Request] = {}
        self._instructions: set[str] = set()
        self._system: set[str] = set()

    def add_instructions(self, instructions: str | None) -> list[Entry]:
        """The system prompt, unless the run has had it before."""
        if not instructions or instructions in self._instructions:
            return []
        self._instructions.add(instructions)
        return self._new_system(read_instructions(instructions))

    def add_input(self, agent: object, messages: list[Message]) -> list[Entry]:
        """What the request adds to the conversation."""
        start = next((at for at, each in enumerate(messages) if each.role != "system"), None)
        new = self._new_system(messages[:start])
        messages = [] if start is None else messages[start:]
        latest = self._latest.get(agent)
        if not messages:
            self._latest[agent] = _Request([], _Position())
            return new
        # Lists compare their items by identity first, so the usual case reads only what is new.
        if latest and latest.messages and messages[: len(latest.messages)] == latest.messages:
            place, rest = latest.end, entries_of(messages[len(latest.messages) :])
        else:
            place, rest = self._find(entries_of(messages), latest, new)
        self._latest[agent] = _Request(messages, self._follow(place, rest, new))
        return new

    def add_output(self, agent: object, messages: list[Message]) -> list[Entry]:
        """What the answer to the agent's latest request adds to the conversation."""
        new: list[Entry] = []
        request = place = self._latest[agent].end
        for entry in entries_of(messages):
            place = place.after.get(entry) or self._add(place, entry, new)
            place.is_answer, request.answer = True, place
        return new

    def _new_system(self, messages: list[Message]) -> list[Entry]:
        new = [message for message in messages if message.text not in self._system]
        self._system.update([message.text for message in new])
        return entries_of(new)

    def _add(self, place: _Position, entry: Entry, new: list[Entry]) -> _Position:
        new.append(entry)
        place.after[entry] = added = _Position(entry, place)
        self._places[entry].append(added)
        return added

    def _follow(self, place: _Position, entries: list[Entry], new: list[Entry]) -> _Position:
        for entry in entries:
            if known := place.after.get(entry):
                place = known
            elif entry.role == "assistant" and self._is_answer_again(place, entry):
                # Frameworks reword an answer, or split it, when they put it in the history.
                place = place.answer or place
                self._places[entry].append(place)
            else:
                place = self._add(place, entry, new)
        return place

    def _is_answer_again(self, place: _Position, entry: Entry) -> bool:
        """Whether the entry repeats the model's known answer at this position, or part of it."""
        if place.answer or not (place.is_answer and place.entry):
            return bool(place.answer)
        return not entry.is_text or entry.content in place.entry.content or entry in self._places

    def _find(
        self, entries: list[Entry], latest: _Request | None, new: list[Entry]
    ) -> tuple[_Position, list[Entry]]:
        """Finds the position of a cut, summarised or handed-over history by its last answer."""
        for at in range(len(entries) - 1, -1, -1):
            if entries[at].role == "assistant" and entries[at] in self._places:
                for entry in entries[:at]:  # a summary is new; a shortened result is not
                    if entry not in self._places and not entry.ids:
                        self._add(_Position(), entry, new)
                places = reversed(self._places[entries[at]])
                return max(places, key=lambda p: _matching_depth(p, entries, at)), entries[at + 1 :]
        if latest and not latest.end.answer and entries and latest.end.entry == entries[-1]:
            # The request got no answer, and is sent again with less history.
            self._follow(
                _Position(), [entry for entry in entries if entry not in self._places], new
            )
            return latest.end, []
        if not self._root.after or (entries and entries[0] in self._root.after):
            return self._root, entries
        return _Position(), entries


def _matching_depth(place: _Position, entries: list[Entry], at: int) -> int:
    """How far back the request agrees with the messages that led to this place."""
    before = place.before
    for count, entry in enumerate(reversed(entries[max(0, at - _LOOK_BACK) : at])):
        if not before or before.entry != entry:
            return count
        before = before.before
    is_start = at <= _LOOK_BACK and before is not None and before.entry is None
    return min(at, _LOOK_BACK) + is_start
