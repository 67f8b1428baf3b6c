"""Model Context Protocol clients and servers."""

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.meaning import Meaning, Phase


def describe(span: Span) -> Meaning | None:
    attrs = span.attributes
    if (method := attrs.get("mcp.method.name")) is None:
        return None
    if method != "tools/call":
        return Phase()
    call = genai.tool_call(span)
    if conventions.TOOL not in attrs:
        call.tool = call.tool.removeprefix("tools/call ")
    return call
