"""Turns a run and its model calls into redacted spans. Nothing here raises into the agent."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode

from lusser import redaction, settings, telemetry
from lusser.context.state import RunState
from lusser.redaction.truncation import truncate
from lusser.redaction.values import to_plain
from lusser.rules import conventions as names
from lusser.rules import scores
from lusser.runtime.callbacks import log_failure
from lusser.runtime.scope import enclosing_call
from lusser.telemetry.stacks import format_stack
from lusser.telemetry.transcript import ContentEncoder, ModelContent, SecretArguments
from lusser.tools import Tool
from lusser.util import clock
from lusser.util.fingerprints import fingerprint
from lusser.util.values import describe_error

# In characters.
LONGEST_NAME = 200
LONGEST_ATTRIBUTE = 1000
LONGEST_TEXT = 4096  # of an error's message
LONGEST_STACK = 8192
MOST_ATTRIBUTES = 64

P = ParamSpec("P")
T = TypeVar("T")
Attributes = dict[str, Any]
Tools = Mapping[str, Tool]

# The sensitive arguments of functions with `@lusser.trace`, by name. No executor lists them, and a
# model's answer holds those arguments before the function is called.
traced_secrets: dict[str, tuple[str, ...]] = {}


def never_raises(method: Callable[P, T]) -> Callable[P, T | None]:
    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            log_failure("A span was dropped, whole or in part", error)
            return None

    return guarded


@functools.lru_cache(maxsize=32)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer(names.SCOPE)


class Recorder:
    """The spans of one run."""

    def __init__(
        self,
        state: RunState,
        provider: trace.TracerProvider | None,
        tools: Tools,
        input: Any,
        attributes: Mapping[str, Any],
    ) -> None:
        self.redactor = redaction.current()
        if outer := enclosing_call():
            self.redactor = self.redactor.joined(outer.redactor)
        self.escaped: tuple[redaction.Redactor, ...] = ()  # from recent traced calls that raised
        self.span: Span = INVALID_SPAN
        self.ended_ns: int | None = None  # for a run that is left long after its work has ended
        self._state, self._input, self._attributes = state, input, attributes
        self._process = os.getpid()
        self._provider = provider
        self.records_content = settings.records_content()
        self._limit = settings.max_content_bytes()
        self.sensitive: set[str] = set()  # names of secret arguments of a framework's own tools
        secrets_of = functools.partial(_secret_arguments, tools, self.sensitive)
        self._transcript = ContentEncoder(self.redactor, self._limit, secrets_of)
        # The input and output that a framework reports. They are written when the run is left, as
        # only then is it known which of their words were secret arguments. None keeps one out.
        self.turn: Attributes = {} if input is None else {names.INPUT: None}
        self.turn_redactor = self.redactor
        self._tracer: trace.Tracer = trace.NoOpTracer()
        self.common: Attributes = {}

    @property
    def inherited(self) -> bool:
        """Whether this is the child of a fork, which may exit without ever leaving the run."""
        return os.getpid() != self._process

    @never_raises
    def start_run(self) -> None:
        state, labels, name = self._state, self._state.labels, self.identifier
        self.common = without_none(
            {
                names.RUN_ID: name(state.run_id),
                names.AGENT: name(labels["agent"]),
                names.VERSION: name(labels["version"]),
                names.TASK: name(labels["task"]),
            }
        )
        expected = labels["expected_tools"]
        own = {
            names.OPERATION: names.INVOKE_AGENT,
            names.CONVERSATION: name(labels["conversation"]),
            names.PRINCIPAL: name(state.principal and self.redactor.user(str(state.principal.id))),
            names.EXPECTED_TOOLS: None if expected is None else [*map(name, expected)],
            names.INPUT: self.content(self._input, self.redactor),
        }
        for key, value in list(self._attributes.items())[:MOST_ATTRIBUTES]:
            own[f"{names.RUN_ATTRIBUTE_PREFIX}{name(key)}"] = self._attribute(str(key), value)
        agent = self.common[names.AGENT]
        provider = self._provider or telemetry.provider(agent)
        self._tracer = _tracer_of(provider)
        self.span = self.start_span(f"{names.INVOKE_AGENT} {agent}", own, None, clock.now_ns())

    @never_raises
    def note_finish(self, success: bool | None, output: Any, parent: Context | None) -> None:
        verdict = {names.SUCCESS: success, names.OUTPUT: self.content(output, self.redactor)}
        if output is not None:
            self.turn.pop(names.OUTPUT, None)
        if self.span.is_recording():
            self.span.set_attributes(without_none(verdict))
        elif success is not None:  # The run has been left, so the verdict gets a span of its own.
            verdict = {names.SUCCESS: success, names.VERDICT_SOURCE: "program"}
            self.start_span(names.VERDICT, verdict, parent, now := clock.now_ns()).end(now)

    @never_raises
    def score(
        self, name: str, value: scores.Value, comment: Any, step: int | None, parent: Context | None
    ) -> None:
        def redacted(text: Any, limit: int = scores.MAX_NAME) -> str:
            return self.redactor.preview(text, limit)

        is_told = self.records_content and comment is not None
        attributes = scores.score_attributes(
            redacted(name),
            redacted(value) if isinstance(value, str) else value,
            comment=redacted(comment, scores.MAX_COMMENT) if is_told else None,
            step=step,
            scored_by="application",
        )
        self.start_span(names.SCORE, attributes, parent, now := clock.now_ns()).end(now)
        if self._state.left or self.inherited:
            self.flush()

    @never_raises
    def end_run(
        self, ending: str, reason: str | None, expires_at: float | None, error: BaseException | None
    ) -> None:
        told = {names.ENDING: ending, names.REASON: reason, names.EXPIRES_AT: expires_at}
        try:
            self.span.set_attributes(without_none(told | (self._turn_attributes() or {})))
            if ending in ("stopped", "failed"):
                self.span.set_attribute(names.ERROR_TYPE, reason or ending)
                self.span.set_status(StatusCode.ERROR, reason)
            if error is not None:
                redactor = self.redactor.joined(*self.escaped)
                self.span.add_event(
                    "exception", self.exception_attributes(error, redactor), clock.now_ns()
                )
        finally:
            self.span.end(self.ended_ns or clock.now_ns())

    @never_raises
    def _turn_attributes(self) -> Attributes:
        redactor = self.turn_redactor.joined(self._transcript.redactor)
        said = {name: self.content(value, redactor) for name, value in self.turn.items()}
        return said | {names.CONVERSATION: self.identifier(self._state.labels["conversation"])}

    @never_raises
    def model_call(
        self,
        model: str,
        attributes: Attributes,
        latency_ms: float | None,
        error: Any,
        content: ModelContent,
        ended_ns: int,
        parent: Context | None,
    ) -> None:
        name = self.identifier(model)
        attributes = {
            key: self.identifier(value) if isinstance(value, str) else value
            for key, value in attributes.items()
        } | {
            names.OPERATION: names.CHAT,
            names.MODEL: name,
            names.DURATION_UNKNOWN: latency_ms is None or None,
        }
        started_ns = ended_ns - round((latency_ms or 0) * 1e6)
        span = self.start_span(
            f"{names.CHAT} {name}", attributes, parent, started_ns, SpanKind.CLIENT
        )
        if error is not None:
            raised = isinstance(error, BaseException)
            kind = type(error).__name__ if raised else "error"
            span.set_attribute(names.ERROR_TYPE, attributes.get(names.ERROR_TYPE) or kind)
            span.set_status(StatusCode.ERROR, self._text(describe_error(error)))
            if raised:
                span.add_event(
                    "exception", self.exception_attributes(error, self.redactor), ended_ns
                )
        span.set_attributes(self._model_content(content, attributes) or {})
        span.end(ended_ns)
        if self.inherited:
            self.flush()

    @never_raises
    def _model_content(self, content: ModelContent, attributes: Attributes) -> Attributes:
        if not self.records_content:
            return {}
        call, reasons = enclosing_call(), attributes.get(names.FINISH_REASONS)
        redactor = call.redactor if call else self.redactor
        return self._transcript.attributes(content, reasons and reasons[0], redactor)

    @never_raises
    def flush(self) -> None:
        if self._provider is None:
            telemetry.flush()

    def start_span(
        self,
        name: str,
        attributes: Attributes,
        parent: Context | None,
        started_ns: int,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        attributes = self.common | without_none(attributes)
        return self._tracer.start_span(name, parent, kind, attributes, start_time=started_ns)

    def identifier(self, value: object) -> str | None:
        if value is None:
            return None
        name = self.redactor.identifier(str(value))
        if len(name) <= LONGEST_NAME:
            return name
        return f"{name[:LONGEST_NAME]}#{fingerprint(str(value))}"

    def content(self, value: Any, redactor: redaction.Redactor) -> str | None:
        """Text as it is and anything else as JSON: redacted, then cut to the limit on content."""
        if value is None or not self.records_content:
            return None
        plain = to_plain(value, max_items=self._limit // 3)  # No member of JSON takes fewer bytes.
        return truncate(redactor.preview(plain, sys.maxsize), self._limit)

    def _text(self, value: Any) -> str | None:
        shown = self.records_content and value is not None
        return self.redactor.preview(value, LONGEST_TEXT) if shown else None

    def _attribute(self, key: str, value: Any) -> Any:
        value = self.redactor.field(key, value)
        is_simple = isinstance(value, float | None) or (
            isinstance(value, int) and abs(value) < 2**63
        )
        return value if is_simple else self.redactor.preview(value, LONGEST_ATTRIBUTE)

    def exception_attributes(
        self, error: BaseException, redactor: redaction.Redactor, stack: bool = True
    ) -> Attributes:
        """Replaces `Span.record_exception`, which does not redact."""
        told = {"exception.type": type(error).__qualname__}
        if self.records_content:
            told["exception.message"] = redactor.preview(describe_error(error), LONGEST_TEXT)
            if stack:  # A long stack is cut at its start, as its end shows the cause.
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


def without_none(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
