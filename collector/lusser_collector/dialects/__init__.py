"""The only code that knows other vendors' attribute names.

A dialect is a module with `describe(span)`, which says what a span of that vendor means, and
answers None for anyone else's. To add one, write its file and list it here.
"""

from lusser_collector.common.records import Span
from lusser_collector.dialects import (
    adk,
    genai,
    langchain,
    mcp,
    openai_agents,
    openinference,
    openllmetry,
    pydantic_ai,
    smolagents,
    strands,
    vercel,
)
from lusser_collector.dialects.labels import IDENTIFIERS, Labels, read_labels
from lusser_collector.dialects.meaning import Invocation, Meaning, ModelCall, Phase, ToolCall

__all__ = [
    "IDENTIFIERS",
    "Invocation",
    "Labels",
    "Meaning",
    "ModelCall",
    "Phase",
    "ToolCall",
    "describe",
    "read_labels",
]

# A framework comes before the general convention that it refines.
_DIALECTS = (
    smolagents.describe,
    langchain.describe,
    openai_agents.describe,
    openinference.describe,
    pydantic_ai.describe,
    openllmetry.describe,
    vercel.describe,
    strands.describe,
    adk.describe,
    mcp.describe,
    genai.describe,
)


def describe(span: Span) -> Meaning | None:
    """What the span says of an agent's work; None for any other span, such as an HTTP request."""
    for dialect in _DIALECTS:
        if meaning := dialect(span):
            return meaning
    return None
