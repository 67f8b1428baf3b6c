"""Records a step as a span. Nothing here raises into the agent."""

from opentelemetry.trace import INVALID_SPAN, Span, StatusCode

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, describe_faults
from lusser.context.recorder import (
    LONGEST_NAME,
    LONGEST_TEXT,
    MOST_ATTRIBUTES,
    Attributes,
    never_raises,
    without_none,
)
from lusser.context.run import enclosing_runs
from lusser.rules import conventions as names
from lusser.steps import Step
from lusser.util import clock
from lusser.util.values import describe_error

_MOST_ESCAPED = 32


def start_step(call: Call) -> Span:
    """The step's span, which is started on first use."""
    if call.span is None:
        call.span = _start_step(call) or INVALID_SPAN
    return call.span


@never_raises
def _start_step(call: Call) -> Span:
    recorder, proposal = call.run.recorder, call.proposal
    tool = call.tool if call.known else None
    name = tool.name if tool else call.redactor.preview(call.name, LONGEST_NAME)
    attributes = {
        names.OPERATION: names.EXECUTE_TOOL,
        names.TOOL: name,
        names.STEP: call.number,
        names.CALL_ID: recorder.identifier(proposal.call_id),
        names.ARGUMENTS: _arguments(call),
        names.CALL_FINGERPRINT: call.fingerprint,
        names.REPAIRS: proposal.repairs,
        names.POLLING: call.polling or None,
        names.READ_ONLY: tool.read_only if tool else None,
    }
    if call.confidence is not None:
        attributes |= {
            names.CONFIDENCE: call.confidence,
            names.CONFIDENCE_SOURCE: call.confidence_source,
            names.CONFIDENCE_SIGNALS: [*call.signals] or None,
            names.CONFIDENCE_THRESHOLD: call.threshold,
            names.LOW_CONFIDENCE: call.low_confidence,
        }
    parent = proposal.span_parent or call.run.span_parent()
    return recorder.start_span(f"{names.EXECUTE_TOOL} {name}", attributes, parent, call.started_ns)


@never_raises
def note_escape(call: Call) -> None:
    """The call's exception propagates, so enclosing runs must hide its secrets in their spans."""
    if call.redactor is not call.run.recorder.redactor:
        for recorder in {run.recorder for run in (call.run, *enclosing_runs())}:
            recorder.escaped = (call.redactor, *recorder.escaped[: _MOST_ESCAPED - 1])


@never_raises
def note_attempt(call: Call, outcome: Outcome) -> None:
    told = {names.ERROR_TYPE: outcome.failure, names.ATTEMPTS: call.attempts}
    if outcome.error is not None:
        told |= call.run.recorder.exception_attributes(
            outcome.error, call.error_redactor, stack=False
        )
    start_step(call).add_event(names.ATTEMPT, without_none(told), clock.now_ns())


@never_raises
def end_step(call: Call, outcome: Outcome, step: Step, result: str | None, ended_ns: int) -> None:
    recorder, span = call.run.recorder, start_step(call)
    try:
        attributes: Attributes = {
            names.STATUS: step.status,
            names.ERROR_TYPE: step.failure,
            names.ATTEMPTS: step.attempts,
            names.REPLAYED: step.replayed or None,
            names.FALLBACK: step.fallback or None,
            names.APPROVAL_ID: step.approval_id,
            names.GUARDS: call.decisions or None,
            names.RESULT_FINGERPRINT: result,
            names.DURATION_UNKNOWN: step.latency_ms is None or None,
        }
        if step.ok and recorder.records_content:
            whole = recorder.content(step.value, call.redactor)
            attributes[names.RESULT] = "null" if step.value is None else whole
        if at_fault := sorted({str(fault.path[0]) for fault in outcome.faults if fault.path}):
            attributes[names.INVALID_ARGUMENTS] = [
                *map(recorder.identifier, at_fault[:MOST_ATTRIBUTES])
            ]
        span.set_attributes(without_none(attributes))
        if step.failure:
            span.set_status(StatusCode.ERROR, _explain(call, outcome))
        if outcome.error is not None:
            told = recorder.exception_attributes(outcome.error, call.error_redactor)
            span.add_event("exception", told, ended_ns)
    finally:
        span.end(ended_ns)
        if recorder.inherited:
            recorder.flush()


def log_fields(call: Call, step: Step) -> Attributes:
    fields = ("step", "tool", "status", "failure", "confidence", "flags", "latency_ms")
    return {
        "run_id": call.run.recorder.common.get(names.RUN_ID),
        "arguments": _arguments(call),
    } | {field: getattr(step, field) for field in fields}


def _arguments(call: Call) -> str | None:
    return call.arguments.redacted() if call.run.recorder.records_content else None


def _explain(call: Call, outcome: Outcome) -> str | None:
    if not call.run.recorder.records_content:
        return outcome.failure
    if outcome.faults:
        text = "; ".join(describe_faults(outcome.faults, call.redactor))
    elif outcome.error is not None:
        text = f"{type(outcome.error).__name__}: {describe_error(outcome.error)}"
    else:
        text = outcome.message
    return call.error_redactor.preview(text, LONGEST_TEXT)
