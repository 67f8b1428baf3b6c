"""The parts of a message: words, tool calls and their results, as each provider writes them."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from lusser_collector.common.records import Json
from lusser_collector.dialects.binary import binary_note
from lusser_collector.dialects.results import stated_error, stated_failure
from lusser_collector.dialects.values import dig, first, parsed, text

NAMELESS = "tool call without a name"

_REQUESTS = (
    *("tool_call", "tool-call", "toolCall", "invalid_tool_call", "server_tool_call"),
    *("tool_use", "server_tool_use", "mcp_tool_use"),
    *("function_call", "custom_tool_call", "mcp_call"),
)
_REPLIES = (
    *("tool_call_response", "tool-result", "tool-error", "toolResult"),
    *("function_call_output", "custom_tool_call_output", "function_call_result"),
)
# The items of OpenAI's Responses API that have no role.
RESPONSE_ITEMS = (
    *("reasoning", "function_call", "custom_tool_call", "mcp_call"),
    *("function_call_output", "custom_tool_call_output", "function_call_result"),
)

_CALL_KEYS = ("toolUse", "functionCall", "function_call")  # Bedrock's and Gemini's
_RESULT_KEYS = ("toolResult", "functionResponse", "function_response")
_CALL_ID = ("tool_call_id", "toolCallId", "toolUseId", "tool_use_id", "call_id", "callId", "id")
_ARGUMENTS = ("arguments", "args", "input", "function.arguments", "parameters", "tool_kwargs")
_TEXT_KINDS = (None, "text", "input_text", "output_text")
_UNSPOKEN = ("reasoning", "thinking", "redacted_thinking", "step-start", "source", "data-")
_NOT_CALLS = ("tool-approval", "tool_reference", "mcp_list_tools", "mcp_approval")
_CALL_KIND = re.compile(r"tool|function|[-_]call$", re.I)
_FAILED_OUTPUTS = ("error-text", "error-json", "execution-denied")  # of the Vercel AI SDK
_FAILED_STATES = ("output-error", "output-denied")


class ToolRequest(Struct):
    call_id: str | None
    tool: str
    arguments: Any


class ToolReply(Struct):
    call_id: str | None
    text: str
    failed: bool | None = None  # None if only its text can tell
    error: str | None = None  # where that is given apart from the text
    tool: str | None = None


def call_in(part: Json) -> Json | None:
    kind = part.get("type")
    if kind in _REQUESTS:
        return part
    if invocation := _invocation(part):
        return invocation
    call = first(part, *_CALL_KEYS)
    return call if isinstance(call, dict) else None


def result_in(part: Json) -> Json | None:
    if is_result(part):
        return part
    if part.get("type") == "mcp_call":  # It holds its own result, as an invocation does.
        return part if first(part, "output", "error") is not None else None
    if invocation := _invocation(part):
        has_ended = str(invocation.get("state")).startswith(("output-", "result"))
        return invocation if has_ended else None
    result = first(part, *_RESULT_KEYS)
    return result if isinstance(result, dict) else None


def is_result(part: Json) -> bool:
    kind = part.get("type")
    return type(kind) is str and (kind in _REPLIES or kind.endswith("tool_result"))


def is_call_or_result(part: Any) -> bool:
    if type(part) is not dict:
        return False
    kind = part.get("type")
    if kind is None:
        return not part.keys().isdisjoint(("toolUse", "toolResult"))
    return kind in _REQUESTS or is_result(part) or str(kind).endswith("_call")


def _invocation(part: Json) -> Json | None:
    """The Vercel AI SDK's messages for user interfaces keep a call and its result in one part."""
    kind = part.get("type")
    if kind == "tool-invocation" and isinstance(inner := part.get("toolInvocation"), dict):
        return inner
    if "state" in part and type(kind) is str and kind.startswith(("tool-", "dynamic-tool")):
        return {"toolName": kind.removeprefix("tool-"), "input": part.get("rawInput")} | part
    return None


def request_of(call: Any) -> ToolRequest | None:
    if not isinstance(call, dict):
        return None
    if isinstance(function := first(call, "function", "custom"), dict):
        call = call | function
    elif isinstance(function, str):
        call = {"name": function} | call
    tool = text(first(call, "name", "toolName", "tool_name", "function.name", "tool"))
    call_id = text(first(call, *_CALL_ID))
    return ToolRequest(call_id, tool, first(call, *_ARGUMENTS)) if tool else None


def requests_of(calls: Any) -> list[ToolRequest]:
    calls = parsed(calls)
    return [found for call in calls if (found := request_of(call))] if type(calls) is list else []


def holds_its_result(call: Json) -> bool:
    """Some logs keep a call's result, or its error, in the call itself."""
    return first(call, "result", "output") is not None or bool(stated_failure(call))


def read_reply(part: Json, words: Callable[[Any], str | None]) -> ToolReply:
    content = first(part, "content", "response", "result", "output")
    failed = part.get("type") == "tool-error" or part.get("state") in _FAILED_STATES
    if isinstance(content, dict) and _is_wrapped_output(content):
        failed, content = content["type"] in _FAILED_OUTPUTS, first(content, "value", "reason")
    if isinstance(content, list) and dig(content, 0, "loc") is not None:  # pydantic's errors
        failed, content = True, f"ValidationError: {text(content)}"
    reply = reply_of(part, first(part, *_CALL_ID), words(content) or "")
    reply.failed = failed or reply.failed
    return reply


def _is_wrapped_output(content: Json) -> bool:
    if not content.keys() <= {"type", "value", "reason", "providerOptions"}:
        return False
    return content.get("type") in ("text", "json", "content", *_FAILED_OUTPUTS)


def reply_of(fields: Json, call_id: Any, said: str) -> ToolReply:
    """`fields` are those beside the result, which may say that the call failed."""
    failed = stated_failure(fields)
    error = stated_error(fields) if failed else None
    tool = text(first(fields, "name", "toolName", "tool_name"))
    return ToolReply(text(call_id), said or error or "", failed, error, tool)


def words_of(part: Any) -> str | None:
    """What a part says, or a note for an image or a file."""
    if not isinstance(part, dict):
        return text(part)
    body = first(part, "text", "content") if part.get("type") in _TEXT_KINDS else None
    return text((part.get("refusal") or binary_note(part)) if body is None else body)


def text_of(content: Any) -> str | None:
    """The text in a list of content blocks; anything else as JSON."""
    blocks = content if isinstance(content, list) else [content]
    if blocks and all(isinstance(block, dict) and is_text_block(block) for block in blocks):
        return "\n".join(text(first(block, "text", "json")) or "" for block in blocks)
    return text(content)


def is_text_block(block: Json) -> bool:
    if isinstance(block.get("text"), str):
        return block.keys() <= {"type", "text", "annotations"}
    return block.keys() == {"json"}  # Bedrock's


def is_unspoken(part: Json) -> bool:
    """Whether the part is the model's reasoning, or only a mark for a user interface."""
    if kind := part.get("type"):
        return str(kind).startswith(_UNSPOKEN)
    return part.get("thought") is True or not part.keys().isdisjoint(
        ("reasoningContent", "cachePoint")
    )


def unread_call(part: Json) -> str | None:
    """A name for a part that looks like a tool call, in a shape that is not known here."""
    if (kind := part.get("type")) is None:
        keys = (key for key, value in part.items() if type(value) is dict and _is_call(key, value))
        kind = next(keys, None) or ("call" if has_call_fields(part) else None)
    elif not has_call_fields(part) and (
        not _CALL_KIND.search(str(kind)) or str(kind).startswith(_NOT_CALLS)
    ):
        return None
    return kind and f'message part "{str(kind)[:60]}"'


def _is_call(key: str, value: Json) -> bool:
    return bool(_CALL_KIND.search(key)) or "code" in value or has_call_fields(value)


def has_call_fields(value: Any) -> bool:
    request = request_of(value)
    return request is not None and request.arguments is not None
