"""A case's earlier turns, as each framework takes a conversation."""

from collections.abc import Callable
from typing import Any, Literal

from lusser.cases.records import AssistantMessage, RecordedCall, Turn, UserMessage
from lusser.util.values import to_json, to_text

Style = Literal["openai", "openai-agents", "pydantic-ai"]
Message = dict[str, Any]


def _openai(turn: Turn, id: str) -> list[Message]:
    if isinstance(turn, UserMessage):
        return [{"role": "user", "content": turn.user}]
    if isinstance(turn, AssistantMessage):
        return [{"role": "assistant", "content": turn.assistant}]
    function = {"name": turn.tool, "arguments": to_json(turn.arguments)}
    call = {"id": id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": _answer(turn)},
    ]


def _openai_agents(turn: Turn, id: str) -> list[Message]:
    if not isinstance(turn, RecordedCall):
        return _openai(turn, id)
    arguments = to_json(turn.arguments)
    return [
        {"type": "function_call", "call_id": id, "name": turn.tool, "arguments": arguments},
        {"type": "function_call_output", "call_id": id, "output": _answer(turn)},
    ]


def _pydantic_ai(turn: Turn, id: str) -> list[Message]:
    def message(kind: str, part_kind: str, **part: Any) -> Message:
        return {"kind": kind, "parts": [{"part_kind": part_kind, **part}]}

    if isinstance(turn, UserMessage):
        return [message("request", "user-prompt", content=turn.user)]
    if isinstance(turn, AssistantMessage):
        return [message("response", "text", content=turn.assistant)]
    named = {"tool_name": turn.tool, "tool_call_id": id}
    return [
        message("response", "tool-call", args=to_json(turn.arguments), **named),
        message("request", "tool-return", content=_answer(turn), **named),
    ]


def _answer(call: RecordedCall) -> str:
    return to_text(call.result) if call.error is None else call.error


STYLES: dict[str, Callable[[Turn, str], list[Message]]] = {
    "openai": _openai,
    "openai-agents": _openai_agents,
    "pydantic-ai": _pydantic_ai,
}
