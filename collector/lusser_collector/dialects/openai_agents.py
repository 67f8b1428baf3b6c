"""The OpenAI Agents SDK, as OpenInference traces it."""

from lusser_collector.dialects import openinference
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.meaning import Meaning, Phase
from lusser_collector.records import Span


def describe(span: Span) -> Meaning | None:
    if span.scope.get("name") != "openinference.instrumentation.openai_agents":
        return None
    given = span.attributes
    match given.get(openinference.KIND):
        case "AGENT" if not given.keys() & {"agent.name", "graph.node.id"}:
            return openinference.invocation(span, None)  # the workflow around the agents
        # When a run raises, the workflow's span stays OK: the error is on a turn or an agent.
        case "AGENT":
            agent = openinference.invocation(span, span.name)
            agent.fatal = True
            return agent
        case "CHAIN" | "GUARDRAIL":
            return Phase(read_fault(span), fatal=True)
    return None
