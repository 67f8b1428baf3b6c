"""Stored spans, verdicts and scores as other systems need to see them.

Nothing added here changes what Lusser derives, so an exported span can be imported again.

The service is the agent's name, and the sender's own is kept as `lusser.sender.service`. A span of
another service keeps its name, as does one that leaves before its run has named the agent. Verdicts
and scores have traces of their own, under the services `lusser-verdicts` and `lusser-scores`.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, replace
from datetime import datetime, timedelta

from lusser.rules import conventions
from lusser_collector.common.records import SERVICE, STATUS_ERROR, Json, Score, Span, Verdict
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.steps import step_rows
from lusser_collector.derive.tree import Node, explicit_run_id
from lusser_collector.dialects import ToolCall, describe
from lusser_collector.dialects.values import text
from lusser_collector.otlp.decode import EPOCH
from lusser_collector.otlp.scores import attributes_of
from lusser_collector.store.reading.pages import Page

SENDERS_SERVICE = "lusser.sender.service"  # on a resource whose service became the agent's name
# By span name. Under the agent's name, verdicts and scores would be listed as its runs.
ASSESSMENT_SERVICES = {conventions.VERDICT: "lusser-verdicts", conventions.SCORE: "lusser-scores"}

_INTERNAL = 1
_TIME_DIGITS = 13  # of microseconds, in hex: enough until the year 2112


def with_fingerprints(span: Span) -> Span:
    """Adds the fingerprints as attributes. Without them, redacted calls would look like a loop."""
    kept = {
        conventions.CALL_FINGERPRINT: span.call_fingerprint,
        conventions.RESULT_FINGERPRINT: span.result_fingerprint,
    }
    kept = {name: value for name, value in kept.items() if value}
    return replace(span, attributes=span.attributes | kept) if kept else span


def spans_for_viewers(page: Page) -> list[Span]:
    spans = [_for_viewers(span, page.agents) for span in page.spans]
    return spans + [span for span, _ in assessment_spans(page)]


def assessment_spans(page: Page) -> list[tuple[Span, str]]:
    """The page's verdicts and scores, each with its run's id."""
    verdicts = [(verdict_span(verdict), run_id) for verdict, run_id in page.verdicts]
    return verdicts + [(_score_span(score), run_id) for score, run_id in page.scores]


def _for_viewers(span: Span, agents: Mapping[str, str | None]) -> Span:
    """As Jaeger and Tempo need it. `agents` has the agent's name by run id and by trace id."""
    meaning, span = describe(span), with_fingerprints(span)
    service = text(span.resource.get(SERVICE)) or "unknown_service"
    # A span that is not agent work, such as another service's, keeps its service name.
    if meaning or service.startswith("unknown_service"):
        agent = agents.get(explicit_run_id(span) or span.trace_id) or agents.get(span.trace_id)
        if (agent := agent or text(span.attributes.get(conventions.AGENT))) and agent != service:
            renamed = {SENDERS_SERVICE: service} | span.resource | {SERVICE: agent}
            span = replace(span, resource=renamed)
    return _as_step(span, meaning) if type(meaning) is ToolCall else span


def _as_step(span: Span, call: ToolCall) -> Span:
    given = span.attributes
    unflagged = conventions.CONFIDENCE in given and conventions.LOW_CONFIDENCE not in given
    # An error on a root would say that the whole run crashed.
    unmarked = call.fault and span.status_code != STATUS_ERROR and span.parent_span_id
    if not (unflagged or unmarked):
        return span
    node = Node(span, call, None)
    [step] = step_rows(AssembledRun("", [node], [], [node], []))
    if unflagged and step["confidence"] is not None:
        low = {conventions.LOW_CONFIDENCE: step["low_confidence"]}
        span = replace(span, attributes=given | low)
    if unmarked and call.fault and step["status"] == "failed":
        message = span.status_message or call.fault.message
        span = replace(span, status_code=STATUS_ERROR, status_message=message)
    return span


def verdict_span(verdict: Verdict) -> Span:
    identity = (*astuple(verdict)[:4], _time_ns(verdict.judged_at), verdict.note)
    given: Json = {
        conventions.RUN_ID: verdict.run_id,
        conventions.SUCCESS: verdict.success,
        conventions.VERDICT_SOURCE: verdict.source,
        conventions.VERDICT_BY: verdict.judged_by,
        conventions.VERDICT_NOTE: verdict.note,
        conventions.VERDICT_WITHDRAWN: verdict.success is None or None,
    }
    return _lone_span(conventions.VERDICT, identity, verdict.judged_at, given)


def _score_span(score: Score) -> Span:
    given = attributes_of(score)
    return _lone_span(conventions.SCORE, (given, _time_ns(score.scored_at)), score.scored_at, given)


def _lone_span(name: str, identity: object, at: datetime, given: Json) -> Span:
    """In a trace of its own. In the run's, one given a day later would stretch the timeline."""
    digest = hashlib.sha256(repr(identity).encode())
    # The id begins with the time, so that the stored row can be found from the id alone.
    time = f"{_time_ns(at) // 1000:0{_TIME_DIGITS}x}"
    return Span(
        trace_id=(time + digest.hexdigest())[:32],
        span_id=digest.hexdigest()[32:48],
        parent_span_id=None,
        name=name,
        kind=_INTERNAL,
        start_ns=_time_ns(at),
        end_ns=_time_ns(at),
        status_code=0,
        status_message=None,
        attributes={key: value for key, value in given.items() if value is not None},
        events=None,
        links=None,
        resource={SERVICE: ASSESSMENT_SERVICES[name]},
        scope={"name": "lusser"},
        extras=None,
    )


def time_in_trace_id(trace_id: str) -> int:
    """In nanoseconds, if the id is that of a verdict or a score."""
    return int(trace_id[:_TIME_DIGITS], 16) * 1000


def _time_ns(at: datetime) -> int:
    return max(0, (at - EPOCH) // timedelta(microseconds=1) * 1000)
