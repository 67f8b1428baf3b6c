"""What a span can mean, in terms that belong to no vendor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lusser_collector.common import quick_json
from lusser_collector.common.records import Span
from lusser_collector.content.expanding import SplitText
from lusser_collector.dialects.failures import Fault
from lusser_collector.dialects.messages import Message
from lusser_collector.dialects.values import text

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
    may_wait: bool = False  # it waits if no model call follows; otherwise it returned nothing

    @property
    def identity(self) -> str | None:
        """The arguments as JSON text that is equal for equal arguments."""
        value = str(self.arguments) if type(self.arguments) is SplitText else self.arguments
        if value is None:
            return None
        try:
            if type(value) is str:
                value = quick_json.loads(value)
            return quick_json.dumps_sorted(value).decode()
        except ValueError:
            return quick_json.dumps(text(self.arguments)).decode()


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
    asked: MessageReader = no_messages
    answered: MessageReader = no_messages
    # A system prompt that was recorded apart from the messages, as text for `read_instructions`.
    instructions: Callable[[Span], str | None] = no_instructions
    tools: Callable[[Span], list[Any]] = no_tools  # the definitions that the model was given
    cache_write_1h_tokens: int | None = None  # part of the cache writes


@dataclass(slots=True)
class Invocation:
    agent: str | None
    fault: Fault | None
    asked: MessageReader = no_messages
    answered: MessageReader = no_messages
    fatal: bool = False  # whether a fault here ends the run, whatever the run's own span says


@dataclass(slots=True)
class Phase:
    """A part of a framework's own machinery: a turn, a graph node, a built-in tool."""

    fault: Fault | None = None
    fatal: bool = False


Meaning = ToolCall | ModelCall | Invocation | Phase
