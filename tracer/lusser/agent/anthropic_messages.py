"""Requests and replies of Anthropic's messages."""

import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

from lusser.agent.replies import Message, Reply, ToolCall, as_object, with_calls
from lusser.arguments.definitions import api_name
from lusser.rules.usage import read_usage

MAX_TOKENS = 4096  # This API has no default.
MOST_UNSTREAMED_TOKENS = 8192  # Above this, the client refuses some models unless it streams.
_WHOLE = ("end_turn", "tool_use", "stop_sequence", "pause_turn", None)
_THOUGHTS = ("thinking", "redacted_thinking")
# How an observation starts when its call failed, or was never run.
_FAILURE = re.compile(r'\{"error": "\w+", "retryable": |\{"status": "stopped", ')


def write(messages: list[Message], tools: list[Message], logprobs: bool) -> dict[str, Any]:
    spoken = [message for message in messages if message["role"] != "system" and _parts(message)]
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
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        failed = isinstance(content, str) and _FAILURE.match(content)
        return [result | {"is_error": True} if failed else result]
    calls = [
        {"type": "tool_use", "id": call["id"], "name": api_name(call["function"]["name"])}
        | {"input": as_object(call["function"]["arguments"]) or {}}
        for call in message.get("tool_calls") or ()
    ]
    if "content_blocks" in message:
        return with_calls(message["content_blocks"], "tool_use", calls)
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content.strip() else []
    return [*message.get("thinking_blocks", ()), *content, *calls]


def read(response: dict[str, Any]) -> Reply:
    parts = response.get("content") or []
    extra: Message = {}
    if thoughts := [part for part in parts if part["type"] in _THOUGHTS]:
        extra["thinking_blocks"] = thoughts
    if any(part["type"] not in ("text", "tool_use") for part in parts):
        # The API refuses thinking, and a server tool's blocks, that come back in another order.
        extra["content_blocks"] = [
            {"type": "tool_use"} if part["type"] == "tool_use" else part
            for part in parts
            if part["type"] != "text" or part["text"].strip()
        ]
    return Reply(
        "".join(part["text"] for part in parts if part["type"] == "text") or None,
        [ToolCall(p["name"], p["input"], p["id"]) for p in parts if p["type"] == "tool_use"],
        cut_off=response.get("stop_reason") not in _WHOLE,
        **read_usage(response.get("usage")),
        _id=response.get("id"),
        _finish_reason=response.get("stop_reason"),
        _extra=extra,
    )


def collect(stream: Any, time_left: Callable[[], float]) -> Any:
    """The whole message of a stream, which is closed if the run's deadline passes first."""
    with stream as events:
        for _ in events:
            if time_left() <= 0:
                raise TimeoutError("the run's deadline has passed")
        return _finished(events.get_final_message())


async def acollect(stream: Any) -> Any:
    async with stream as events:
        return _finished(await events.get_final_message())


def _finished(message: Any) -> Any:
    if message.stop_reason is None:
        raise ConnectionError("the stream ended before the message did")
    return message
