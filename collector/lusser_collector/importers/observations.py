"""Spans and scores as tracing platforms export them, and the OpenTelemetry spans they become."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from lusser.rules import conventions as names
from lusser_collector.common.records import STATUS_ERROR, Json, Score, ScoreSource
from lusser_collector.dialects.messages import read_message, read_messages, unwrapped
from lusser_collector.dialects.usage import token_counts
from lusser_collector.dialects.values import number
from lusser_collector.errors import BadInput
from lusser_collector.importers.items import Spans
from lusser_collector.importers.json_values import dig, parse_json, parse_literal, to_text
from lusser_collector.importers.runs import attributes, digest
from lusser_collector.importers.value_parsing import label
from lusser_collector.otlp.decode import EPOCH

Kind = Literal["agent", "model", "tool"]

_EXCEPTION = re.compile(r"([A-Z]\w+(?:Error|Exception|Interrupt))[(:]")


@dataclass(kw_only=True)
class Observation:
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str | None
    kind: Kind | None
    start_ns: int | None
    end_ns: int | None
    input: Any = None
    output: Any = None
    error: str | None = None
    call_id: str | None = None
    model: Json = field(default_factory=dict)  # from `model_attributes`
    labels: Json = field(default_factory=dict)  # from `label_attributes`
    events: Any = None  # as OTLP/JSON

    def spans(self, place: str, platform: str) -> Spans:
        is_root = self.parent_id is None
        given = {
            names.START_UNKNOWN: self.start_ns is None or None,
            names.DURATION_UNKNOWN: None in (self.start_ns, self.end_ns) or None,
            **(self._of_run() if is_root else {}),
            **self._of_kind(),
            **{key: value for key, value in self.labels.items() if value is not None},
        }
        span = {
            "traceId": self.trace_id,
            "spanId": self.span_id,
            "parentSpanId": self.parent_id,
            "name": self.name,
            "kind": "internal",
            "startTimeUnixNano": self.start_ns,
            "endTimeUnixNano": self.end_ns or self.start_ns,
            "events": self.events,
        }
        if self.error:
            span["status"] = {"code": STATUS_ERROR, "message": self.error}
            given[names.ERROR_TYPE] = (raised := _EXCEPTION.match(self.error)) and raised[1]
        span["attributes"] = attributes(given)
        return Spans(place, None, {"name": f"lusser.import.{platform}"}, [span], first=None)

    def _of_run(self) -> Json:
        is_call = self.kind in ("model", "tool")
        return {
            names.AGENT: self.name,
            names.INPUT: None if is_call else _said(self.input, "user"),
            names.OUTPUT: None if is_call else _said(self.output, "assistant"),
        }

    def _of_kind(self) -> Json:
        if self.kind == "model":
            return {
                names.OPERATION: names.CHAT,
                names.INPUT_MESSAGES: to_text(self.input),
                names.OUTPUT_MESSAGES: to_text(self.output),
                **self.model,
            }
        if self.kind == "tool":
            return self._of_tool()
        agent = {names.OPERATION: names.INVOKE_AGENT, names.AGENT: self.name}
        content = {"input.value": to_text(self.input), "output.value": to_text(self.output)}
        return content | (agent if self.kind == "agent" else {})

    def _of_tool(self) -> Json:
        arguments, result, call_id = structure(self.input), self.output, self.call_id
        if isinstance(inner := structure(only(arguments, "input")), dict):  # LangChain's wrapper
            arguments = inner
        if dig(arguments, "type") == "tool_call" and "args" in arguments:
            arguments, call_id = arguments["args"], call_id or label(arguments.get("id"))
        if is_tool_message(result) and (message := read_message(result)) and message.replies:
            reply = message.replies[0]
            result, call_id = reply.text, call_id or reply.call_id
            self.error = self.error or ((reply.text or "error") if reply.failed else None)
        return {
            names.OPERATION: names.EXECUTE_TOOL,
            names.TOOL: self.name,
            names.CALL_ID: call_id,
            names.ARGUMENTS: to_text(arguments),
            names.RESULT: to_text(result),
        }


def _said(value: Any, role: str) -> str | None:
    """The words in a run's input or output. With None, its model calls supply them."""
    if isinstance(value, dict) and len(value) == 1:
        [inner] = value.values()
        value = inner if isinstance(inner, str) else value
    if isinstance(value, str):
        return value or None
    whole = to_text(value)
    texts = [one.text for one in read_messages(whole, role) if one.role == role and one.text]
    return texts[-1] if texts and (texts[-1] != whole or role == "assistant") else None


def is_tool_message(value: Any) -> bool:
    """Whether this is the message in which LangChain wraps a tool's result."""
    return isinstance(value, dict) and "tool_call_id" in unwrapped(value)


def structure(value: Any) -> Any:
    """Tables hold objects as JSON text, or as Python prints them."""
    return parse_literal(parse_json(value)) if isinstance(value, str) else value


def fields(value: Any) -> Json:
    return value if isinstance(value := structure(value), dict) else {}


def only(value: Any, key: str) -> Any:
    """What is under the key, if the value holds nothing else. Otherwise the value."""
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value


def hex_id(value: Any, digits: int) -> str:
    """An id stays as it is if OpenTelemetry allows it, so that it is the same in both tools."""
    if not (given := label(value)):
        raise BadInput("This record lacks its own id or its trace's. Export it with its ids.")
    bare = given.lower().replace("-", "").removeprefix("0x").removeprefix("tr")
    return bare if re.fullmatch(f"[0-9a-f]{{{digits}}}", bare) else digest(given)[:digits]


def model_attributes(model: Any, usage: Any, *, cost: Any = None, provider: Any = None) -> Json:
    """`usage` is in any provider's shape."""
    counts = token_counts(usage)
    return {
        names.MODEL: label(model),
        names.PROVIDER: label(provider),
        names.INPUT_TOKENS: counts["input_tokens"],
        names.OUTPUT_TOKENS: counts["output_tokens"],
        names.CACHE_READ_TOKENS: counts["cache_read_tokens"],
        names.CACHE_WRITE_TOKENS: counts["cache_write_tokens"],
        names.CACHE_WRITE_1H_TOKENS: counts["cache_write_1h_tokens"],
        names.COST: number(cost) or None,  # Platforms write 0 for a model that they cannot price.
    }


def token_usage(read: Any, written: Any, cache_read: Any = None, cache_write: Any = None) -> Json:
    """`read` includes the cached tokens."""
    details = {"cached_tokens": cache_read, "cache_write_tokens": cache_write}
    return {"prompt_tokens": read, "completion_tokens": written, "prompt_tokens_details": details}


def label_attributes(
    *, user: Any, conversation: Any, version: Any, environment: Any, metadata: Mapping[str, Any]
) -> Json:
    plain = {key: it for key, it in metadata.items() if isinstance(it, str | int | float)}
    return {
        names.PRINCIPAL: label(user),
        names.CONVERSATION: label(conversation),
        names.VERSION: label(version),
        "deployment.environment.name": label(environment),
        **{names.RUN_ATTRIBUTE_PREFIX + key: value for key, value in plain.items()},
    }


def scores(
    name: Any,
    value: Any,
    *,
    at_ns: int | None,
    trace_id: str = "",
    span_id: str | None = None,
    word: Any = None,
    comment: Any = None,
    source: ScoreSource = "program",
    scored_by: Any = None,
) -> Iterator[Score]:
    """None for a score with no result, and one for each part of an object."""
    parts = value if isinstance(value, dict) else {None: value}
    for part, result in parts.items():
        if isinstance(result, str):  # A table holds numbers as text.
            with suppress(ValueError):
                result = {"true": True, "false": False}.get(result.lower(), result)
                result = float(result)
        if result in ("", None) or result != result:
            result = None
        if result is not None or label(word):
            yield Score(
                run_id=trace_id,
                name=".".join(filter(None, [label(name), part])),
                value=result if isinstance(result, int | float) else to_text(result),
                label=label(word),
                comment=label(comment),
                span_id=span_id,
                source=source,
                scored_by=label(scored_by),
                scored_at=EPOCH + timedelta(microseconds=(at_ns or 0) // 1000),
            )
