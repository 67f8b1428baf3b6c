"""The OpenAI Agents SDK, as OpenInference traces it."""

import re

from lusser_collector.common.records import Span
from lusser_collector.dialects import genai, openinference
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.meaning import Invocation, Meaning, Phase, ToolCall
from lusser_collector.dialects.messages import read_messages
from lusser_collector.dialects.values import dig

_HAND_OFF = "handoff to "


def describe(span: Span) -> Meaning | None:
    if span.scope.get("name") != "openinference.instrumentation.openai_agents":
        return None
    attrs = span.attributes
    match attrs.get(openinference.KIND):
        case "AGENT" if not attrs.keys() & {"agent.name", "graph.node.id"}:
            return openinference.invocation(span, None)  # the workflow around the agents
        # When a run raises, the workflow's span stays OK: the error is on a turn or an agent.
        case "AGENT":
            agent = openinference.invocation(span, span.name)
            agent.fatal = True
            return agent
        case "CHAIN" | "GUARDRAIL":
            return Phase(read_fault(span), fatal=True)
        case "TOOL" if "tool.name" not in attrs and span.name.startswith(_HAND_OFF):
            # The model calls a hand-off by this name, unless the application chose another.
            target = re.sub(r"\W", "_", span.name.removeprefix(_HAND_OFF)).lower()
            return ToolCall(f"transfer_to_{target}", None, None, None, read_fault(span))
        case "TOOL" if "input.value" in attrs and "output.value" not in attrs:
            call = openinference.tool_call(span)
            call.may_wait = call.arguments is not None and not call.fault
            return call
        case "LLM" if "llm.output_messages.0.message.role" not in attrs:  # a streamed chat
            model = openinference.model_call(span)
            model.output_messages = lambda _: read_messages(
                dig(attrs, "output.value", 0, "output"), "assistant"
            )
            return model
        case None:  # the instrumentor was set to use GenAI's names only
            meaning = genai.describe(span) or Phase(read_fault(span))
            if isinstance(meaning, Invocation | Phase):
                meaning.fatal = True
            return meaning
    return None
