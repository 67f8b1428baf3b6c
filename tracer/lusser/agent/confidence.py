"""How sure a model is of a call. Where a source has nothing to go on, it gives None."""

import copy
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

from lusser.agent.replies import Message, Reply, ToolCall, as_object
from lusser.context.evidence import EVIDENCE, RunEvidence, without_requests
from lusser.context.run import RunContext
from lusser.runtime.scope import enclosing_call
from lusser.tools import Tool
from lusser.util.values import canonical, to_text

Schema = Mapping[str, Any]
SOURCES = ("stated", "logprobs", "agreement", EVIDENCE)
_STATED = {
    "type": "number",
    "minimum": 0,
    "maximum": 1,
    "description": "The probability that this is the right tool, with the right arguments.",
}
_decoder = json.JSONDecoder()


def asking_to_state(schema: Schema) -> dict[str, Any]:
    """A tool's schema, with one more argument."""
    field = stated_field(schema)
    properties = {**schema.get("properties", {}), field: dict(_STATED)}
    return {**schema, "properties": properties, "required": [*schema.get("required", ()), field]}


def stated(call: ToolCall, schema: Schema) -> tuple[str, float | None]:
    """The arguments without the stated confidence, and that confidence."""
    arguments = as_object(call.arguments)
    if arguments is None or stated_field(schema) not in arguments:
        return to_text(call.arguments), None
    said, number = arguments.pop(stated_field(schema)), math.nan
    with suppress(TypeError, ValueError, OverflowError):
        number = math.nan if isinstance(said, bool) else float(said)
    return json.dumps(arguments), number if 0 <= number <= 1 else None


def stated_field(schema: Schema) -> str:
    name = "confidence"
    while name in schema.get("properties", ()):
        name = f"call_{name}"
    return name


def from_logprobs(reply: Reply) -> list[float | None]:
    """For each call, the probability of the tokens that spell its name and its arguments."""
    tokens = reply.logprobs or ()
    text = "".join(token for token, _ in tokens)
    ends = [*accumulate(len(token) for token, _ in tokens)]
    found: list[float | None] = []
    after = 0
    for call in reply.calls:
        places = _places(call, text, after)
        total = sum(
            logprob
            for (token, logprob), end in zip(tokens, ends, strict=True)
            # A token that is only the start of a character has no text of its own.
            if any(end - len(token) < stop and end + (not token) > start for start, stop in places)
        )
        found.append(math.exp(min(total, 0)) if places and not math.isnan(total) else None)
        after = max([after, *(stop for _, stop in places)])
    return found


def _places(call: ToolCall, text: str, after: int) -> list[tuple[int, int]]:
    """Servers write arguments afresh, so they are found by their value, not by their spelling."""
    wanted = as_object(call.arguments)
    for brace in re.compile("{").finditer(text, after):
        start = brace.start()
        if wanted is None:
            spelled = to_text(call.arguments)
            stop = start + len(spelled) if text.startswith(spelled, start) else None
        else:
            stop = _end_of(wanted, text, start)
        if stop:
            name = text.rfind(call.name, after, start)
            name = name if name >= 0 else text.find(call.name, stop)
            return [(name, name + len(call.name)), (start, stop)] if name >= 0 else []
    return []


def _end_of(wanted: dict[str, Any], text: str, start: int) -> int | None:
    try:
        value, stop = _decoder.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    return stop if value == wanted else None


def agreement(call: ToolCall, others: Sequence[Reply]) -> float:
    """The share of all samples, its own included, that make the same call."""
    same = [_identity(call) in map(_identity, other.calls) for other in others if not other.cut_off]
    return (1 + sum(same)) / (1 + len(others))


def from_function(source: Callable[..., Any], messages: list[Message], call: ToolCall) -> Any:
    """It gets copies, so it cannot change what runs. Unreadable arguments come as none."""
    return source(replace(call, arguments=as_object(call.arguments) or {}), copy.deepcopy(messages))


def evidence_in(
    run: RunContext, messages: list[Message], definitions: Any, tools: Mapping[str, Tool]
) -> RunEvidence:
    """Built afresh from the model's own messages, which outlast a pause and span the turns."""
    evidence = RunEvidence(tools)
    evidence.hear("system", definitions)
    if enclosing_call() is None:
        run.state.top_messages = messages
    elif run.state.top_messages:
        evidence.read(run.state.top_messages)
        messages = without_requests(messages)
    evidence.read(messages, with_calls=True)
    return evidence


def _identity(call: ToolCall) -> tuple[str, str]:
    arguments = as_object(call.arguments)
    return call.name, to_text(call.arguments) if arguments is None else canonical(arguments)
