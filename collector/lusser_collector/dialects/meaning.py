"""What a span can mean, in terms that belong to no vendor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lusser_collector.common.records import Span
from lusser_collector.dialects.failures import Fault
from lusser_collector.dialects.messages import Message
from lusser_collector.dialects.values import canonical_json

# Messages are most of a span's bytes and are seldom needed, so they are read on demand.
MessageReader = Callable[[Span], list[Message]]


def no_messages(span: Span) -> list[Message]:
    return []


def no_instructions(span: Span) -> str | None:
    return None


def no_tools(span: Span) -> list[Any]:
    return []


@dataclass(slots=True)
class ToolCall:
    tool: str
    call_id: str | None
    arguments: Any  # structure, JSON text or bare text
    result: str | None
    fault: Fault | None
    waiting: bool = False
    may_wait: bool = False  # True if it has no result, and so waits unless a model call follows.

    @property
    def identity(self) -> str | None:
        return canonical_json(self.arguments)


@dataclass(slots=True)
class ModelCall:
    model: str | None
    provider: str | None
    response_id: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    finish_reason: str | None
    fault: Fault | None
    input_messages: MessageReader = no_messages
    output_messages: MessageReader = no_messages
    # A system prompt that was recorded apart from the messages, as text for `read_instructions`.
    instructions: Callable[[Span], str | None] = no_instructions
    tools: Callable[[Span], list[Any]] = no_tools  # the definitions that the model was given
    cache_write_1h_tokens: int | None = None  # included in cache_write_tokens


@dataclass(slots=True)
class Invocation:
    agent: str | None
    fault: Fault | None
    input_messages: MessageReader = no_messages
    output_messages: MessageReader = no_messages
    fatal: bool = False  # whether a fault here ends the run, whatever the run's own span says


@dataclass(slots=True)
class Phase:
    """A span of the framework itself, such as a turn, a graph node or a built-in tool."""

    fault: Fault | None = None
    fatal: bool = False


Meaning = ToolCall | ModelCall | Invocation | Phase
