"""Google's Agent Development Kit."""

from typing import Any

from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.failures import Fault, fault_in_result
from lusser_collector.dialects.meaning import Meaning, ModelCall, Phase, ToolCall
from lusser_collector.dialects.messages import read_messages
from lusser_collector.dialects.values import dig, listed, text

_SCOPE = "gcp.vertex.agent"
_PREFIX = _SCOPE + "."


def describe(span: Span) -> Meaning | None:
    attrs = span.attributes
    has_own_content = _PREFIX + "llm_request" in attrs  # Newer versions use GenAI's names.
    if not (has_own_content or _PREFIX + "event_id" in attrs or span.scope.get("name") == _SCOPE):
        return None
    meaning = genai.describe(span)
    if isinstance(meaning, ToolCall):
        if meaning.tool == "(merged tools)":  # one more span for calls that ran side by side
            return Phase()
        meaning.arguments = attrs.get(_PREFIX + "tool_call_args", meaning.arguments)
        meaning.result = text(attrs.get(_PREFIX + "tool_response", meaning.result))
        if meaning.arguments == meaning.result == "{}":  # content was switched off
            meaning.arguments = meaning.result = None
        if attrs.get("gen_ai.tool.description") == "Tool not found":
            meaning.fault = Fault("unknown_tool", f"Tool {meaning.tool} not found.")
        elif meaning.fault and meaning.fault.type == "TOOL_ERROR":  # The result says what it was.
            meaning.fault = fault_in_result(meaning.result or "") or meaning.fault
    elif isinstance(meaning, ModelCall) and has_own_content:
        meaning.input_messages = lambda _: read_messages(
            dig(attrs, _PREFIX + "llm_request", "contents")
        )
        meaning.instructions = lambda span: (
            text(dig(attrs, _PREFIX + "llm_request", "config", "system_instruction"))
            or genai.instructions(span)
        )
        meaning.tools = lambda span: _tools(span) or genai.tools(span)
        meaning.output_messages = lambda _: read_messages(
            dig(attrs, _PREFIX + "llm_response", "content"), "assistant"
        )
    return meaning


def _tools(span: Span) -> list[Any]:
    groups = listed(dig(span.attributes, _PREFIX + "llm_request", "config", "tools"))
    return [tool for group in groups for tool in listed(dig(group, "function_declarations"))]
