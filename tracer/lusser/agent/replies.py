"""What a model answered, whichever API it came through."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from lusser.util.values import to_text

Message = dict[str, Any]  # in the shape of OpenAI's chat completions


@dataclass(frozen=True)
class ToolCall:
    """A call that a model asks for. `arguments` is a mapping, or the model's own JSON text."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    _extra: Message = field(default_factory=dict, repr=False, kw_only=True)


@dataclass(frozen=True)
class Reply:
    """A model's answer. Without `calls`, it says that the work is done.

    `cut_off` means that it ended early. `logprobs` has each token's text and log-probability.
    Input tokens include cached ones, and cache writes include those kept for an hour.
    """

    text: str | None = None
    calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    cut_off: bool = False
    logprobs: Sequence[tuple[str, float]] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    _id: str | None = field(default=None, repr=False)
    _finish_reason: str | None = field(default=None, repr=False)
    _extra: Message = field(default_factory=dict, repr=False)  # fields to send back to the API


def is_message(given: Any) -> bool:
    """Whether it has the parts that the loop and the APIs' writers read."""
    match given:
        case {"role": "tool", "tool_call_id": str(), "content": _}:
            return True
        case {"role": str(role)} if role != "tool":
            return all(map(_is_call, given.get("tool_calls") or ()))
    return False


def _is_call(given: Any) -> bool:
    match given:
        case {"id": str(), "function": {"name": str(), "arguments": _}}:
            return True
    return False


def as_message(reply: Reply) -> Message:
    message = {**reply._extra, "role": "assistant", "content": reply.text}
    calls = [
        call._extra
        | {"id": call.id, "type": "function"}
        | {"function": {"name": call.name, "arguments": to_text(call.arguments)}}
        for call in reply.calls
    ]
    return message | {"tool_calls": calls} if calls else message


def with_calls(kept: list[Message], kind: str, calls: list[Message]) -> list[Message]:
    """A reply's own parts in their order, with each part of this kind filled in from `calls`."""
    ahead = iter(calls)
    parts = []
    for part in kept:
        if part["type"] != kind:
            parts.append(part)
        elif call := next(ahead, None):
            parts.append(part | call)
    return [*parts, *ahead]


def as_object(arguments: Mapping[str, Any] | str) -> dict[str, Any] | None:
    """A copy of the arguments, or None if they are not a JSON object."""
    try:
        value = json.loads(to_text(arguments).strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
