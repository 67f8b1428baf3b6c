"""Requests and replies of OpenAI's Responses API. Each request holds the whole conversation."""

from typing import Any

from lusser.agent.openai_chat import readable_call
from lusser.agent.replies import Message, Reply, ToolCall, with_calls
from lusser.rules.usage import read_usage

_ENDINGS = {"max_output_tokens": "length"}


def write(messages: list[Message], tools: list[Message], logprobs: bool) -> dict[str, Any]:
    """This API gives no log-probabilities for a call's tokens."""
    request = {"input": [item for message in messages for item in _items(message)], "store": False}
    # Strict mode, the default here, would make the model fill in every optional argument.
    offered = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
    return request | {"tools": offered} if offered else request


def renamed(options: dict[str, Any]) -> dict[str, Any]:
    """Options that were written for chat completions, under this API's names."""
    options = dict(options)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options["max_output_tokens"] = options.pop(name)
    if "reasoning_effort" in options:
        effort = options.pop("reasoning_effort")
        options["reasoning"] = {**options.get("reasoning", {}), "effort": effort}
    return options


def _items(message: Message) -> list[Message]:
    role, content = message["role"], message.get("content") or ""
    if isinstance(content, list):
        content = [_part(part, role) for part in content]
    if role == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    calls = [
        {"type": "function_call", "call_id": call["id"], **readable_call(call)["function"]}
        for call in message.get("tool_calls") or ()
    ]
    if "output_items" in message:
        return with_calls(message["output_items"], "function_call", calls)
    return [{"role": role, "content": content}, *calls] if content else calls


def _part(part: Message, role: str) -> Message:
    if part.get("type") == "text":
        return {
            "type": "output_text" if role == "assistant" else "input_text",
            "text": part["text"],
        }
    if part.get("type") == "image_url":
        image = part["image_url"]
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    return part


def read(response: dict[str, Any]) -> Reply:
    items = response.get("output") or []
    said = [item for item in items if item["type"] == "message"]
    parts = [part for item in said for part in item.get("content") or ()]
    calls = [item for item in items if item["type"] == "function_call"]
    reason = (response.get("incomplete_details") or {}).get("reason", "")
    refused = any(part["type"] == "refusal" for part in parts)
    extra: Message = {}
    if any(item["type"] == "reasoning" or item.get("phase") for item in items):
        # A model loses its reasoning between calls unless these come back, in this order.
        extra["output_items"] = [
            {key: item[key] for key in ("type", "id") if key in item}
            if item["type"] == "function_call"
            else item
            for item in items
        ]
    return Reply(
        "".join(part["text"] for part in parts if part["type"] == "output_text") or None,
        [ToolCall(it["name"], it.get("arguments") or "{}", it.get("call_id")) for it in calls],
        cut_off=response.get("status") not in ("completed", None),
        **read_usage(response.get("usage")),
        _id=response.get("id"),
        _finish_reason="refusal" if refused else _ENDINGS.get(reason, reason) or None,
        _extra=extra,
    )
