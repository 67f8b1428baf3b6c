"""Requests and replies of Anthropic's messages."""

from itertools import groupby
from typing import Any

from lusser.agent.replies import Message, Reply, ToolCall, as_object

MAX_TOKENS = 4096  # This API has no default.
_WHOLE = ("end_turn", "tool_use", "stop_sequence", None)


def write(messages: list[Message], tools: list[Message], logprobs: bool) -> dict[str, Any]:
    spoken = [message for message in messages if message["role"] != "system"]
    turns = groupby(spoken, lambda said: "assistant" if said["role"] == "assistant" else "user")
    wanted = {
        "max_tokens": MAX_TOKENS,
        "system": [part for said in messages if said["role"] == "system" for part in _parts(said)],
        "messages": [
            {"role": role, "content": [part for said in turn for part in _parts(said)]}
            for role, turn in turns
        ],
        "tools": [_tool(**tool["function"]) for tool in tools],
    }
    return {name: value for name, value in wanted.items() if value}


def _tool(name: str, description: str, parameters: Message) -> Message:
    return {"name": name, "description": description, "input_schema": parameters}


def _parts(message: Message) -> list[Message]:
    content = message.get("content") or ""
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content.strip() else []
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"]}
        | {"input": as_object(call["function"]["arguments"]) or {}}
        for call in message.get("tool_calls") or ()
    ]
    return [*message.get("thinking_blocks", ()), *content, *calls]


def read(response: dict[str, Any]) -> Reply:
    parts, usage = response.get("content") or [], response.get("usage") or {}
    thoughts = [part for part in parts if part["type"] in ("thinking", "redacted_thinking")]
    fresh = usage.get("input_tokens")  # which here leaves out the cached ones
    reused, kept = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return Reply(
        "".join(part["text"] for part in parts if part["type"] == "text") or None,
        [ToolCall(p["name"], p["input"], p["id"]) for p in parts if p["type"] == "tool_use"],
        cut_off=response.get("stop_reason") not in _WHOLE,
        input_tokens=None if fresh is None else fresh + (reused or 0) + (kept or 0),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=reused,
        cache_write_tokens=kept,
        _id=response.get("id"),
        _finish_reason=response.get("stop_reason"),
        _extra={"thinking_blocks": thoughts} if thoughts else {},
    )
