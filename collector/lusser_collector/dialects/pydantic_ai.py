"""Pydantic AI."""

from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.failures import Fault
from lusser_collector.dialects.meaning import Invocation, Meaning, ToolCall, no_messages
from lusser_collector.dialects.messages import Message, read_messages
from lusser_collector.dialects.values import count, text

_DEFERRED = ('{"calls":[],"approvals":[{', '{"calls":[{"tool_name":')  # the result of a paused run


def describe(span: Span) -> Meaning | None:
    if span.scope.get("name") != "pydantic-ai":
        return None
    attrs = span.attributes
    meaning = genai.invocation(span) if "agent_name" in attrs else genai.describe(span)
    if isinstance(meaning, Invocation):
        meaning.agent = meaning.agent or text(attrs.get("agent_name"))
        meaning.input_messages, meaning.output_messages = _input_messages, _output_messages
        if str(attrs.get("final_result")).startswith(_DEFERRED):
            meaning.fault, meaning.output_messages = Fault("ApprovalRequired", None), no_messages
    elif isinstance(meaning, ToolCall):
        # Instrumentation versions 1 and 2 have names of their own.
        meaning.arguments = attrs.get("tool_arguments", meaning.arguments)
        meaning.result = text(attrs.get("tool_response", meaning.result))
        if "pydantic_ai.tool.deferral.name" in attrs:
            meaning.waiting, meaning.fault = True, None
        elif meaning.fault and attrs.get("pydantic_ai.tool.failure_stage") == "validation":
            meaning.fault = Fault("invalid_arguments", meaning.fault.message)
    return meaning


def _input_messages(span: Span) -> list[Message]:
    messages = read_messages(span.attributes.get("pydantic_ai.all_messages"))
    start = count(span.attributes.get("pydantic_ai.new_message_index")) or 0
    return [message for message in messages[start:] if message.role == "user" and message.text][:1]


def _output_messages(span: Span) -> list[Message]:
    return read_messages(text(span.attributes.get("final_result")), "assistant")
