"""OpenTelemetry's GenAI conventions, old names and new. Lusser's own spans follow them."""

from typing import Any

from lusser.rules import conventions
from lusser_collector.common.records import Json, Span
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.meaning import Invocation, Meaning, ModelCall, Phase, ToolCall
from lusser_collector.dialects.messages import Message, ToolRequest, message_of, read_messages
from lusser_collector.dialects.parts import requests_of
from lusser_collector.dialects.values import (
    count,
    dig,
    first,
    listed,
    names,
    parsed,
    text,
    unflatten,
)

# After the standard names come those of any-agent and Gemini CLI.
_TOOL_OPERATIONS = (conventions.EXECUTE_TOOL, "tool_call")
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "call_llm", "llm_call")
_AGENT_OPERATIONS = (conventions.INVOKE_AGENT, "invoke_workflow", "agent_call")
_OTHER_OPERATIONS = ("create_agent", "embeddings", "retrieval", "schedule_tool_calls")
_OLD_TOOLS = "llm.request.functions"
_FINISH_REASONS = {
    "tool_call": "tool_calls",
    "tool_use": "tool_calls",
    "function_call": "tool_calls",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "completed": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
}


def describe(span: Span) -> Meaning | None:
    attrs = span.attributes
    operation = attrs.get(conventions.OPERATION)
    if operation in _TOOL_OPERATIONS:
        return tool_call(span)
    if operation in _MODEL_OPERATIONS:
        return model_call(span)
    if operation in _AGENT_OPERATIONS:
        return invocation(span)
    if operation is not None:
        return Phase(read_fault(span), is_unknown=operation not in _OTHER_OPERATIONS)
    # Older versions of the conventions have no operation name.
    if conventions.TOOL in attrs:
        return tool_call(span)
    if conventions.MODEL in attrs and attrs.get("llm.request.type") not in ("embedding", "rerank"):
        return model_call(span)
    return None


def tool_call(span: Span) -> ToolCall:
    attrs = span.attributes
    return ToolCall(
        text(attrs.get(conventions.TOOL)) or span.name.removeprefix("execute_tool "),
        text(first(attrs, conventions.CALL_ID, "gen_ai.tool.call_id")),
        first(attrs, conventions.ARGUMENTS, "gen_ai.tool.args"),
        text(first(attrs, conventions.RESULT, "gen_ai.output")),
        read_fault(span),
        attrs.get(conventions.STATUS) == "waiting",
    )


def model_call(span: Span) -> ModelCall:
    attrs = span.attributes
    reasons = first(attrs, conventions.FINISH_REASONS, "gen_ai.completion.0.finish_reason")
    call = ModelCall(
        text(first(attrs, "gen_ai.response.model", conventions.MODEL)),
        text(first(attrs, conventions.PROVIDER, "gen_ai.system")),
        text(attrs.get(conventions.RESPONSE_ID)),
        count(first(attrs, conventions.INPUT_TOKENS, "gen_ai.usage.prompt_tokens")),
        count(first(attrs, conventions.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens")),
        count(first(attrs, conventions.CACHE_READ_TOKENS, "gen_ai.usage.cache_read_input_tokens")),
        count(
            first(
                attrs,
                conventions.CACHE_WRITE_TOKENS,
                "gen_ai.usage.cache_creation.input_tokens",
                "gen_ai.usage.cache_creation_input_tokens",
            )
        ),
        finish_reason(reasons),
        read_fault(span),
        input_messages,
        output_messages,
        instructions,
        tools,
        cache_write_1h_tokens=count(attrs.get(conventions.CACHE_WRITE_1H_TOKENS)),
    )
    if call.cached_tokens:
        call.match_total(count(first(attrs, "gen_ai.usage.total_tokens", "llm.usage.total_tokens")))
    return call


def invocation(span: Span) -> Invocation:
    agent = text(first(span.attributes, conventions.AGENT, "gen_ai.workflow.name"))
    return Invocation(agent, read_fault(span), input_messages, output_messages)


def finish_reason(value: object) -> str | None:
    """Maps each provider's finish reasons to one set of names."""
    if not (reasons := names(value)):
        return None
    reason = reasons[0].lower().replace("-", "_")
    return _FINISH_REASONS.get(reason, reason)


def offered_tools(span: Span) -> list[str] | None:
    """The names of the tools offered to the model. Some senders record them without content."""
    tools = parsed(span.attributes.get(conventions.TOOL_DEFINITIONS))
    found = [dig(tool, "name") for tool in tools] if isinstance(tools, list) else []
    return found if found and None not in found else None


def tools(span: Span) -> list[Any]:
    attrs = span.attributes
    return listed(attrs.get(conventions.TOOL_DEFINITIONS)) or unflatten(attrs, _OLD_TOOLS)


def instructions(span: Span) -> str | None:
    for attrs in (span.attributes, *(event["attributes"] for event in span.events or ())):
        if (value := attrs.get(conventions.SYSTEM_INSTRUCTIONS)) is not None:
            return text(value)
    return None


def input_messages(span: Span) -> list[Message]:
    return _messages(span, conventions.INPUT_MESSAGES, "gen_ai.prompt", "user")


def output_messages(span: Span) -> list[Message]:
    found = _messages(span, conventions.OUTPUT_MESSAGES, "gen_ai.completion", "assistant")
    return found or _any_agent_answer(span)


def _any_agent_answer(span: Span) -> list[Message]:
    output = span.attributes.get("gen_ai.output")
    calls = [call for call in listed(output) if isinstance(call, dict) and "tool.name" in call]
    requests = [ToolRequest(None, str(call["tool.name"]), call.get("tool.args")) for call in calls]
    body = "" if requests else text(output) or ""
    return [Message("assistant", body, requests)] if body or requests else []


def _messages(span: Span, name: str, old_name: str, role: str) -> list[Message]:
    """By version, messages are in one attribute, in flattened attributes or in events."""
    for attrs in (span.attributes, *(event["attributes"] for event in span.events or ())):
        if (value := first(attrs, name, old_name)) is not None:
            return read_messages(value, role)
    if span.events and (found := _in_events(span.events, answers=role == "assistant")):
        return found
    if f"{old_name}.0.role" in span.attributes or f"{old_name}.0.content" in span.attributes:
        return [_flat(item, role) for item in unflatten(span.attributes, old_name)]
    return []


def _flat(item: Json, role: str) -> Message:
    message = _message(item.get("role", role), item.get("content"), item.get("tool_call_id"))
    message.requests += requests_of(unflatten(item, "tool_calls"))
    return message


def _in_events(events: list[Json], *, answers: bool) -> list[Message]:
    found = []
    for event in events:
        name, attrs = event["name"], event["attributes"]
        if answers and name == "gen_ai.choice":
            found.append(_message("assistant", attrs.get("message"), None))
        elif not answers and name.startswith("gen_ai.") and name.endswith(".message"):
            found.append(_message(name.split(".")[1], attrs.get("content"), attrs.get("id")))
    return found


def _message(role: object, content: object, call_id: object) -> Message:
    """Content is text, or JSON text that holds content blocks."""
    blocks = parsed(content)
    message = message_of(role, blocks, call_id) if isinstance(blocks, list) else None
    if message and (message.text or message.requests or any(r.text for r in message.replies)):
        return message
    return message_of(role, content, call_id)
