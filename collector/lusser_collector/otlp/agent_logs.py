"""Coding agents' OTLP log events as spans. A turn is a trace, and each event is one span.

Events hold less than the programs' files. Only Codex sends a tool's result. No event ends a turn,
so a turn is completed whenever its latest event is a model's answer. Claude Code's events and files
name a turn alike, so together they make one run. A program that also sends traces may count twice.
"""

import hashlib
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from lusser.rules import conventions as names
from lusser_collector.common.records import STATUS_ERROR, Json
from lusser_collector.dialects.agent_events import AgentEvent, read_event, turn_id
from lusser_collector.otlp.from_json import parse_into

SCOPE = "lusser.agent_logs"
SOURCE = "log events"  # the value of `source` in the attributes of a run that they make

Prompt = tuple[int, str]  # its time in nanoseconds, and its turn's trace id

_LAST_NS = 2**63 - 1
# No event ends a turn. So each says how the turn ended if it is the last, and the last one counts.
_ENDINGS = {"prompt": "running", "model": "completed", "answer": "completed", "tool": "running"}


class AgentLogs:
    """Codex's events name no turn, so each belongs to the latest prompt of its session.

    `stored` gives a session's prompts that came before this object was made.
    """

    def __init__(self, stored: Callable[[str], Iterable[Prompt]] = lambda session: ()) -> None:
        self._stored = stored
        self._prompts: dict[str | None, list[Prompt]] = defaultdict(list)
        self._asked: set[str] = set()

    def convert(self, logs: ExportLogsServiceRequest) -> tuple[ExportTraceServiceRequest, int]:
        """The spans, and how many of the log records they stand for."""
        request, kept = ExportTraceServiceRequest(), 0
        for resource in logs.resource_logs:
            records = (record for scope in resource.scope_logs for record in scope.log_records)
            events = sorted(_events(records), key=lambda one: (one[0], one[1].kind != "prompt"))
            if spans := [_span(self._trace(event, at), event, at) for at, event in events]:
                scope = {"scope": {"name": SCOPE}, "spans": spans}
                parse_into(request, {"resourceSpans": [{"scopeSpans": [scope]}]})
                request.resource_spans[-1].resource.CopyFrom(resource.resource)
                kept += len(spans)
        return request, kept

    def _trace(self, event: AgentEvent, at: int) -> str:
        session, prompts = event.session, self._prompts[event.session]
        if event.turn:
            return turn_id(session, event.turn)
        if event.kind == "prompt":
            insort(prompts, (at // 1000 * 1000, trace_id := turn_id(session, str(at))))
            return trace_id
        if session and session not in self._asked:
            self._asked.add(session)
            prompts[:] = sorted([*prompts, *self._stored(session)])
        place = bisect_right(prompts, at, key=lambda prompt: prompt[0])
        return prompts[place - 1][1] if place else turn_id(session, "before the first prompt")


def has_events(logs: ExportLogsServiceRequest) -> bool:
    scopes = (scope for resource in logs.resource_logs for scope in resource.scope_logs)
    return any(_events(record for scope in scopes for record in scope.log_records))


def _events(records: Iterable[LogRecord]) -> Iterator[tuple[int, AgentEvent]]:
    for record in records:
        attrs = {
            pair.key: getattr(pair.value, kind)
            for pair in record.attributes
            if (kind := pair.value.WhichOneof("value"))
            in ("string_value", "int_value", "double_value", "bool_value")
        }
        # Claude Code has the whole name only in the body.
        own_name = getattr(record, "event_name", "")  # opentelemetry-proto has it from 1.35
        given = (str(attrs.get("event.name")), own_name, record.body.string_value)
        if event := next(filter(None, (read_event(name, attrs) for name in given)), None):
            yield _time(record, attrs.get("event.timestamp")), event


def _time(record: LogRecord, stated: Any) -> int:
    at = record.time_unix_nano or record.observed_time_unix_nano
    with suppress(ValueError, TypeError, OverflowError):
        if (moment := datetime.fromisoformat(stated)).tzinfo and not record.time_unix_nano:
            at = round(moment.timestamp() * 1e6) * 1000
    return min(max(at, 0), _LAST_NS)


def _span(trace_id: str, event: AgentEvent, at: int) -> Json:
    given, is_prompt = event.attributes, event.kind == "prompt"
    ending, reason = _ENDINGS[event.kind], None
    if event.error and event.kind == "model":
        ending, reason = "failed", event.error
    elif given.get(names.ERROR_TYPE) == "approval_rejected":
        ending, reason = "cancelled", event.error
    is_call = event.kind in ("model", "tool")
    values = {
        **given,
        **event.labels,
        names.ENDING: ending,
        names.REASON: reason,
        names.DURATION_UNKNOWN: (is_call and event.duration_ms is None) or None,
        names.RUN_ATTRIBUTE_PREFIX + "source": SOURCE,
    }
    # A sender repeats a request that got no answer, so an id depends only on the event.
    own = "prompt" if is_prompt else given.get(names.CALL_ID) or (at, given, event.duration_ms)
    about = given.get(names.TOOL) or given.get(names.MODEL) or event.agent
    return {
        "traceId": trace_id,
        "spanId": _span_id(trace_id, own),
        "parentSpanId": None if is_prompt else _span_id(trace_id, "prompt"),
        "name": f"{given.get(names.OPERATION) or event.kind} {about}",
        "kind": "internal",
        "startTimeUnixNano": max(0, at - round((event.duration_ms or 0) * 1e6)),
        "endTimeUnixNano": at,
        "status": event.error and {"code": STATUS_ERROR, "message": event.error},
        "attributes": [{"key": key, "value": it} for key, it in values.items() if it is not None],
    }


def _span_id(trace_id: str, own: object) -> str:
    return hashlib.sha256(ascii((trace_id, own)).encode()).hexdigest()[:16]
