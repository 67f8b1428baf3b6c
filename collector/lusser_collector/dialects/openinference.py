"""OpenInference, the convention of Arize's instrumentors."""

from typing import Any

from lusser_collector.common.records import Json, Span
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.genai import finish_reason
from lusser_collector.dialects.meaning import Invocation, Meaning, ModelCall, Phase, ToolCall
from lusser_collector.dialects.messages import Message, message_of, read_messages
from lusser_collector.dialects.parts import requests_of
from lusser_collector.dialects.values import count, dig, first, listed, parsed, text, unflatten

KIND = "openinference.span.kind"
_HIDDEN = "__REDACTED__"  # replaces content when recording is off
_PLAIN = {"message.role", "message.content", "message.tool_call_id", "message.name"}
_NO_ARGUMENTS = {"function.arguments": "{}"}  # Some instrumentors omit empty arguments.


def describe(span: Span) -> Meaning | None:
    attrs = span.attributes
    match attrs.get(KIND):
        case None:
            return None
        case "TOOL":
            return tool_call(span)
        case "LLM":
            return model_call(span)
        case "AGENT":
            return invocation(span, text(attrs.get("agent.name")) or span.name)
        case "UNKNOWN":
            return Phase(read_fault(span), is_unknown=True)
    return phase(span)


def phase(span: Span) -> Phase:
    return Phase(read_fault(span))


def content(span: Span, name: str) -> object:
    value = span.attributes.get(name)
    return None if value == _HIDDEN else value


def tool_call(span: Span) -> ToolCall:
    attrs = span.attributes
    return ToolCall(
        text(attrs.get("tool.name")) or span.name,
        text(first(attrs, "tool.id", "tool_call.id")),
        content(span, "input.value"),
        text(content(span, "output.value")),
        read_fault(span),
    )


def keyword_arguments(arguments: object) -> object:
    """Some instrumentors record a Python call's `args` and `kwargs`."""
    named, positional = dig(arguments, "kwargs"), dig(arguments, "args")
    if not isinstance(named, dict):
        return arguments
    return named | {"args": positional} if positional else named


def model_call(span: Span) -> ModelCall:
    attrs = span.attributes
    call = ModelCall(
        text(attrs.get("llm.model_name")),
        text(first(attrs, "llm.provider", "llm.system")),
        text(dig(attrs, "output.value", "id")),
        count(attrs.get("llm.token_count.prompt")),
        count(attrs.get("llm.token_count.completion")),
        count(attrs.get("llm.token_count.prompt_details.cache_read")),
        count(attrs.get("llm.token_count.prompt_details.cache_write")),
        finish_reason(attrs.get("llm.finish_reason")),
        read_fault(span),
        lambda span: _messages(span, "input", "user"),
        lambda span: _messages(span, "output", "assistant"),
        tools=_tools,
    )
    if call.cached_tokens:
        call.match_total(count(attrs.get("llm.token_count.total")))
    return call


def invocation(span: Span, agent: str | None) -> Invocation:
    return Invocation(
        agent,
        read_fault(span),
        lambda span: read_messages(content(span, "input.value"), "user"),
        lambda span: read_messages(content(span, "output.value"), "assistant"),
    )


def _tools(span: Span) -> list[Any]:
    tools = unflatten(span.attributes, "llm.tools")
    return [parsed(tool.get("tool.json_schema")) for tool in tools] or listed(
        dig(span.attributes, "llm.invocation_parameters", "tools")
    )


def _messages(span: Span, side: str, role: str) -> list[Message]:
    """Instrumentors flatten the messages. A span made by hand may have only the API's own body."""
    if items := unflatten(span.attributes, f"llm.{side}_messages"):
        return [_message(item) for item in items]
    if span.scope.get("name", "").startswith("openinference.instrumentation."):
        return []
    return read_messages(content(span, f"{side}.value"), role)


def _part(part: Json) -> object:
    if (body := part.get("message_content.text")) is not None:
        return body
    url = next((value for name, value in part.items() if name.endswith(".url")), None)
    return {"type": part.get("message_content.type") or "image", "url": text(url)}


def _message(item: Json) -> Message:
    if item.keys() <= _PLAIN and (plain := item.get("message.content")) != _HIDDEN:
        return message_of(item.get("message.role"), [plain], item.get("message.tool_call_id"))
    parts = [_part(part) for part in unflatten(item, "message.contents")]
    body = [part for part in parts or [item.get("message.content")] if part != _HIDDEN]
    message = message_of(item.get("message.role"), body, item.get("message.tool_call_id"))
    calls = unflatten(item, "message.tool_calls")
    bare = [{key.removeprefix("tool_call."): value for key, value in c.items()} for c in calls]
    message.requests = requests_of([_NO_ARGUMENTS | call for call in bare])
    return message
