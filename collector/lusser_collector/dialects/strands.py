"""Strands Agents, which by default keeps a tool's arguments and result in events."""

from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.failures import Fault
from lusser_collector.dialects.meaning import Meaning, ToolCall
from lusser_collector.dialects.messages import text_of
from lusser_collector.dialects.values import parsed

_HIDDEN = "[REDACTED]"  # replaces content when recording is off


def describe(span: Span) -> Meaning | None:
    if not span.scope.get("name", "").startswith("strands"):
        return None
    call = genai.describe(span)
    if not isinstance(call, ToolCall):
        return call
    for event in span.events or ():
        if event["name"] == "gen_ai.tool.message" and call.arguments is None:
            call.arguments = event["attributes"].get("content")
        elif event["name"] == "gen_ai.choice" and call.result is None:
            call.result = event["attributes"].get("message")
    call.arguments = None if call.arguments == _HIDDEN else call.arguments
    call.result = None if call.result == _HIDDEN else text_of(parsed(call.result))
    if span.attributes.get("gen_ai.tool.status") == "error" and not call.fault:
        call.fault = Fault(None, call.result)
    return call
