"""A run that was not recorded as spans, and the spans that it becomes."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from lusser.rules import conventions as names
from lusser_collector.common.records import STATUS_ERROR, Json, Score
from lusser_collector.importers.json_values import json_text
from lusser_collector.otlp.decode import EPOCH
from lusser_collector.otlp.scores import attributes_of

_TICK_NS = 1000  # the gap between events that have no time
PART_GAP_NS = 10**10  # the gap between the parts of a run that have no time
_INTERNAL, _CLIENT = 1, 3


@dataclass(kw_only=True)
class Timed:
    start_ns: int | None = None
    duration_ns: int | None = None


@dataclass(kw_only=True)
class ImportedStep(Timed):
    tool: str
    number: int = 0
    arguments: Any = None  # parsed, or the text that would not parse
    call_id: str | None = None
    result: str | None = None
    confidence: float | None = None
    read_only: bool | None = None
    failure: str | None = None
    error: str | None = None
    invalid_arguments: list[str] | None = None
    waiting: bool = False  # whether the log ends before its result


@dataclass(kw_only=True)
class ImportedModelCall(Timed):
    prompt: list[tuple[str, str]]  # the role and text of each message since the call before
    said: str
    details: dict[str, Any]  # span attributes: the model, tokens, cost
    error: str | None = None


@dataclass(kw_only=True)
class ImportedRun(Timed):
    agent: str
    run_id: str | None = None  # where the file has a name for it that people use
    open_ended: bool = False  # whether another file may hold more of it, under the same run_id
    identity: Any = None  # what sets it apart from a run with the same text, such as its trial
    trace_id: str | None = None  # for a run that keeps its id while its file grows
    may_be_copy: bool = False  # whether to leave it out if the import has had that id already
    keys: tuple[str, ...] = ()  # names by which its parts find it, such as its session
    part_of: tuple[str, ...] = ()  # the keys of the run that it belongs to, the surest first
    position: int = 0  # puts parts that have no times in order
    version: str | None = None
    task: str | None = None
    conversation: str | None = None
    input: str | None = None
    output: str | None = None
    expected_tools: list[str] | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    ending: str | None = None
    reason: str | None = None
    success: bool | None = None  # someone else's verdict
    judged_by: str | None = None
    note: str | None = None
    scores: list[Score] = field(default_factory=list)  # which get the run's id later
    instructions: str | None = None  # a system prompt that the file keeps apart from the messages
    tools: list[Any] | None = None  # the definitions that the model was given
    unread: list[str] = field(default_factory=list)  # a name for each call that was not read
    events: list[ImportedStep | ImportedModelCall] = field(default_factory=list)
    pending_messages: list[tuple[str, str]] = field(
        default_factory=list
    )  # the messages since the last model call

    def size(self) -> int:
        """Roughly, in bytes of spans."""
        return 300 * (len(self.events) + 2) + len(repr(self))

    def fingerprint(self) -> str:
        """Equal whenever the same run is read, from whatever file."""
        if self.open_ended:
            return digest(self.run_id, self.agent, self.version)
        content = [
            (event.tool, event.arguments, event.call_id, event.result, event.start_ns)
            if isinstance(event, ImportedStep)
            else (_without_results(event.prompt), event.said, event.start_ns)
            for event in self.events
        ]
        about = self.agent, self.version, self.task, self.identity, self.success
        return digest(about, content, _without_results(self.pending_messages))


def _without_results(messages: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Leaves out results without a call, so that a run's id is the same in every release."""
    return [message for message in messages if message[0] != "tool"]


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=list).encode()).hexdigest()[:32]


def attributes(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": json_text(value) if isinstance(value, dict) else value}
        for key, value in values.items()
        if value is not None
    ]


def run_spans(run: ImportedRun, trace_id: str) -> Iterator[Json]:
    """As OTLP/JSON."""
    shared = {
        names.RUN_ID: run.run_id,
        names.AGENT: run.agent,
        names.VERSION: run.version,
        names.TASK: run.task,
    }
    root_id = digest(trace_id)[:16]
    known = [event.start_ns for event in run.events if event.start_ns is not None]
    begun = run.start_ns if run.start_ns is not None else min(known, default=None)

    def span(key: Any, name: str, start: int, timed: Timed, values: Mapping[str, Any]) -> Json:
        unknown = {
            names.START_UNKNOWN: timed.start_ns is None or None,
            names.DURATION_UNKNOWN: timed.duration_ns is None or None,
        }
        return {
            "traceId": trace_id,
            "spanId": digest(trace_id, key)[:16] if key else root_id,
            "parentSpanId": root_id if key else None,
            "name": name,
            "kind": _CLIENT if isinstance(timed, ImportedModelCall) else _INTERNAL,
            "startTimeUnixNano": start,
            "endTimeUnixNano": start + (timed.duration_ns or 0),
            "attributes": attributes({**values, **shared, **unknown}),
        }

    # Only the first model call carries these, because an imported call holds only what is new.
    setting = {
        names.SYSTEM_INSTRUCTIONS: run.instructions and json_text([_part(run.instructions)]),
        names.TOOL_DEFINITIONS: json_text(run.tools) if run.tools else None,
    }
    opening = clock = ended = _TICK_NS + run.position * PART_GAP_NS if begun is None else begun
    for place, event in enumerate(run.events):
        clock = clock + _TICK_NS if event.start_ns is None else event.start_ns
        if isinstance(event, ImportedStep):
            # The id ignores the step's position, because the log may have changed since the last
            # import.
            key = event.number, event.tool, event.arguments, None if run.trace_id else event.result
            # A part counts its steps from 1 too, so in the whole run their times decide.
            values = _step(event) | ({names.STEP: None} if run.part_of else {})
            child = span(key, f"{names.EXECUTE_TOOL} {event.tool}", clock, event, values)
            if event.failure:
                child["status"] = {"code": STATUS_ERROR, "message": event.error}
        else:
            name = f"{names.CHAT} {event.details.get(names.MODEL) or ''}".strip()
            child = span([place], name, clock, event, _model_call(event) | setting)
            if event.error:
                child["status"] = {"code": STATUS_ERROR, "message": event.error}
            setting = {}
        ended = max(ended, child["endTimeUnixNano"])
        yield child

    timed = Timed(start_ns=begun, duration_ns=run.duration_ns)
    last = run.events[-1] if run.events else Timed()
    if run.duration_ns is None and last.start_ns is not None and last.duration_ns is not None:
        timed.duration_ns = ended - opening
    root = span(None, f"{names.INVOKE_AGENT} {run.agent}", opening, timed, _root(run))
    root["endTimeUnixNano"] = ended = max(ended, root["endTimeUnixNano"])
    if run.ending == "failed":
        root["status"] = {"code": STATUS_ERROR, "message": run.reason}
    yield root
    if run.success is not None:
        judged = Timed(start_ns=None if begun is None else ended, duration_ns=0)
        yield span(names.VERDICT, names.VERDICT, ended, judged, _verdict(run))


def score_span(score: Score) -> Json:
    """As OTLP/JSON. Give `scored_at`, so that importing a file again adds no score."""
    given = attributes_of(score)
    at = max(0, (score.scored_at - EPOCH) // timedelta(microseconds=1) * 1000)
    return {
        "traceId": (trace_id := digest(given, at)),
        "spanId": trace_id[:16],
        "name": names.SCORE,
        "kind": _INTERNAL,
        "startTimeUnixNano": at,
        "endTimeUnixNano": at,
        "attributes": attributes(given),
    }


def _root(run: ImportedRun) -> dict[str, Any]:
    return {
        names.OPERATION: names.INVOKE_AGENT,
        names.INPUT: run.input,
        names.OUTPUT: run.output,
        names.EXPECTED_TOOLS: run.expected_tools,
        names.CONVERSATION: run.conversation,
        names.ENDING: None if run.part_of else run.ending,  # A part does not end its run.
        names.REASON: run.reason,
        names.UNREAD: run.unread or None,
        names.INPUT_MESSAGES: _messages(run.pending_messages),
        **{names.RUN_ATTRIBUTE_PREFIX + key: value for key, value in run.attributes.items()},
    }


def _step(step: ImportedStep) -> dict[str, Any]:
    return {
        names.OPERATION: names.EXECUTE_TOOL,
        names.TOOL: step.tool,
        names.STEP: step.number,
        names.STATUS: "waiting" if step.waiting else None,
        names.CALL_ID: step.call_id,
        names.ARGUMENTS: None if step.arguments is None else json_text(step.arguments),
        names.RESULT: step.result,
        names.CONFIDENCE: step.confidence,
        names.READ_ONLY: step.read_only,
        names.ERROR_TYPE: step.failure,
        names.INVALID_ARGUMENTS: step.invalid_arguments,
    }


def _model_call(call: ImportedModelCall) -> dict[str, Any]:
    return {
        names.OPERATION: names.CHAT,
        names.INPUT_MESSAGES: _messages(call.prompt),
        names.OUTPUT_MESSAGES: _messages([("assistant", call.said)] if call.said else []),
        **call.details,
    }


def _verdict(run: ImportedRun) -> dict[str, Any]:
    return {
        names.SUCCESS: run.success,
        names.VERDICT_SOURCE: "program",
        names.VERDICT_BY: run.judged_by,
        names.VERDICT_NOTE: run.note,
    }


def _messages(messages: list[tuple[str, str]]) -> str | None:
    shaped = [{"role": role, "parts": [_part(text)]} for role, text in messages]
    return json_text(shaped) if shaped else None


def _part(text: str) -> dict[str, str]:
    return {"type": "text", "content": text}
