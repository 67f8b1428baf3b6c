"""Chat messages, in the shapes that model providers and frameworks give them.

This one reader serves spans and imported files. `parts.py` reads what is inside a message.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct, field

from lusser_collector.common.records import Json
from lusser_collector.content.expanding import SplitText
from lusser_collector.dialects import parts
from lusser_collector.dialects.parts import ToolReply, ToolRequest, text_of
from lusser_collector.dialects.values import dig, first, parsed, text

__all__ = ["ROLES", "Message", "ToolReply", "ToolRequest", "text_of"]

ROLES = ("system", "user", "assistant", "tool")

_ROLES = {
    **{role: role for role in ROLES},
    **dict.fromkeys(("ai", "model", "bot", "chatbot", "tool-call"), "assistant"),
    **dict.fromkeys(("function", "ipython", "tool-response"), "tool"),
    "human": "user",
    "developer": "system",
}
_CONTENT = ("parts", "content", "blocks")
_CALLS = (
    *("tool_calls", "toolCalls", "invalid_tool_calls", "toolInvocations"),
    *("function_call", "functionCall", "function_calls", "tool_call"),
)
_WRAPPERS = ("data", "kwargs", "message", "content")
# Where the bodies of requests and responses keep their messages.
_BODIES = ("messages", "contents", "choices", "candidates", "generations")
_MAX_WRAPPING = 4

Words = Callable[[Any], str]  # turns a message's or a result's content into text


class Message(Struct):
    role: str
    text: str = ""
    requests: list[ToolRequest] = field(default_factory=list)
    replies: list[ToolReply] = field(default_factory=list)
    unread: tuple[str, ...] = ()  # names of the parts that look like calls, and were not read


def read_messages(value: Any, role: str = "user") -> list[Message]:
    """Messages from a list of them, one of them, an API's body, or bare text in the given role."""
    if value is None:
        return []
    if type(value) is SplitText:  # It caches each message that it has read.
        split = (role == "user" and value.list_at("messages")) or value
        if any(each := split.read_items(read_message) or ()):
            return [message for message in each if message]
    items = parsed(value)
    if isinstance(items, dict):
        if role == "assistant" and items.get("structured_response"):  # a LangChain agent's answer
            return [Message(role, text(items["structured_response"]) or "")]
        items = _messages_in(items, "output" if role == "assistant" else "input")
        if isinstance(items, str):
            return [Message(role, items)]
    if isinstance(items, list) and any(found := [read_message(item) for item in unbatched(items)]):
        return [message for message in found if message]
    return [Message(role, text(value) or "")] if items != [] else []


def _messages_in(body: Json, own_key: str) -> Any:
    if (items := first(body, *_BODIES)) is not None:
        return items
    if is_message(body):
        return [body]
    for inner in (body.get(own_key), *body.values()):
        if is_message_list(inner):
            return inner
    return [body[own_key] if is_message(body.get(own_key)) else body]


def unbatched(items: list[Any]) -> list[Any]:
    """LangChain puts a request's messages in a second list, as a batch of one."""
    is_batch = len(items) == 1 and type(items[0]) is list and not _is_shorthand(items[0])
    return items[0] if is_batch else items


def read_instructions(recorded: str | None) -> list[Message]:
    """A system prompt, from bare text or from JSON text that holds its parts."""
    blocks = dig(recorded, "parts") or parsed(recorded)
    body = message_of("system", blocks).text if isinstance(blocks, list) else None
    return [Message("system", body or recorded)] if recorded and blocks != [] else []


def is_message(value: Any) -> bool:
    """Stricter than `read_message`, to tell messages from a file's other records."""
    if not isinstance(value, dict):
        return False
    item = unwrapped(value)
    has_content = not item.keys().isdisjoint((*_CONTENT, *_CALLS))
    if isinstance(item.get("role"), str):
        return has_content
    kind = item.get("type")
    return isinstance(kind, str) and (
        kind in parts.RESPONSE_ITEMS or (has_content and _role(kind) in ROLES)
    )


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, unbatched(value)))


def unwrapped(item: Json) -> Json:
    """A message with the fields of its wrappers, such as an API's choice or a log's record."""
    for _ in range(_MAX_WRAPPING):
        if "role" in item or not (key := next(_wrapper_keys(item), None)):
            break
        inner = item[key]
        if item.get("type") == "constructor":  # LangChain, whose id ends with the class's name
            inner = {"type": dig(item, "id", -1), "id": None} | inner
        item = {name: value for name, value in item.items() if name != key} | inner
    return item


def _wrapper_keys(item: Json) -> Iterator[str]:
    for key in _WRAPPERS:
        if type(inner := item.get(key)) is dict and (key != "content" or "parts" in inner):
            yield key


def read_message(item: Any, words: Words | None = None) -> Message | None:
    """None for what is no message."""
    if _is_shorthand(item):
        return message_of(item[0], item[1], words=words)
    if not isinstance(item, dict):
        return None
    item = unwrapped(item)
    role, content = item.get("role"), first(item, *_CONTENT)
    if role is None and parts.is_call_or_result(
        item
    ):  # The Responses API lists these by themselves.
        message = Message("tool" if parts.is_result(item) else "assistant")
        _add_parts(message, [item], words)
        return message
    if role is None:
        role = item.get("type") or ("user" if "parts" in item else None)  # as Gemini assumes
        if role is None or role == "reasoning" or item.keys().isdisjoint((*_CONTENT, *_CALLS)):
            return None
    if type(content) is str and content.startswith("[{"):  # Databases store parts as text.
        blocks = parsed(content)
        if type(blocks) is list and ("parts" in item or any(map(parts.is_call_or_result, blocks))):
            content = blocks
    message = _message(role, content or item.get("refusal") or content, item, words)
    if message.role != "tool":
        _add_listed_calls(message, item, words)
    if message.role not in ROLES and message.requests:
        message.role = "assistant"
    return message


def message_of(role: Any, content: Any, call_id: Any = None, words: Words | None = None) -> Message:
    return _message(role, content, {"tool_call_id": call_id}, words)


def _message(role: Any, content: Any, item: Json, words: Words | None) -> Message:
    message = Message(_role(str(role)))
    call_id = first(item, "tool_call_id", "toolCallId", "tool_use_id", "call_id")
    if call_id and message.role not in ROLES:
        message.role = "tool"
    if content is None and message.role == "tool":
        content = first(item, "output", "result", "response")
    _add_parts(message, content, words)
    if message.role == "tool" and not message.replies:
        is_data = type(content) is dict or (type(content) is list and any(content))
        said = message.text
        if is_data and not words and (not said or type(content) is dict):
            said = text_of(content) or ""
        reply = parts.reply_of(item, call_id or item.get("id"), said)
        return Message("tool", replies=[reply])
    return message


def _is_shorthand(item: Any) -> bool:
    """LangChain takes a pair of role and content."""
    return type(item) is list and len(item) == 2 and type(item[0]) is str and item[0] in _ROLES


@lru_cache(maxsize=256)
def _role(written: str) -> str:
    """Also from the name of a class or of an enumeration's member, such as `AIMessageChunk`."""
    name = written.lower().strip(" \t\r\n.,:;\"'").removeprefix("messagerole.")
    return _ROLES.get(name.removesuffix("chunk").removesuffix("message"), written)


def _add_parts(message: Message, content: Any, words: Words | None) -> None:
    if content is None or type(content) is str:
        message.text = content or ""
        return
    given = content if isinstance(content, list) else [content]
    rest = [part for part in given if type(part) is not dict or not _take(message, part, words)]
    if not words:
        message.text = "\n".join(filter(None, map(parts.words_of, rest)))
    elif rest:
        message.text = words(rest if given is content else content)


def _take(message: Message, part: Json, words: Words | None) -> bool:
    """Adds the part's call and result to the message. False if it is something that was said."""
    if part.get("type") == "text":
        return False
    call = None if message.role == "tool" else parts.call_in(part)
    result = parts.result_in(part)
    if call is not None:
        if request := parts.request_of(call):
            message.requests.append(request)
        else:
            message.unread += (parts.NAMELESS,)
    if result is not None:
        message.replies.append(parts.read_reply(result, words or text_of))
    if call is not None or result is not None:
        return True
    if message.role == "tool":  # The rest is a tool's own data.
        return False
    if name := parts.unread_call(part):
        message.unread += (name,)
    return parts.is_unspoken(part)


def _add_listed_calls(message: Message, item: Json, words: Words | None) -> None:
    """Adds the calls that stand beside the content. Some frameworks give a call in both places."""
    extra = item.get("additional_kwargs")
    found = _listed_calls(item) or (_listed_calls(extra) if type(extra) is dict else [])
    if not found:
        return
    beside = Message(message.role)
    for call in found:
        if type(call) is dict and "state" in call and "toolName" in call:
            _take(beside, {"type": "tool-invocation", "toolInvocation": call}, words)
        elif request := parts.request_of(call):
            beside.requests.append(request)
            if parts.holds_its_result(call):
                beside.replies.append(parts.read_reply(call, words or text_of))
        else:
            message.unread += (parts.NAMELESS,)
    known = {(request.call_id, request.tool) for request in beside.requests}
    message.requests = [r for r in message.requests if (r.call_id, r.tool) not in known]
    message.requests += beside.requests
    message.replies = message.replies or beside.replies


def _listed_calls(item: Json) -> list[Any]:
    found = []
    for key in _CALLS:
        if (value := item.get(key)) and (calls := parsed(value)):
            found += calls if type(calls) is list else [calls]
    return found
