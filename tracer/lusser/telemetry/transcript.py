"""The content of a run's model calls as span attributes: redacted, then cut to a limit.

Every model call repeats the conversation so far, so each message is redacted once and remembered.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lusser.redaction import MARK, Redactor
from lusser.redaction.truncation import size_of, truncate
from lusser.redaction.values import CUT, dumps, to_plain
from lusser.rules import conventions as names
from lusser.telemetry.messages import Json, read_messages, read_parts, read_tools

_MOST_REMEMBERED = 2**23  # characters, beyond those of the latest call
_LEFT_OUT = dumps({"role": "system", "parts": [{"type": "text", "content": CUT}]})


@dataclass(frozen=True, slots=True)
class ModelContent:
    """What a model was sent and what it answered, as `Run.record_model` takes them."""

    messages: Any = None
    instructions: Any = None
    tools: Any = None
    answer: Any = None


@dataclass(frozen=True, slots=True)
class SecretArguments:
    """What one tool declares about its arguments."""

    sensitive: Collection[str]
    declared: Collection[str] | None = None  # all of its arguments, if they are known


class ContentEncoder:
    def __init__(
        self, redactor: Redactor, limit: int, secrets_of: Callable[[str], SecretArguments]
    ) -> None:
        self._limit, self._secrets_of = limit, secrets_of
        # One pair, so that a thread never sees text that another redactor made.
        self._remembered: tuple[Redactor, dict[str, str]] = redactor, {}

    @property
    def redactor(self) -> Redactor:
        """It hides every secret argument that the messages have held so far."""
        return self._remembered[0]

    def attributes(
        self, content: ModelContent, finish_reason: str | None, enclosing: Redactor
    ) -> dict[str, str]:
        """`enclosing` hides the secret arguments of the tool that asks the model, if one does."""
        asked = read_messages(content.messages, "user")
        instructions = read_parts(content.instructions)
        while asked and asked[0]["role"] in ("system", "developer"):
            instructions += asked.pop(0)["parts"]
        answered = read_messages(content.answer, "assistant")
        if finish_reason:
            answered = [message | {"finish_reason": finish_reason} for message in answered]
        tools = read_tools(content.tools)
        keyed: dict[str, list[tuple[str, Any]]] = {
            names.INPUT_MESSAGES: [(_key(message), message) for message in asked],
            names.OUTPUT_MESSAGES: [(_key(message), message) for message in answered],
            names.SYSTEM_INSTRUCTIONS: [(_key(instructions), instructions)] if instructions else [],
            names.TOOL_DEFINITIONS: [(_key(tools), tools)] if tools else [],
        }
        redacted = self._redact({k: v for pairs in keyed.values() for k, v in pairs}, enclosing)
        attributes = {}
        for name, pairs in keyed.items():
            if texts := [redacted[key] for key, _ in pairs]:
                is_list = name in (names.SYSTEM_INSTRUCTIONS, names.TOOL_DEFINITIONS)
                attributes[name] = texts[0] if is_list else _join(texts, self._limit)
        return attributes

    def _redact(self, items: dict[str, Any], enclosing: Redactor) -> dict[str, str]:
        before, redacted = self._remembered
        new = [item for key, item in items.items() if key not in redacted]
        calls = [part for item in new for part in _calls_in(item)]
        hiding = [
            enclosing.hiding(call["arguments"], self._secrets_of(str(call["name"])).sensitive)
            for call in calls
        ]
        redactor = before.joined(enclosing, *hiding)
        if redactor is not before:  # An earlier message may hold a value just found to be secret.
            redacted = {}
        elif sum(map(len, redacted)) - sum(map(len, items)) > _MOST_REMEMBERED:
            redacted = {key: redacted[key] for key in items if key in redacted}
        else:
            redacted = dict(redacted)
        for key, item in items.items():
            if key not in redacted:
                redacted[key] = truncate(dumps(self._clean(item, redactor)), self._room())
        self._remembered = redactor, redacted
        return redacted

    def _room(self) -> int:
        """One message must fit in a list, beside the mark for those that were left out."""
        return self._limit - size_of(_LEFT_OUT) - 4

    def _clean(self, item: Json | list[Json], redactor: Redactor) -> Any:
        if isinstance(item, list):
            return redactor.value(item)
        return redactor.value(item | {"parts": [*map(self._without_secrets, item["parts"])]})

    def _without_secrets(self, part: Json) -> Json:
        if part["type"] != "tool_call":
            return part
        secrets, arguments = self._secrets_of(str(part["name"])), part["arguments"]
        if not secrets.sensitive:
            return part
        if not isinstance(arguments, Mapping):  # Without names, any of them may be the secret.
            return part | {"arguments": MARK}
        # An argument that the tool does not declare may be a sensitive one, misspelt.
        unknown = () if secrets.declared is None else arguments.keys() - set(secrets.declared)
        return part | {"arguments": to_plain(arguments, {*secrets.sensitive, *unknown})}


def _calls_in(item: Json | list[Json]) -> list[Json]:
    parts = [] if isinstance(item, list) else item["parts"]
    return [part for part in parts if part["type"] == "tool_call"]


def _key(item: Any) -> str:
    try:
        return dumps(item)
    except (TypeError, ValueError, RecursionError):
        return dumps(to_plain(item))


def _join(messages: list[str], limit: int) -> str:
    """A JSON list. If it is too long, the oldest messages go, as earlier spans hold them."""
    sizes = [size_of(message) + 2 for message in messages]
    if sum(sizes) > limit:
        room, start = limit - size_of(_LEFT_OUT) - 2 - sizes[-1], len(messages) - 1
        # The first message usually states the task, so it is kept if it leaves room for others.
        opening = messages[:1] if sizes[0] <= room // 2 else []
        room -= sizes[0] if opening else 0
        while sizes[start - 1] <= room:
            start -= 1
            room -= sizes[start]
        messages = [*opening, _LEFT_OUT, *messages[start:]]
    return f"[{', '.join(messages)}]"
