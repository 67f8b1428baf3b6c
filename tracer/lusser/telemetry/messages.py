"""Turns providers' messages and tool definitions into the shapes of the GenAI conventions.

It reads OpenAI's chat completions and Responses API, Anthropic's messages, and those shapes.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

_TEXTS = ("text", "input_text", "output_text", "summary_text", "refusal")
_CALLS = ("tool_call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool_result", "function_call_output")
_REASONING = ("reasoning", "thinking", "redacted_thinking")
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("document", "file", "input_file"), "document"),
}


def read_messages(given: Any, role: str) -> list[Json]:
    """From a list of messages, one message, or text that was said in `role`."""
    return [_message(_dumped(item), role) for item in _listed(given)]


def read_parts(content: Any) -> list[Json]:
    return [_part(_dumped(item)) for item in _listed(content)]


def read_tools(given: Any) -> list[Json]:
    return [_tool(_dumped(item)) for item in _listed(given)]


def _listed(given: Any) -> list[Any] | tuple[Any, ...]:
    if isinstance(given, list | tuple):
        return given
    return [] if given is None or given == "" else [given]


def _dumped(item: Any) -> Any:
    """The providers' clients answer with pydantic models."""
    if hasattr(item, "model_dump"):
        return item.model_dump(exclude_none=True, warnings=False)
    return item


def _first(fields: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def _message(item: Any, role: str) -> Json:
    if not isinstance(item, Mapping):
        return {"role": role, "parts": read_parts(item)}
    if "role" not in item:  # The Responses API lists calls and results beside the messages.
        part = _part(item)
        speakers = {
            "tool_call_response": "tool",
            "tool_call": "assistant",
            "reasoning": "assistant",
        }
        return {"role": speakers.get(part["type"], role), "parts": [part]}
    if item["role"] == "tool" and "parts" not in item:
        return {"role": "tool", "parts": [_result(item.get("tool_call_id"), item.get("content"))]}
    parts = read_parts(item.get("thinking_blocks"))
    if reasoning := item.get("reasoning_content"):
        parts.append({"type": "reasoning", "content": reasoning})
    parts += read_parts(_first(item, "parts", "content", "refusal"))
    for call in map(_dumped, item.get("tool_calls") or ()):
        parts.append(_call({**call, **_dumped(call.get("function") or {})}))
    return {"role": item["role"], "parts": parts}


def _part(item: Any) -> Json:
    if not isinstance(item, Mapping):
        return {"type": "text", "content": item}
    kind = item.get("type")
    if kind in _TEXTS:
        return {"type": "text", "content": _first(item, "text", "content", "refusal")}
    if kind in _CALLS:
        return _call(item)
    if kind in _RESULTS:
        call_id = _first(item, "call_id", "tool_use_id", "id")
        result = _result(call_id, _first(item, "response", "output", "content"))
        return result | {"is_error": True} if item.get("is_error") else result
    if kind in _REASONING:
        thought = _first(item, "thinking", "summary", "content")
        texts = [str(part.get("content") or "") for part in read_parts(thought)]
        return {"type": "reasoning", "content": "\n".join(texts)}
    if kind == "blob" or kind in _MEDIA:
        return _media(item)
    return dict(item) if isinstance(kind, str) else {"type": "text", "content": dict(item)}


def _call(call: Mapping[str, Any]) -> Json:
    arguments = _first(call, "arguments", "input", "args")
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # Broken JSON is recorded as the model wrote it.
            arguments = json.loads(arguments.strip() or "{}")
    call_id = _first(call, "call_id", "id")
    return {"type": "tool_call", "id": call_id, "name": call.get("name"), "arguments": arguments}


def _result(call_id: Any, response: Any) -> Json:
    if isinstance(response, list):
        response = [_media(item) if _is_media(item) else item for item in response]
    return {"type": "tool_call_response", "id": call_id, "response": response}


def _is_media(item: Any) -> bool:
    holders = ("source", "data", "image_url", "file_data", "base64")
    return isinstance(item, Mapping) and str(item.get("type")) in _MEDIA and _first(item, *holders)


def _media(item: Mapping[str, Any]) -> Json:
    """An image, a sound or a file keeps its address. Inline data would crowd out the words."""
    modality = _MEDIA.get(item["type"]) or item.get("modality")
    source = _first(item, "image_url", "source") or item
    url = source.get("url") if isinstance(source, Mapping) else source
    if isinstance(url, str) and not url.startswith("data:"):
        return {"type": "uri", "modality": modality, "uri": url}
    return {"type": "blob", "modality": modality, "content": ""}


def _tool(item: Any) -> Json:
    if not isinstance(item, Mapping):
        return {"type": "function", "name": str(getattr(item, "name", item))}
    fields = {**item, **(item.get("function") or {})}
    definition = {
        "type": item.get("type", "function"),
        "name": _first(fields, "name", "type"),
        "description": fields.get("description"),
        "parameters": _first(fields, "parameters", "input_schema", "inputSchema"),
    }
    return {name: value for name, value in definition.items() if value is not None}
