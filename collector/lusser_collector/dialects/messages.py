"""Chat messages, in the shapes that model providers and frameworks give them."""

from typing import Any

from msgspec import Struct, field

from lusser_collector.common.records import Json
from lusser_collector.content.expanding import SplitText
from lusser_collector.dialects.binary import binary_note
from lusser_collector.dialects.values import dig, first, parsed, text

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "tool-call": "assistant",
    "developer": "system",
    "function": "tool",
    "tool-response": "tool",
}
_SHORTHAND_ROLES = ("user", "assistant", "system", *_ROLES)
_REQUESTS = ("tool_call", "tool-call", "tool_use", "function_call")
_REPLIES = ("tool_call_response", "tool-result", "tool_result", "function_call_output")


class ToolRequest(Struct):
    call_id: str | None
    tool: str
    arguments: Any


class ToolReply(Struct):
    call_id: str | None
    text: str
    failed: bool = False


class Message(Struct):
    role: str
    text: str = ""
    requests: list[ToolRequest] = field(default_factory=list)
    replies: list[ToolReply] = field(default_factory=list)


def read_messages(value: Any, role: str = "user") -> list[Message]:
    """Messages from a list of them, one of them, or bare text said in the given role."""
    if value is None:
        return []
    if type(value) is SplitText:  # It caches each message that it has read.
        split = (role == "user" and value.list_at("messages")) or value
        if any(each := split.read_items(_message) or ()):
            return [message for message in each if message]
    items = parsed(value)
    if isinstance(items, dict):
        if role == "assistant" and items.get("structured_response"):  # a LangChain agent's answer
            return [Message(role, text(items["structured_response"]) or "")]
        items = items.get("messages", [items])
        if isinstance(items, str):
            return [Message(role, items)]
    if isinstance(items, list) and any(found := [_message(item) for item in items]):
        return [message for message in found if message]
    return [Message(role, text(value) or "")] if items != [] else []


def read_instructions(recorded: str | None) -> list[Message]:
    """A system prompt, from bare text or from JSON text that holds its parts."""
    parts = dig(recorded, "parts") or parsed(recorded)
    body = message_of("system", parts).text if isinstance(parts, list) else None
    return [Message("system", body or recorded)] if recorded and parts != [] else []


def message_of(role: Any, content: Any, call_id: Any = None) -> Message:
    message = Message(_ROLES.get(str(role), str(role)))
    for part in content if isinstance(content, list) else [content]:
        _add_part(message, part)
    if message.role == "tool" and not message.replies:
        message.replies, message.text = [ToolReply(text(call_id), message.text)], ""
    return message


def request_of(call: Any) -> ToolRequest | None:
    if not isinstance(call, dict):
        return None
    if isinstance(function := call.get("function"), dict):
        call = call | function
    tool = text(first(call, "name", "toolName", "function.name"))
    call_id = text(first(call, "call_id", "id", "toolCallId", "toolUseId"))
    arguments = first(call, "arguments", "args", "input", "function.arguments")
    return ToolRequest(call_id, tool, arguments) if tool else None


def requests_of(calls: Any) -> list[ToolRequest]:
    calls = parsed(calls)
    return [found for call in calls if (found := request_of(call))] if type(calls) is list else []


def text_of(content: Any) -> str | None:
    """The text in a list of content blocks; anything else as JSON."""
    blocks = content if isinstance(content, list) else [content]
    if blocks and all(isinstance(block, dict) and _is_text_block(block) for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return text(content)


def _is_text_block(block: Json) -> bool:
    return isinstance(block.get("text"), str) and block.keys() <= {"type", "text", "annotations"}


def _message(item: Any) -> Message | None:
    if (
        isinstance(item, list) and len(item) == 2 and item[0] in _SHORTHAND_ROLES
    ):  # LangChain's shorthand
        return message_of(*item)
    if not isinstance(item, dict):
        return None
    inner = first(item, "data", "kwargs")  # LangChain's two ways to serialise a message
    if isinstance(inner, dict):
        item = item | inner
    role, content = first(item, "role", "type"), first(item, "parts", "content")
    if role in _REQUESTS:  # the Responses API lists calls beside messages, not inside them
        return message_of("assistant", item)
    if role in _REPLIES:
        return message_of("tool", item)
    if role is None or (content is None and "role" not in item):
        return None
    message = message_of(role, content, item.get("tool_call_id"))
    message.requests = message.requests or requests_of(item.get("tool_calls"))
    return message


def _add_part(message: Message, part: Any) -> None:
    body = part
    if isinstance(part, dict):
        kind = part.get("type")
        call = part if kind in _REQUESTS else first(part, "toolUse", "function_call")
        reply = part if kind in _REPLIES else first(part, "toolResult", "function_response")
        if request := request_of(call):
            message.requests.append(request)
        elif isinstance(reply, dict):
            message.replies.append(_reply(reply))
        is_text = kind in (None, "text", "input_text", "output_text") and not (call or reply)
        body = first(part, "text", "content") if is_text else None
        if body is None and not (call or reply):
            body = part.get("refusal") or binary_note(part)
    if body is not None and body != "":
        message.text += ("\n" if message.text else "") + (text(body) or "")


def _reply(part: Json) -> ToolReply:
    content = first(part, "response", "result", "output", "content")
    failed = part.get("is_error") is True or part.get("status") == "error"
    if isinstance(content, dict) and content.keys() == {"type", "value"}:
        failed, content = str(content["type"]).startswith("error"), content["value"]
    if isinstance(content, list) and dig(content, 0, "loc") is not None:  # pydantic's errors
        failed, content = True, f"ValidationError: {text(content)}"
    call_id = first(part, "id", "toolCallId", "toolUseId", "tool_use_id", "call_id")
    return ToolReply(text(call_id), text_of(content) or "", failed)
