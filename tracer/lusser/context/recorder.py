"""Turns a run, its steps and its model calls into spans. Nothing here raises into the agent."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode

from lusser import redaction, settings, telemetry
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, describe_faults
from lusser.redaction.truncation import truncate
from lusser.redaction.values import to_plain
from lusser.rules import conventions as names
from lusser.runtime.callbacks import report
from lusser.runtime.scope import current_scope, enclosing_call
from lusser.steps import Step
from lusser.telemetry.stacks import format_stack
from lusser.telemetry.transcript import ModelContent, SecretArguments, Transcript
from lusser.util import clock
from lusser.util.fingerprints import fingerprint
from lusser.util.values import describe_error

if TYPE_CHECKING:
    from lusser.context.state import RunState

# In characters.
LONGEST_NAME = 200
LONGEST_ARGUMENTS = 4096
LONGEST_ATTRIBUTE = 1000
LONGEST_TEXT = 4096  # of an error's message
LONGEST_STACK = 8192
MOST_ATTRIBUTES = 64
_MOST_ESCAPED = 32

P = ParamSpec("P")
T = TypeVar("T")
Attributes = dict[str, Any]
Tools = Mapping[str, Any]  # `Tool`s by name; that class is in a higher layer.

# The sensitive arguments of functions with `@lusser.trace`, by name. No executor lists them, and a
# model's answer holds those arguments before the function is called.
traced_secrets: dict[str, tuple[str, ...]] = {}


def _never_raises(method: Callable[P, T]) -> Callable[P, T | None]:
    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            report("A span was dropped, whole or in part", error)
            return None

    return guarded


@functools.lru_cache(maxsize=32)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer(names.SCOPE)


class Recorder:
    """The spans of one run."""

    def __init__(
        self, state: RunState, provider: trace.TracerProvider | None, tools: Tools
    ) -> None:
        self.redactor = redaction.current()
        if outer := enclosing_call():
            self.redactor = self.redactor.joined(outer.redactor)
        self.escaped: tuple[redaction.Redactor, ...] = ()  # of the latest traced calls that raised
        self.span: Span = INVALID_SPAN
        self._state = state
        self._process = os.getpid()
        self._provider = provider
        self._content = settings.records_content()
        self._limit = settings.max_content_bytes()
        self.sensitive: set[str] = set()  # names of secret arguments of a framework's own tools
        secrets_of = functools.partial(_secret_arguments, tools, self.sensitive)
        self._transcript = Transcript(self.redactor, self._limit, secrets_of)
        self._tracer: trace.Tracer = trace.NoOpTracer()
        self._common: Attributes = {}

    @property
    def inherited(self) -> bool:
        """Whether this is the child of a fork, which may exit without ever leaving the run."""
        return os.getpid() != self._process

    @_never_raises
    def start_run(self, agent: str, input: Any, attributes: Mapping[str, Any]) -> None:
        state, labels, name = self._state, self._state.labels, self._name
        self._common = _known(
            {
                names.RUN_ID: name(state.run_id),
                names.AGENT: name(agent),
                names.VERSION: name(labels["version"]),
                names.TASK: name(labels["task"]),
            }
        )
        expected = labels["expected_tools"]
        own = {
            names.OPERATION: names.INVOKE_AGENT,
            names.CONVERSATION: name(labels["conversation"]),
            names.PRINCIPAL: name(state.principal and state.principal.id),
            names.EXPECTED_TOOLS: None if expected is None else [*map(name, expected)],
            names.INPUT: self._whole(input, self.redactor),
        }
        for key, value in list(attributes.items())[:MOST_ATTRIBUTES]:
            own[f"{names.RUN_ATTRIBUTE_PREFIX}{name(key)}"] = self._attribute(str(key), value)
        agent = self._common[names.AGENT]
        provider = self._provider or telemetry.provider(agent)
        self._tracer = _tracer_of(provider)
        self.span = self._start(f"{names.INVOKE_AGENT} {agent}", own, None, clock.now_ns())

    @_never_raises
    def note_finish(self, success: bool | None, output: Any) -> None:
        verdict = {names.SUCCESS: success, names.OUTPUT: self._whole(output, self.redactor)}
        if self.span.is_recording():
            self.span.set_attributes(_known(verdict))
        elif success is not None:  # The run has been left, so the verdict travels alone.
            verdict = {names.SUCCESS: success, names.VERDICT_SOURCE: "program"}
            self._start(names.VERDICT, verdict, self._parent(), now := clock.now_ns()).end(now)

    @_never_raises
    def end_run(
        self, ending: str, reason: str | None, expires_at: float | None, error: BaseException | None
    ) -> None:
        told = {names.ENDING: ending, names.REASON: reason, names.EXPIRES_AT: expires_at}
        try:
            self.span.set_attributes(_known(told))
            if ending in ("stopped", "failed"):
                self.span.set_attribute(names.ERROR_TYPE, reason or ending)
                self.span.set_status(StatusCode.ERROR, reason)
            if error is not None:
                redactor = self.redactor.joined(*self.escaped)
                self.span.add_event("exception", self._exception(error, redactor), clock.now_ns())
        finally:
            self.span.end(clock.now_ns())

    def start_step(self, call: Call) -> Span:
        """The step's span, which is started on first use."""
        if call.span is None:
            call.span = self._start_step(call) or INVALID_SPAN
        return call.span

    @_never_raises
    def _start_step(self, call: Call) -> Span:
        tool = call.tool if call.known else None
        name = tool.name if tool else call.redactor.preview(call.name, LONGEST_NAME)
        attributes = {
            names.OPERATION: names.EXECUTE_TOOL,
            names.TOOL: name,
            names.STEP: call.number,
            names.CALL_ID: self._name(call.call_id),
            names.ARGUMENTS: self._arguments(call),
            names.CALL_FINGERPRINT: call.fingerprint,
            names.REPAIRS: call.repairs,
            names.POLLING: call.polling or None,
            names.READ_ONLY: tool.read_only if tool else None,
        }
        if call.confidence is not None:
            attributes |= {
                names.CONFIDENCE: call.confidence,
                names.CONFIDENCE_SOURCE: call.confidence_source,
                names.CONFIDENCE_THRESHOLD: call.threshold,
                names.LOW_CONFIDENCE: call.low_confidence,
            }
        parent = call.parent or self._parent()
        return self._start(f"{names.EXECUTE_TOOL} {name}", attributes, parent, call.started_ns)

    @_never_raises
    def note_escape(self, call: Call) -> None:
        """The call's exception goes on, and may end up on the span of anything around it."""
        if call.redactor is not self.redactor:
            recorders, scope = {self}, current_scope()
            while scope:
                recorders.add(scope.run._recorder)
                scope = scope.outer
            for recorder in recorders:
                recorder.escaped = (call.redactor, *recorder.escaped[: _MOST_ESCAPED - 1])

    @_never_raises
    def note_attempt(self, call: Call, outcome: Outcome) -> None:
        told = {names.ERROR_TYPE: outcome.failure, names.ATTEMPTS: call.attempts}
        if outcome.error is not None:
            told |= self._exception(outcome.error, call.error_redactor, stack=False)
        self.start_step(call).add_event(names.ATTEMPT, _known(told), clock.now_ns())

    @_never_raises
    def end_step(
        self, call: Call, outcome: Outcome, step: Step, result: str | None, ended_ns: int
    ) -> None:
        span = self.start_step(call)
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
            if step.ok and self._content:
                whole = self._whole(step.value, call.redactor)
                attributes[names.RESULT] = "null" if step.value is None else whole
            if at_fault := sorted({str(fault.path[0]) for fault in outcome.faults if fault.path}):
                attributes[names.INVALID_ARGUMENTS] = [*map(self._name, at_fault[:MOST_ATTRIBUTES])]
            span.set_attributes(_known(attributes))
            if step.failure:
                span.set_status(StatusCode.ERROR, self._explain(call, outcome))
            if outcome.error is not None:
                told = self._exception(outcome.error, call.error_redactor)
                span.add_event("exception", told, ended_ns)
        finally:
            span.end(ended_ns)
            if self.inherited:
                self.flush()

    @_never_raises
    def model_call(
        self,
        model: str,
        attributes: Attributes,
        latency_ms: float | None,
        error: Any,
        content: ModelContent,
        ended_ns: int,
    ) -> None:
        name = self._name(model)
        attributes = {
            key: self._name(value) if isinstance(value, str) else value
            for key, value in attributes.items()
        } | {
            names.OPERATION: names.CHAT,
            names.MODEL: name,
            names.DURATION_UNKNOWN: latency_ms is None or None,
        }
        started_ns = ended_ns - round((latency_ms or 0) * 1e6)
        parent = self._parent()
        span = self._start(f"{names.CHAT} {name}", attributes, parent, started_ns, SpanKind.CLIENT)
        if error is not None:
            raised = isinstance(error, BaseException)
            kind = type(error).__name__ if raised else "error"
            span.set_attribute(names.ERROR_TYPE, attributes.get(names.ERROR_TYPE) or kind)
            span.set_status(StatusCode.ERROR, self._text(describe_error(error)))
            if raised:
                span.add_event("exception", self._exception(error, self.redactor), ended_ns)
        span.set_attributes(self._model_content(content, attributes) or {})
        span.end(ended_ns)
        if self.inherited:
            self.flush()

    @_never_raises
    def _model_content(self, content: ModelContent, attributes: Attributes) -> Attributes:
        if not self._content:
            return {}
        call, reasons = enclosing_call(), attributes.get(names.FINISH_REASONS)
        redactor = call.redactor if call else self.redactor
        return self._transcript.attributes(content, reasons and reasons[0], redactor)

    def log_fields(self, call: Call, step: Step) -> Attributes:
        fields = ("step", "tool", "status", "failure", "confidence", "flags", "latency_ms")
        return {
            "run_id": self._common.get(names.RUN_ID),
            "arguments": self._arguments(call),
        } | {field: getattr(step, field) for field in fields}

    @_never_raises
    def flush(self) -> None:
        if self._provider is None:
            telemetry.flush()

    def _start(
        self,
        name: str,
        attributes: Attributes,
        parent: otel_context.Context | None,
        started_ns: int,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        attributes = self._common | _known(attributes)
        return self._tracer.start_span(name, parent, kind, attributes, start_time=started_ns)

    def _parent(self) -> otel_context.Context | None:
        """The current span, unless the caller is outside this run's block, as a new thread is."""
        scope = current_scope()
        if scope and scope.run._recorder is self:
            return None
        return trace.set_span_in_context(self.span)

    def _arguments(self, call: Call) -> str | None:
        if self._content and call.recorded_arguments is None:
            call.recorded_arguments = call.redacted_arguments(LONGEST_ARGUMENTS)
        return call.recorded_arguments

    def _name(self, value: object) -> str | None:
        if value is None:
            return None
        name = self.redactor.identifier(str(value))
        if len(name) <= LONGEST_NAME:
            return name
        return f"{name[:LONGEST_NAME]}#{fingerprint(str(value))}"

    def _whole(self, value: Any, redactor: redaction.Redactor) -> str | None:
        """Text as it is and anything else as JSON: redacted, then cut to the limit on content."""
        if value is None or not self._content:
            return None
        plain = to_plain(value, max_items=self._limit // 3)  # No member of JSON takes fewer bytes.
        return truncate(redactor.preview(plain, sys.maxsize), self._limit)

    def _text(self, value: Any) -> str | None:
        shown = self._content and value is not None
        return self.redactor.preview(value, LONGEST_TEXT) if shown else None

    def _attribute(self, key: str, value: Any) -> Any:
        value = self.redactor.field(key, value)
        is_simple = isinstance(value, float | None) or (
            isinstance(value, int) and abs(value) < 2**63
        )
        return value if is_simple else self.redactor.preview(value, LONGEST_ATTRIBUTE)

    def _explain(self, call: Call, outcome: Outcome) -> str | None:
        if not self._content:
            return outcome.failure
        if outcome.faults:
            text = "; ".join(describe_faults(outcome.faults, call.redactor))
        elif outcome.error is not None:
            text = f"{type(outcome.error).__name__}: {describe_error(outcome.error)}"
        else:
            text = outcome.message
        return call.error_redactor.preview(text, LONGEST_TEXT)

    def _exception(
        self, error: BaseException, redactor: redaction.Redactor, stack: bool = True
    ) -> Attributes:
        """Never `record_exception`, which would record it unredacted."""
        told = {"exception.type": type(error).__qualname__}
        if self._content:
            told["exception.message"] = redactor.preview(describe_error(error), LONGEST_TEXT)
            if stack:  # Its end is what matters.
                whole = redactor.text(format_stack(error))
                cut = "[cut]\n" if len(whole) > LONGEST_STACK else ""
                told["exception.stacktrace"] = cut + whole[-LONGEST_STACK:]
        return told


def _secret_arguments(tools: Tools, more: set[str], name: str) -> SecretArguments:
    reachable = {**{n: t for tool in tools.values() for n, t in tool._reaches.items()}, **tools}
    if tool := reachable.get(name):
        return SecretArguments(tool.sensitive, tool._schema.properties)
    # The model may have meant any tool, so whatever is sensitive to one is hidden.
    anywhere = (secret for tool in reachable.values() for secret in tool.sensitive)
    return SecretArguments({*anywhere, *traced_secrets.get(name, ()), *more})


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
