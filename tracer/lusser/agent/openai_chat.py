"""Requests and replies of OpenAI's chat completions, and of the servers that copy them."""

import codecs
from collections.abc import Iterator
from typing import Any

from lusser.agent.replies import Message, Reply, ToolCall, as_object
from lusser.arguments.definitions import api_name
from lusser.rules.usage import read_usage

_FOR_OTHER_APIS = ("thinking_blocks", "content_blocks", "output_items")
_REASONING = ("reasoning_content", "reasoning_details")  # which some servers want back
# Besides OpenAI's own, the names that other servers give to a reply that they broke off.
_BROKEN_OFF = ("length", "content_filter", "refusal", "model_length", "abort", "error")


def write(messages: list[Message], tools: list[Message], logprobs: bool) -> dict[str, Any]:
    wanted = {"messages": [*map(_readable, messages)], "tools": tools, "logprobs": logprobs}
    return {name: value for name, value in wanted.items() if value}


def _readable(message: Message) -> Message:
    message = {name: value for name, value in message.items() if name not in _FOR_OTHER_APIS}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [*map(readable_call, calls)]
    return message


def readable_call(call: Message) -> Message:
    """Many servers check the calls in the history, and refuse a request with a broken one."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    mended = {"name": api_name(name), "arguments": arguments if as_object(arguments) else "{}"}
    return call | {"function": call["function"] | mended}


def read(response: dict[str, Any]) -> Reply:
    choice = (response.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    ending = "refusal" if message.get("refusal") else choice.get("finish_reason")
    tokens = (choice.get("logprobs") or {}).get("content")
    return Reply(
        _text(message.get("content")),
        [*map(_call, message.get("tool_calls") or ())],
        cut_off=ending in _BROKEN_OFF,
        logprobs=[*decoded_tokens(tokens)] if tokens else None,
        **read_usage(response.get("usage")),
        _id=response.get("id"),
        _finish_reason=ending,
        _extra={name: message[name] for name in _REASONING if message.get(name)},
    )


def _text(content: str | list[dict[str, Any]] | None) -> str | None:
    """Some servers answer in parts, with the model's thinking among them."""
    if not isinstance(content, list):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text") or None


def _call(call: dict[str, Any]) -> ToolCall:
    function = call.get("function") or {}
    signed = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}
    arguments = function.get("arguments") or "{}"
    return ToolCall(function.get("name") or "", arguments, call.get("id"), _extra=signed)


def decoded_tokens(tokens: list[dict[str, Any]]) -> Iterator[tuple[str, float]]:
    """From their bytes, as a token may hold only part of a character."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for token in tokens:
        raw = token.get("bytes")
        yield decoder.decode(bytes(raw)) if raw else token["token"], token["logprob"]
