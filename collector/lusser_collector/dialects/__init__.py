"""The only code that knows other vendors' attribute names.

A dialect is a module with `describe(span)`, which says what a span of that vendor means, and
answers None for anyone else's. To add one, write its file and list it here.
"""

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.dialects import (
    adk,
    claude_code,
    crewai,
    genai,
    langchain,
    llama_index,
    mcp,
    openai_agents,
    openinference,
    openllmetry,
    pydantic_ai,
    smolagents,
    strands,
    vercel,
)
from lusser_collector.dialects.failures import unmarked_fault
from lusser_collector.dialects.labels import IDENTIFIERS, Labels, read_labels
from lusser_collector.dialects.meaning import Invocation, Meaning, ModelCall, Phase, ToolCall

__all__ = [
    "IDENTIFIERS",
    "IMPORT_SCOPE",
    "Invocation",
    "Labels",
    "Meaning",
    "ModelCall",
    "Phase",
    "ToolCall",
    "describe",
    "read_labels",
]

IMPORT_SCOPE = "lusser.import"  # of the spans that are made from transcripts and step logs

# A framework comes before the general convention that it refines.
_DIALECTS = (
    smolagents.describe,
    langchain.describe,
    openai_agents.describe,
    llama_index.describe,
    crewai.describe,
    openinference.describe,
    pydantic_ai.describe,
    openllmetry.describe,
    vercel.describe,
    strands.describe,
    adk.describe,
    claude_code.describe,
    mcp.describe,
    genai.describe,
)


def describe(span: Span) -> Meaning | None:
    """What the span says of an agent's work; None for any other span, such as an HTTP request."""
    for dialect in _DIALECTS:
        if meaning := dialect(span):
            if type(meaning) is ToolCall and not (meaning.fault or _states_its_status(span)):
                meaning.fault = unmarked_fault(span, meaning.result)
            return meaning
    return None


def _states_its_status(span: Span) -> bool:
    """Lusser's tracer and its importer have already decided whether the call failed."""
    return conventions.STATUS in span.attributes or span.scope.get("name") == IMPORT_SCOPE
