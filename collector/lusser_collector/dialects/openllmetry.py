"""OpenLLMetry, Traceloop's instrumentors and decorators."""

from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.langchain import unwrap_tool_message
from lusser_collector.dialects.meaning import Invocation, Meaning, ToolCall
from lusser_collector.dialects.messages import Message, read_messages
from lusser_collector.dialects.values import dig, first, parsed, text


def describe(span: Span) -> Meaning | None:
    attrs = span.attributes
    match attrs.get("traceloop.span.kind"):
        case "tool":
            return _tool_call(span)
        case "workflow" | "agent":
            agent = text(first(attrs, "gen_ai.agent.name", "traceloop.entity.name"))
            return Invocation(agent, read_fault(span), _input_messages, _output_messages)
    return None


def _tool_call(span: Span) -> ToolCall:
    attrs, call = span.attributes, genai.tool_call(span)
    call.tool = text(first(attrs, "gen_ai.tool.name", "traceloop.entity.name")) or call.tool
    call.arguments = call.arguments or attrs.get("traceloop.entity.input")
    call.result = call.result or text(attrs.get("traceloop.entity.output"))
    # Arguments and result are wrapped with ids that differ by call, which would hide a loop.
    envelope = parsed(call.arguments)
    if isinstance(envelope, dict) and "input_str" in envelope:
        call.call_id = call.call_id or text(dig(envelope, "kwargs", "tool_call_id"))
        call.arguments = first(envelope, "inputs", "input_str")
    elif isinstance(envelope, dict) and envelope.keys() == {"args", "kwargs"}:
        call.arguments = envelope if envelope["args"] else envelope["kwargs"]
    envelope = parsed(call.result)
    if isinstance(envelope, dict) and envelope.keys() == {"output", "kwargs"}:
        call.result = text(envelope["output"])
        unwrap_tool_message(call, dig(envelope, "output", "kwargs"))
    return call


def _input_messages(span: Span) -> list[Message]:
    value = first(span.attributes, "gen_ai.task.input", "traceloop.entity.input")
    return read_messages(dig(value, "inputs") or value, "user") or genai.input_messages(span)


def _output_messages(span: Span) -> list[Message]:
    value = first(span.attributes, "gen_ai.task.output", "traceloop.entity.output")
    return read_messages(dig(value, "outputs") or value, "assistant") or genai.output_messages(span)
