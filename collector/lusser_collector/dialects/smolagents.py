"""smolagents, as OpenInference traces it.

After a run raises, the instrumentor leaves its span open. That thread's later runs then join the
same trace, and are one run here.
"""

from lusser_collector.common.records import Span
from lusser_collector.dialects import openinference
from lusser_collector.dialects.meaning import Meaning, Phase
from lusser_collector.dialects.messages import read_messages
from lusser_collector.dialects.values import dig


def describe(span: Span) -> Meaning | None:
    if span.scope.get("name") != "openinference.instrumentation.smolagents":
        return None
    match span.attributes.get(openinference.KIND):
        case "TOOL":
            call = openinference.tool_call(span)
            if call.tool == "final_answer":  # how the framework ends a run; not the agent's step
                return Phase(call.fault)
            call.arguments = openinference.keyword_arguments(call.arguments)
            return call
        case "AGENT":
            agent = openinference.invocation(span, span.name.removesuffix(".run"))
            agent.input_messages = lambda span: read_messages(
                dig(span.attributes, "input.value", "task")
            )
            return agent
        case "CHAIN":
            # A model's error ends the run, and the instrumentor then never sends the agent's span.
            step = openinference.phase(span)
            step.fatal = "AgentGenerationError" in str(step.fault)
            return step
    return None
