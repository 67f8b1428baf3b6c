"""The confidence sources of `lusser.agent`, applied to a framework's calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from lusser.agent import confidence as sources
from lusser.agent.openai_chat import decoded_tokens
from lusser.agent.replies import Message, Reply, ToolCall, as_object
from lusser.context.evidence import EVIDENCE, Rating, warn_of_no_confidence
from lusser.context.run import RunContext
from lusser.errors import UsageError, checked_number
from lusser.runtime.drivers import Driver
from lusser.telemetry.messages import read_messages
from lusser.tools import Tool
from lusser.util.values import to_text

Source = Literal["stated", "logprobs", "evidence"] | Callable[[ToolCall, list[Message]], Any]
KEPT_AS = "lusser_confidence"  # A reply's metadata has the ratings, so the framework saves them.
_SOURCES = ("stated", "logprobs", EVIDENCE)


@dataclass(frozen=True)
class Rater:
    source: Source
    ruled: Mapping[str, Tool]  # the tools that have rules, which say whether they only read

    def __post_init__(self) -> None:
        if not (callable(self.source) or self.source in _SOURCES):
            raise UsageError(
                f"A guard has no confidence source {self.source!r:.40}. "
                f"Use {', '.join(_SOURCES)} or a function."
            )

    @property
    def name(self) -> str:
        return "function" if callable(self.source) else self.source

    async def rate(
        self,
        run: RunContext,
        driver: Driver,
        calls: Sequence[ToolCall],
        asked: Callable[[], Mapping[str, Any]],
        tokens: Any = None,
    ) -> list[Rating]:
        """`asked` gives the `Content` that the model was sent. `tokens` are in OpenAI's shape."""
        if not calls:
            return []
        if self.source == "logprobs":
            return _from_tokens(calls, tokens)
        content = asked()
        tools = [*content.get("tools", ())]
        if self.source == "stated":
            schemas = {tool.get("name"): tool.get("parameters") or {} for tool in tools}
            return [Rating(sources.stated(it, schemas.get(it.name, {}))[1]) for it in calls]
        messages = [
            *read_messages(content.get("instructions"), "system"),
            *read_messages(content.get("messages"), "user"),
        ]
        if not callable(self.source):
            evidence = sources.evidence_in(run, messages, tools, self.ruled)
            return [evidence.rate(call.name, as_object(call.arguments)) for call in calls]
        ask = partial(sources.from_function, self.source, [*_as_chat(messages)])
        said = [await driver.consult(ask, call) for call in calls]
        return [Rating(checked_number("confidence", number, most=1)) for number in said]


def to_keep(calls: Iterable[ToolCall], ratings: Iterable[Rating]) -> dict[str, Any]:
    """Plain JSON, by the calls' ids."""
    pairs = zip(calls, ratings, strict=True)
    return {str(call.id): [rating.confidence, [*rating.signals]] for call, rating in pairs}


def kept_rating(metadata: Mapping[str, Any] | None, call_id: str | None) -> Rating | None:
    kept = (metadata or {}).get(KEPT_AS, {}).get(call_id)
    return Rating(*kept) if kept else None


def _from_tokens(calls: Sequence[ToolCall], tokens: Any) -> list[Rating]:
    decoded = [*decoded_tokens(tokens)] if isinstance(tokens, list) else None
    odds = sources.from_logprobs(Reply(calls=calls, logprobs=decoded))
    if all(number is None for number in odds):
        warn_of_no_confidence(
            'the model gave no log-probabilities for it. Use confidence="evidence" with this model'
        )
    return [*map(Rating, odds)]


def _as_chat(messages: Iterable[Message]) -> Iterable[Message]:
    """A function gets its messages in one shape, from an `Agent` and from every framework."""
    for message in messages:
        texts, calls = [], []
        for part in message["parts"]:
            if part["type"] == "text":
                texts.append(to_text(part["content"]))
            elif part["type"] == "tool_call":
                function = {"name": part["name"], "arguments": to_text(part["arguments"])}
                calls.append({"id": part["id"], "type": "function", "function": function})
            elif part["type"] == "tool_call_response":
                result = to_text(part["response"])
                yield {"role": "tool", "tool_call_id": part["id"], "content": result}
        if texts or calls:
            said = {"role": message["role"], "content": "\n".join(texts) or None}
            yield said | {"tool_calls": calls} if calls else said
