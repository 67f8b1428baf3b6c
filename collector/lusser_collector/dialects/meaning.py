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
    is_wrapper: bool = False  # True if a span of the same tool inside it is the same call.
    fault_if_alone: Fault | None = None  # of a wrapper that holds no such span
    is_partial: bool = False  # True if only some of its arguments were recorded.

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

    @property
    def cached_tokens(self) -> int:
        return (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    def add_cache_to_input(self) -> None:
        """For a sender that counts cached tokens apart from the input."""
        if self.input_tokens is not None:
            self.input_tokens += self.cached_tokens

    def match_total(self, total: int | None) -> None:
        """A total of input, output and cached tokens shows that the input leaves out the cache."""
        if total == (self.input_tokens or 0) + (self.output_tokens or 0) + self.cached_tokens:
            self.add_cache_to_input()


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
    fails_call: bool = False  # whether its fault is that of the tool call around it
    agent: str | None = None  # for a framework that names the agent nowhere else
    is_unknown: bool = False  # whether it names an operation that no dialect knows


Meaning = ToolCall | ModelCall | Invocation | Phase
