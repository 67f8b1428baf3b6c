"""CrewAI, as OpenInference traces it: by wrapping its methods, or by listening to its events."""

import re

from lusser_collector.common.records import Span
from lusser_collector.dialects import openinference
from lusser_collector.dialects.failures import Fault, read_fault
from lusser_collector.dialects.meaning import Invocation, Meaning
from lusser_collector.dialects.messages import Message, read_messages
from lusser_collector.dialects.parts import requests_of
from lusser_collector.dialects.values import dig, first, parsed, text

_UNNAMED = re.compile(r"(?:Crew|Flow)_[0-9a-f-]{36}|crew", re.I)  # The id differs in every run.
_NO_SUCH_TOOL = re.compile(r"Tool (?:\S+ )?not found")


def describe(span: Span) -> Meaning | None:
    if not str(span.scope.get("name")).startswith("openinference.instrumentation.crewai"):
        return None
    attrs, name = span.attributes, span.name.partition(".")[0]
    match attrs.get(openinference.KIND):
        case "CHAIN" if "crew_id" in attrs:
            crew = None if _UNNAMED.fullmatch(name) else name
            return Invocation(crew, read_fault(span), _task, _answer)
        case "AGENT":
            role = text(attrs.get("graph.node.id")) or name
            return Invocation(role, read_fault(span), _task, _answer)
        case "TOOL":
            step = openinference.tool_call(span)
            if _NO_SUCH_TOOL.match(step.result or ""):  # The event listener marks this as OK.
                step.fault = Fault("unknown_tool", step.result)
            return step
        case "LLM":
            call = openinference.model_call(span)
            flattened = call.output_messages
            call.output_messages = lambda span: _requests(span) or flattened(span)
            return call
    return None


def _task(span: Span) -> list[Message]:
    attrs = span.attributes
    task = first(attrs, "task_description") or dig(attrs, "crew_tasks", 0, "description")
    return read_messages(task, "user")


def _answer(span: Span) -> list[Message]:
    output = openinference.content(span, "output.value")
    answer = dig(output, "raw") if isinstance(parsed(output), dict) else output
    return [Message("assistant", text(answer) or "")] if answer else []


def _requests(span: Span) -> list[Message]:
    output = parsed(openinference.content(span, "output.value"))
    requests = requests_of(output) if isinstance(output, list) else []
    return [Message("assistant", "", requests)] if requests else []
