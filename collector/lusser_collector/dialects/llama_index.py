"""LlamaIndex, as OpenInference traces it. Each span is named after a class and a method."""

import re

from lusser_collector.common.records import Span
from lusser_collector.dialects import openinference
from lusser_collector.dialects.failures import Fault, read_fault
from lusser_collector.dialects.meaning import Invocation, Meaning, ToolCall
from lusser_collector.dialects.messages import text_of
from lusser_collector.dialects.values import dig, parsed, python_literal, text

# Any method of a model has the kind LLM, but only these send a request.
_REQUEST = re.compile(r"\._?a?(?:stream_?)?(?:chat|complete|(?:structured_)?predict|stream$)")
_AGENT = re.compile(r"(?:\w*Agent|AgentWorkflow)\.run")
# The workflow's events are recorded as Python prints them.
_AGENT_NAME = re.compile(r"current_agent_name='([^']{1,100})'\)")
_CALL = re.compile(r"ToolCall\(tool_name='([^']+)', tool_kwargs=(.*?)(?:, tool_id='([^']*)'\))?$")


def describe(span: Span) -> Meaning | None:
    if span.scope.get("name") != "openinference.instrumentation.llama_index":
        return None
    match span.attributes.get(openinference.KIND):
        case "LLM" if not _REQUEST.search(span.name):
            return openinference.phase(span)
        case "TOOL":
            return _tool_call(span)
        case "CHAIN" if _AGENT.fullmatch(span.name):
            return Invocation(None, read_fault(span))
        case "CHAIN" if span.name.endswith(".call_tool"):
            return _requested_call(span)
        case "CHAIN" if span.name.endswith(".setup_agent"):
            phase, named = openinference.phase(span), _AGENT_NAME.search(_event(span)[-200:])
            phase.agent = named[1] if named else None
            return phase
    return None


def _event(span: Span) -> str:
    return text(dig(span.attributes, "input.value", "ev")) or ""


def _tool_call(span: Span) -> ToolCall:
    call = openinference.tool_call(span)
    call.is_wrapper = span.name.endswith(".__call__")
    call.arguments = openinference.keyword_arguments(call.arguments)
    output = parsed(call.result)
    if isinstance(output, dict) and "raw_output" in output:
        blocks = output.get("blocks") or output.get("content")
        call.result = text_of(blocks) if blocks else text(output["raw_output"])
        if output.get("is_error") is True:
            call.fault = call.fault or Fault(None, call.result)
    return call


def _requested_call(span: Span) -> ToolCall | None:
    """The only span of a call to an unknown tool. For a known tool, it holds the tool's span."""
    if not (found := _CALL.match(_event(span))):
        return None
    arguments = python_literal(found[2])
    arguments = arguments if isinstance(arguments, dict) else None
    call = ToolCall(found[1], found[3], arguments, None, read_fault(span), is_wrapper=True)
    call.fault_if_alone = Fault("unknown_tool", f"Tool {call.tool} not found.")
    return call
