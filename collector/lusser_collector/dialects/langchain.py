"""LangChain and LangGraph, as OpenInference traces them."""

from lusser_collector.common.records import Span
from lusser_collector.dialects import genai, openinference
from lusser_collector.dialects.failures import Fault
from lusser_collector.dialects.meaning import Meaning, ToolCall
from lusser_collector.dialects.messages import text_of
from lusser_collector.dialects.values import dig, first, parsed, text

_GRAPHS = ("LangGraph", "AgentExecutor")  # as they are named by default


def describe(span: Span) -> Meaning | None:
    if span.scope.get("name") != "openinference.instrumentation.langchain":
        return None
    attrs = span.attributes
    metadata = parsed(attrs.get("metadata"))
    metadata = metadata if isinstance(metadata, dict) else {}
    match attrs.get(openinference.KIND):
        case "TOOL":
            call = openinference.tool_call(span)
            call.call_id = call.call_id or text(metadata.get("lc_tool_call_id"))
            unwrap_tool_message(call, dig(call.result, "data"))
            return call
        case "LLM":
            model = openinference.model_call(span)
            model.response_id = text(dig(attrs, "output.value", "llm_output", "id"))
            return model
        # A graph is a CHAIN like its nodes, and a node with "agent" in its name is an AGENT.
        case "CHAIN" | "AGENT" if "langgraph_node" not in metadata and (
            span.parent_span_id is None
            or span.name in _GRAPHS
            or metadata.keys() & {"lc_agent_name", "ls_integration"}
        ):
            return openinference.invocation(span, text(metadata.get("lc_agent_name")) or span.name)
        case "AGENT" if span.name != metadata.get("lc_agent_name"):
            return openinference.phase(span)
        case None:
            return _in_genai_names(span)
    return None


def _in_genai_names(span: Span) -> Meaning | None:
    """The instrumentor can be set to use only GenAI's names, which have none for a graph."""
    meaning = genai.describe(span)
    if isinstance(meaning, ToolCall):
        unwrap_tool_message(meaning, dig(meaning.result, "data"))
    elif meaning is None and (span.parent_span_id is None or span.name in _GRAPHS):
        meaning = genai.invocation(span)
        meaning.agent = span.name
    return meaning


def unwrap_tool_message(call: ToolCall, message: object) -> None:
    """A tool's result comes wrapped in a ToolMessage, whose ids differ from call to call."""
    if isinstance(message, dict) and "tool_call_id" in message:
        call.call_id = call.call_id or text(message["tool_call_id"])
        call.result = text_of(first(message, "content"))
        if message.get("status") == "error" and not call.fault:
            call.fault = Fault(None, call.result)
